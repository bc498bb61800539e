"""Django's database functions that are one function of the IR with the same arguments."""

from typing import Any

from django.db.models import functions as django
from django.db.models.functions.text import ConcatPair

from resultql.compiler import ir
from resultql.compiler.semantics import functions
from resultql.compiler.semantics.types import Function, Type

from .coercion import convert, unify
from .scope import Scope, lowers, require_order

FUNCTIONS: dict[type, Function] = {
    django.Abs: functions.ABS,
    django.ACos: functions.ACOS,
    django.ASin: functions.ASIN,
    django.ATan: functions.ATAN,
    django.ATan2: functions.ATAN2,
    django.Ceil: functions.CEIL,
    django.Chr: functions.CHR,
    django.Cos: functions.COS,
    django.Cot: functions.COT,
    django.Degrees: functions.DEGREES,
    django.Exp: functions.EXP,
    django.Floor: functions.FLOOR,
    django.Left: functions.LEFT,
    django.Length: functions.LENGTH,
    django.Ln: functions.LN,
    django.Log: functions.LOG,
    django.Lower: functions.LOWER,
    django.LPad: functions.LPAD,
    django.LTrim: functions.LTRIM,
    django.MD5: functions.digest("md5"),
    django.Ord: functions.ORD,
    django.Pi: functions.PI,
    django.Power: functions.POWER,
    django.Radians: functions.RADIANS,
    django.Random: functions.RANDOM,
    django.Repeat: functions.REPEAT,
    django.Replace: functions.REPLACE,
    django.Reverse: functions.REVERSE,
    django.Right: functions.RIGHT,
    django.Round: functions.ROUND,
    django.RPad: functions.RPAD,
    django.RTrim: functions.RTRIM,
    django.SHA1: functions.digest("sha1"),
    django.SHA224: functions.digest("sha224"),
    django.SHA256: functions.digest("sha256"),
    django.SHA384: functions.digest("sha384"),
    django.SHA512: functions.digest("sha512"),
    django.Sign: functions.SIGN,
    django.Sin: functions.SIN,
    django.Sqrt: functions.SQRT,
    django.StrIndex: functions.POSITION,
    django.Substr: functions.SUBSTRING,
    django.Tan: functions.TAN,
    django.Trim: functions.TRIM,
    django.Upper: functions.UPPER,
}
# These take their arguments in one type.
UNIFORM: dict[type, Function] = {
    django.Greatest: functions.GREATEST,
    django.Least: functions.LEAST,
    django.Mod: functions.REMAINDER,
}


@lowers(*FUNCTIONS)
def _call(scope: Scope, node: Any) -> ir.Expr:
    return ir.Call(FUNCTIONS[type(node)], tuple(scope.arguments(node)))


@lowers(*UNIFORM)
def _uniform_call(scope: Scope, node: Any) -> ir.Expr:
    require_order(*node.get_source_expressions())
    return ir.Call(UNIFORM[type(node)], tuple(unify(scope.arguments(node))))


@lowers(django.Concat, ConcatPair)
def _concat(scope: Scope, node: Any) -> ir.Expr:
    parts = tuple(convert(part, Type.TEXT) for part in scope.arguments(node))
    return ir.Call(functions.CONCAT, parts) if len(parts) > 1 else parts[0]
