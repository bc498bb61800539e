"""The IR converts nothing by itself. These are the conversions that PostgreSQL makes unasked."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from enum import Enum
from typing import Any
from uuid import UUID

from django.utils.dateparse import parse_duration
from django.utils.functional import Promise

from resultql.compiler import ir
from resultql.compiler.semantics.calendar import Part
from resultql.compiler.semantics.casts import cast
from resultql.compiler.semantics.functions import signatures
from resultql.compiler.semantics.scalars import meaning
from resultql.compiler.semantics.types import NUMBERS, Function, Type, common_type, types_of

from ..zones import connection_zone, to_instant

MOMENTS = (Type.DATE, Type.LOCAL, Type.TIMESTAMP)  # from narrowest to widest
_PARTS = {Type.DATE: Part.DATE, Type.TIME: Part.TIME}


def _read_duration(text: str) -> timedelta:
    if (length := parse_duration(text.strip())) is None:
        raise ValueError(f"{text!r} is not a duration such as 00:01:30")
    return length


_READ_DURATION = Function("duration", signatures((Type.TEXT, Type.DURATION)), _read_duration)


def plain(value: Any) -> Any:
    """A Python value as the IR and the store hold it."""
    if type(value) is str:
        return value
    if isinstance(value, datetime):
        return to_instant(value)
    if isinstance(value, Enum):
        return plain(value.value)
    return str(value) if isinstance(value, UUID | Promise) else value


def literal(value: Any) -> ir.Literal:
    return ir.Literal(plain(value))


def convert(expr: ir.Expr, target: Type) -> ir.Expr:
    source = expr.type
    if source is target:
        return expr
    if source is Type.NULL:
        return ir.Literal(None, target)
    converted: ir.Expr
    if source is Type.TIMESTAMP and target in (Type.LOCAL, *_PARTS):
        converted = convert(ir.Local(expr, connection_zone()), target)
    elif source is Type.LOCAL and target in _PARTS:
        converted = ir.Extract(_PARTS[target], expr)
    elif (source, target) == (Type.TEXT, Type.DURATION):
        converted = ir.Call(_READ_DURATION, (expr,))
    else:
        converted = ir.Call(cast(source, target, connection_zone()), (expr,))
    return ir.Literal(meaning(converted)({}), target) if type(expr) is ir.Literal else converted


def unify(exprs: Sequence[ir.Expr]) -> list[ir.Expr]:
    """The expressions in the one type that can hold them all."""
    target = _widest(*_types(exprs))
    return [convert(expr, target) for expr in exprs]


def compare(op: ir.Op, left: ir.Expr, right: ir.Expr) -> ir.Expr:
    if left.type is not right.type and (target := _compared_as(*_types((left, right)))):
        left, right = convert(left, target), convert(right, target)
    return ir.Compare(op, left, right)


def among(operand: ir.Expr, values: Iterable[Any]) -> ir.Expr:
    held = frozenset(values)
    types = types_of(held) - {Type.NULL}
    if types - {operand.type} and (target := _compared_as({operand.type}, types)):
        operand = convert(operand, target)
        held = frozenset(meaning(convert(ir.Literal(value), target))({}) for value in held)
    return ir.In(operand, held)


def _types(exprs: Sequence[ir.Expr]) -> tuple[set[Type], set[Type]]:
    """Those of the expressions that are computed, and those of the constants."""
    return (
        {expr.type for expr in exprs if type(expr) is not ir.Literal},
        {expr.type for expr in exprs if type(expr) is ir.Literal},
    )


def _widest(computed: set[Type], constant: set[Type]) -> Type:
    types = (computed | constant) - {Type.NULL}
    if len(types) > 1 and Type.TEXT not in computed:
        types.discard(Type.TEXT)  # a quoted constant is read as whatever it meets
    if types and types <= set(MOMENTS):
        return max(types, key=MOMENTS.index)
    return common_type(*types)


def _compared_as(computed: set[Type], constant: set[Type]) -> Type | None:
    """Leaves the computed side as it is where it can, so that an index can still serve it."""
    target = _widest(computed, constant)
    types = computed | constant
    if Type.INTEGER in types and types <= set(NUMBERS):
        return None
    return Type.LOCAL if target is Type.TIMESTAMP and computed == {Type.LOCAL} else target
