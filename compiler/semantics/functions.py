"""Scalar functions: each is a rule for its type and a plain Python meaning, as on PostgreSQL.

Operands that are numbers of different types are widened by the caller.
"""

import hashlib
import math
import operator
import random
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any

from resultql.storage.record import MICROSECOND

from . import text
from .types import NUMBERS, Function, Type, common_type

type Rule = Callable[..., Type | None]
BOOLEAN, INTEGER, REAL, TEXT = Type.BOOLEAN, Type.INTEGER, Type.REAL, Type.TEXT
TIMESTAMP, LOCAL, DATE, TIME = Type.TIMESTAMP, Type.LOCAL, Type.DATE, Type.TIME
DURATION = Type.DURATION

MAX_TEXT = 2**27  # characters that padding or repeating may make


def signatures(*each: tuple[Type, ...]) -> Rule:
    """Each is the types of the arguments, then that of the result. The first that fits decides."""

    def returns(*types: Type) -> Type | None:
        for *parameters, result in each:
            if len(parameters) == len(types) and all(
                given in (wanted, Type.NULL)
                for given, wanted in zip(types, parameters, strict=True)
            ):
                return result
        return None

    return returns


def _function(name: str, apply: Callable[..., Any], *each: tuple[Type, ...]) -> Function:
    return Function(name, signatures(*each), apply)


# Arithmetic


def _on_a_day(value: Any) -> Any:
    return datetime.combine(date(2000, 1, 1), value) if isinstance(value, time) else value


def _add(left: Any, right: Any) -> Any:
    if isinstance(right, time):
        left, right = right, left
    return (_on_a_day(left) + right).time() if isinstance(left, time) else left + right


def _subtract(left: Any, right: Any) -> Any:
    if not isinstance(left, time):
        return left - right
    return _on_a_day(left) - _on_a_day(right) if isinstance(right, time) else _add(left, -right)


def _multiply(left: Any, right: Any) -> Any:
    """A duration is scaled as a float of microseconds, and a half goes to the even one."""
    if isinstance(right, timedelta):
        left, right = right, left
    if isinstance(left, timedelta) and isinstance(right, float):
        return MICROSECOND * round(left // MICROSECOND * right)
    return left * right


def _divide(left: Any, right: Any) -> Any:
    if not right:
        raise ZeroDivisionError("division by zero")
    if isinstance(left, timedelta) and isinstance(right, float):
        return MICROSECOND * round(left // MICROSECOND / right)
    if not isinstance(left, int):
        return left / right
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def _remainder(left: Any, right: Any) -> Any:
    if not right:
        raise ZeroDivisionError("division by zero")
    return abs(left) % abs(right) * (-1 if left < 0 else 1)


def rounded(value: Any, places: int = 0) -> Any:
    """Halves go away from zero."""
    exact = Decimal(f"{value:.15g}" if isinstance(value, float) else value)
    return type(value)(exact.quantize(Decimal(1).scaleb(-places), ROUND_HALF_UP, Context(1000)))


_PAIRS = [(number, number, number) for number in NUMBERS]
_SINGLES = [(number, number) for number in NUMBERS]
_SHIFTS = [(moment, DURATION, moment) for moment in (DURATION, TIMESTAMP, LOCAL, TIME)]
_SPANS = [(moment, moment, DURATION) for moment in (TIMESTAMP, LOCAL, DATE, TIME)]
_SCALINGS = [(DURATION, number, DURATION) for number in (INTEGER, REAL)]


def _either_way(each: list[tuple[Type, Type, Type]]) -> list[tuple[Type, Type, Type]]:
    return each + [(right, left, result) for left, right, result in each]


ADD = _function("+", _add, *_PAIRS, *_either_way(_SHIFTS))
SUBTRACT = _function("-", _subtract, *_PAIRS, *_SPANS, *_SHIFTS)
MULTIPLY = _function("*", _multiply, *_PAIRS, *_either_way(_SCALINGS))
DIVIDE = _function("/", _divide, *_PAIRS, *_SCALINGS)
REMAINDER = _function("%", _remainder, *_PAIRS)
BIT_AND = _function("&", operator.and_, (INTEGER, INTEGER, INTEGER))
BIT_OR = _function("|", operator.or_, (INTEGER, INTEGER, INTEGER))
BIT_XOR = _function("#", operator.xor, (INTEGER, INTEGER, INTEGER))
SHIFT_LEFT = _function("<<", lambda value, by: value << by % 64, (INTEGER, INTEGER, INTEGER))
SHIFT_RIGHT = _function(">>", lambda value, by: value >> by % 64, (INTEGER, INTEGER, INTEGER))

ABS = _function("abs", abs, *_SINGLES)
SIGN = _function("sign", lambda value: type(value)((value > 0) - (value < 0)), *_SINGLES)
CEIL = _function("ceil", lambda value: type(value)(math.ceil(value)), *_SINGLES)
FLOOR = _function("floor", lambda value: type(value)(math.floor(value)), *_SINGLES)
ROUND = _function("round", rounded, *[(number, INTEGER, number) for number in NUMBERS])


def _real(name: str, apply: Callable[..., float]) -> Function:
    return Function(name, lambda *types: REAL if {*types} <= {*NUMBERS, Type.NULL} else None, apply)


POWER, SQRT, EXP = _real("power", math.pow), _real("sqrt", math.sqrt), _real("exp", math.exp)
LN, LOG = _real("ln", math.log), _real("log", lambda base, value: math.log(value, base))
SIN, COS, TAN = _real("sin", math.sin), _real("cos", math.cos), _real("tan", math.tan)
ASIN, ACOS, ATAN = _real("asin", math.asin), _real("acos", math.acos), _real("atan", math.atan)
ATAN2 = _real("atan2", math.atan2)
COT = _real("cot", lambda angle: 1 / math.tan(angle) if angle else math.inf)
DEGREES, RADIANS = _real("degrees", math.degrees), _real("radians", math.radians)
PI = _real("pi", lambda: math.pi)
RANDOM = Function("random", signatures((REAL,)), random.random, volatile=True)

# Choosing among values


def _extreme(name: str, choose: Callable[..., Any]) -> Function:
    def apply(*values: Any) -> Any:
        return choose((value for value in values if value is not None), default=None)

    return Function(name, common_type, apply, strict=False)


GREATEST, LEAST = _extreme("greatest", max), _extreme("least", min)
XOR = Function(  # whether an odd number are true; never null
    "xor",
    lambda *types: BOOLEAN if {*types} <= {BOOLEAN, Type.NULL} else None,
    lambda *values: values.count(True) % 2 == 1,
    strict=False,
)

# Durations


def _part(name: str, unit: timedelta, within: timedelta) -> Function:
    def apply(length: timedelta) -> int:
        return abs(length) % within // unit * (-1 if length.days < 0 else 1)

    return _function(name, apply, (DURATION, INTEGER))


DAYS = _part("days", timedelta(days=1), timedelta.max)
HOURS = _part("hours", timedelta(hours=1), timedelta(days=1))
MINUTES = _part("minutes", timedelta(minutes=1), timedelta(hours=1))
SECONDS = _part("seconds", timedelta(seconds=1), timedelta(minutes=1))
TOTAL_SECONDS = _function("total_seconds", timedelta.total_seconds, (DURATION, REAL))

# Text. Positions count from 1.


def _substring(value: str, start: int, length: int | None = None) -> str:
    if length is not None and length < 0:
        raise ValueError("the length is negative")
    return value[max(start - 1, 0) : None if length is None else max(start - 1 + length, 0)]


def _repeat(value: str, times: int) -> str:
    if len(value) * times > MAX_TEXT:
        raise ValueError(f"the result would be longer than {MAX_TEXT:,} characters")
    return value * times


def _padding(value: str, length: int, fill: str) -> str:
    missing = max(length - len(value), 0)
    return _repeat(fill, missing // len(fill) + 1)[:missing] if fill else ""


def _left_pad(value: str, length: int, fill: str) -> str:
    return _padding(value, length, fill) + value[: max(length, 0)]


def _right_pad(value: str, length: int, fill: str) -> str:
    return value[: max(length, 0)] + _padding(value, length, fill)


def _replace(value: str, old: str, new: str) -> str:
    return value.replace(old, new) if old else value


def digest(name: str) -> Function:
    def apply(value: str) -> str:
        return hashlib.new(name, value.encode(), usedforsecurity=False).hexdigest()

    return _function(name, apply, (TEXT, TEXT))


UPPER = _function("upper", text.upper, (TEXT, TEXT))
LOWER = _function("lower", text.lower, (TEXT, TEXT))
LENGTH = _function("length", len, (TEXT, INTEGER))
REVERSE = _function("reverse", lambda value: value[::-1], (TEXT, TEXT))
TRIM = _function("trim", lambda value: value.strip(" "), (TEXT, TEXT))
LTRIM = _function("ltrim", lambda value: value.lstrip(" "), (TEXT, TEXT))
RTRIM = _function("rtrim", lambda value: value.rstrip(" "), (TEXT, TEXT))
LEFT = _function("left", lambda value, n: value[:n], (TEXT, INTEGER, TEXT))
RIGHT = _function("right", lambda value, n: value[-n:] if n else "", (TEXT, INTEGER, TEXT))
SUBSTRING = _function(
    "substring", _substring, (TEXT, INTEGER, TEXT), (TEXT, INTEGER, INTEGER, TEXT)
)
POSITION = _function("position", lambda value, part: value.find(part) + 1, (TEXT, TEXT, INTEGER))
REPLACE = _function("replace", _replace, (TEXT, TEXT, TEXT, TEXT))
REPEAT = _function("repeat", _repeat, (TEXT, INTEGER, TEXT))
LPAD = _function("lpad", _left_pad, (TEXT, INTEGER, TEXT, TEXT))
RPAD = _function("rpad", _right_pad, (TEXT, INTEGER, TEXT, TEXT))
CHR = _function("chr", chr, (INTEGER, TEXT))
ORD = _function("ord", lambda value: ord(value[0]) if value else 0, (TEXT, INTEGER))
CONCAT = Function(
    "concat",
    signatures((TEXT, TEXT, TEXT)),
    lambda left, right: (left or "") + (right or ""),
    strict=False,
)
