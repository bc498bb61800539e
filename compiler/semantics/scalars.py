"""The meaning of each expression, as a function from a row to a value. None is SQL's NULL."""

import operator
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from typing import Any

from resultql.storage.record import Row

from .. import ir
from ..errors import EvaluationError
from . import calendar
from .regexes import searcher
from .text import upper
from .types import Type

type Scalar = Callable[[Row], Any]

COMPARISONS: dict[ir.Op, Callable[[Any, Any], Any]] = {
    ir.Op.EQ: operator.eq,
    ir.Op.NE: operator.ne,
    ir.Op.LT: operator.lt,
    ir.Op.LE: operator.le,
    ir.Op.GT: operator.gt,
    ir.Op.GE: operator.ge,
}
TEXT_TESTS: dict[ir.Pattern, Callable[[Any, Any], bool]] = {
    ir.Pattern.EQUALS: operator.eq,
    ir.Pattern.CONTAINS: operator.contains,
    ir.Pattern.STARTS: str.startswith,
    ir.Pattern.ENDS: str.endswith,
}
_WIDEN: dict[Type, Callable[[Any], Any]] = {Type.REAL: float, Type.DECIMAL: Decimal}


def meaning(expr: ir.Expr) -> Scalar:
    match expr:
        case ir.Column(name):
            return operator.itemgetter(name)
        case ir.Literal(value):
            return lambda row: value
        case ir.Compare(op, left, right):
            return _strict(COMPARISONS[op], left, right)
        case ir.In(operand, values):
            if not values:
                return lambda row: False
            otherwise = None if None in values else False
            return _strict(lambda value: value in values or otherwise, operand)
        case ir.IsNull(operand):
            inner = meaning(operand)
            return lambda row: inner(row) is None
        case ir.Not(operand):
            return _strict(operator.not_, operand)
        case ir.And(operands):
            return _junction(operands, decisive=False)
        case ir.Or(operands):
            return _junction(operands, decisive=True)
        case ir.Match(how, operand, pattern, ignore_case):
            return _strict(text_test(how, ignore_case), operand, pattern)
        case ir.Call(function, arguments):
            apply = partial(_checked, function.name, function.apply)
            if function.strict:
                return _strict(apply, *arguments)
            each = [meaning(argument) for argument in arguments]
            return lambda row: apply(*[argument(row) for argument in each])
        case ir.Case(branches, default):
            return _case([*branches, (ir.TRUE, default)], expr.type)
        case ir.Local(operand, zone):
            return _strict(partial(_checked, "time zone", calendar.local, zone=zone), operand)
        case ir.Trunc(unit, operand):
            return _strict(partial(calendar.trunc, unit), operand)
        case ir.Extract(part, operand):
            return _strict(calendar.EXTRACTORS[part], operand)
    raise NotImplementedError(type(expr).__name__)


def text_test(how: ir.Pattern, ignore_case: bool) -> Callable[[str, str], bool]:
    if how is ir.Pattern.REGEX:
        return searcher(ignore_case)
    test = TEXT_TESTS[how]
    return (lambda text, pattern: test(upper(text), upper(pattern))) if ignore_case else test


def _strict(apply: Callable[..., Any], *operands: ir.Expr) -> Scalar:
    """Null if any operand is."""
    each = [meaning(operand) for operand in operands]
    match operands:  # the usual shapes, without a list for each row
        case (_,):
            return lambda row: None if (value := each[0](row)) is None else apply(value)
        case (_, ir.Literal(constant)) if constant is not None:
            return lambda row: None if (value := each[0](row)) is None else apply(value, constant)

    def evaluate(row: Row) -> Any:
        values = [operand(row) for operand in each]
        return None if None in values else apply(*values)

    return evaluate


def _junction(operands: Sequence[ir.Expr], decisive: bool) -> Scalar:
    """One decisive operand settles it. Failing that, one null makes it null."""
    each = [meaning(operand) for operand in operands]

    def evaluate(row: Row) -> bool | None:
        result: bool | None = not decisive
        for operand in each:
            value: bool | None = operand(row)
            if value is decisive:
                return decisive
            if value is None:
                result = None
        return result

    return evaluate


def _case(branches: Sequence[tuple[ir.Expr, ir.Expr]], result: Type) -> Scalar:
    widen = _WIDEN.get(result)
    each = [
        (meaning(condition), _strict(widen, value) if widen else meaning(value))
        for condition, value in branches
    ]
    return lambda row: next(value(row) for condition, value in each if condition(row))


def _checked(name: str, apply: Callable[..., Any], *values: Any, **options: Any) -> Any:
    try:
        return apply(*values, **options)
    except (ArithmeticError, ValueError) as error:
        raise EvaluationError(f"Cannot evaluate {name}: {error}") from error
