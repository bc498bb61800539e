"""The small algebra that backends see: value sets, intervals, opaque tests, AND and OR.

A condition is the set of rows for which a predicate is true. NOT has been pushed into the leaves
by then, so there are only two truth values here, and widening a leaf widens the whole.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from resultql.storage.record import LARGEST, to_micros
from resultql.storage.schema import Field, Kind, Role, Schema

from .. import ir
from ..ir import Op


@dataclass(frozen=True)
class Values:
    """The tag or key is one of these or, if negated, none of them. None stands for null."""

    field: Field
    values: frozenset[Any]
    negated: bool = False


@dataclass(frozen=True)
class Interval:
    """The number, or date in microseconds, is within these bounds, both inclusive."""

    field: Field
    low: int = -LARGEST
    high: int = LARGEST


@dataclass(frozen=True)
class Test:
    """Any other predicate."""

    expr: ir.Expr


@dataclass(frozen=True)
class AllOf:
    parts: tuple[Condition, ...]


@dataclass(frozen=True)
class AnyOf:
    parts: tuple[Condition, ...]


type Leaf = Values | Interval | Test
type Condition = Leaf | AllOf | AnyOf

EVERYTHING, NOTHING = AllOf(()), AnyOf(())


def condition_of(predicate: ir.Expr, schema: Schema) -> Condition:
    match predicate:
        case ir.Literal(value):
            return EVERYTHING if value else NOTHING
        case ir.And(operands):
            return all_of(condition_of(each, schema) for each in operands)
        case ir.Or(operands):
            return any_of(condition_of(each, schema) for each in operands)
    if len(predicate.columns) == 1:
        (column,) = predicate.columns
        field = schema.by_name[column.name]
        if field.role in (Role.TAG, Role.KEY) and (values := _values(predicate, field)):
            return all_of([values])
        if field.role is Role.NUMBER and (interval := _interval(predicate, field)):
            return all_of([interval])
    return Test(predicate)


def _values(predicate: ir.Expr, field: Field) -> Values | None:
    match predicate:
        case ir.Compare(Op.EQ, ir.Column(), ir.Literal(str() as value)):
            return Values(field, frozenset({value}))
        case ir.Compare(Op.NE, ir.Column(), ir.Literal(str() as value)):
            return Values(field, frozenset({value, None}), negated=True)
        case ir.In(ir.Column(), values):
            return Values(field, values - {None})
        case ir.Not(ir.In(ir.Column(), values)):
            if None in values:  # never true
                return Values(field, frozenset())
            return Values(field, values and values | {None}, negated=True)
        case ir.IsNull(ir.Column()):
            return Values(field, frozenset({None}))
        case ir.Not(ir.IsNull(ir.Column())):
            return Values(field, frozenset({None}), negated=True)
    return None


def _interval(predicate: ir.Expr, field: Field) -> Interval | None:
    match predicate:
        case ir.Not(ir.IsNull(ir.Column())):
            return Interval(field)
        case ir.Compare(op, ir.Column() as column, ir.Literal(value) as literal) if (
            literal.type is column.type and value is not None and op is not Op.NE
        ):
            number = to_micros(value) if field.kind is Kind.TIMESTAMP else value
            low = {Op.EQ: number, Op.GE: number, Op.GT: number + 1}.get(op, -LARGEST)
            high = {Op.EQ: number, Op.LE: number, Op.LT: number - 1}.get(op, LARGEST)
            return Interval(field, max(low, -LARGEST), min(high, LARGEST))
    return None


def all_of(conditions: Iterable[Condition]) -> Condition:
    """Their intersection, with at most one value set or interval for each field."""
    return _combine(conditions, AllOf, absorbing=NOTHING)


def any_of(conditions: Iterable[Condition]) -> Condition:
    return _combine(conditions, AnyOf, absorbing=EVERYTHING)


def _combine(
    conditions: Iterable[Condition], kind: type[AllOf | AnyOf], absorbing: Condition
) -> Condition:
    alike: dict[object, list[Any]] = {}
    for condition in conditions:
        for part in condition.parts if isinstance(condition, kind) else (condition,):
            if isinstance(part, Values) or (isinstance(part, Interval) and kind is AllOf):
                alike.setdefault(part.field.name, []).append(part)
            else:
                alike[len(alike)] = [part]
    merged = [_settled(_merge(same, intersect=kind is AllOf)) for same in alike.values()]
    if absorbing in merged:
        return absorbing
    parts = tuple(part for part in merged if part != kind(()))
    return parts[0] if len(parts) == 1 else kind(parts)


def _merge(same: list[Any], intersect: bool) -> Any:
    if len(same) == 1:
        return same[0]
    field = same[0].field
    if isinstance(same[0], Interval):
        return Interval(field, max(each.low for each in same), min(each.high for each in same))
    # In an intersection positive sets narrow and negated ones add up. A union is its mirror.
    narrowing = [each.values for each in same if each.negated != intersect]
    added = frozenset().union(*(each.values for each in same if each.negated == intersect))
    if narrowing:
        return Values(field, frozenset.intersection(*narrowing) - added, negated=not intersect)
    return Values(field, added, negated=intersect)


def _settled(condition: Condition) -> Condition:
    """EVERYTHING or NOTHING, for a leaf that says no more than that."""
    match condition:
        case Values(field, values, negated):
            values = values if field.nullable or None not in values else values - {None}
            if not values:
                return EVERYTHING if negated else NOTHING
            return Values(field, values, negated)
        case Interval(_, low, high) if low > high:
            return NOTHING
        case Interval(field) if not field.nullable and condition == Interval(field):
            return EVERYTHING
    return condition


def conjuncts(condition: Condition) -> tuple[Condition, ...]:
    return condition.parts if isinstance(condition, AllOf) else (condition,)


def named_ids(condition: Condition) -> Values | None:
    """The conjunct that lists the only ids which can match, if there is one."""
    for part in conjuncts(condition):
        if isinstance(part, Values) and part.field.role is Role.KEY and not part.negated:
            return part
    return None


class Needle(NamedTuple):
    how: ir.Pattern
    text: str
    ignore_case: bool


def needle_of(test: ir.Expr) -> Needle | None:
    """The literal text that a test looks for in a column."""
    match test:
        case ir.Match(how, ir.Column(), ir.Literal(text), fold) if text and how != ir.Pattern.REGEX:
            return Needle(how, text, fold)
        case ir.Compare(Op.EQ, ir.Column(), ir.Literal(str() as text)) if text:
            return Needle(ir.Pattern.EQUALS, text, False)
    return None


def leaves(condition: Condition) -> Iterator[Leaf]:
    if isinstance(condition, AllOf | AnyOf):
        for part in condition.parts:
            yield from leaves(part)
    else:
        yield condition


def substitute(condition: Condition, change: Callable[[Leaf], Condition]) -> Condition:
    if isinstance(condition, AllOf | AnyOf):
        combine = all_of if isinstance(condition, AllOf) else any_of
        return combine(substitute(part, change) for part in condition.parts)
    return change(condition)


def restrict(
    condition: Condition, supported: Callable[[Leaf], object]
) -> tuple[Condition, tuple[Leaf, ...]]:
    """The narrowest superset made of supported leaves, and the leaves that it leaves out."""
    left_out = tuple(leaf for leaf in leaves(condition) if not supported(leaf))
    if not left_out:
        return condition, ()
    dropped = set(map(id, left_out))
    return substitute(condition, lambda x: EVERYTHING if id(x) in dropped else x), left_out
