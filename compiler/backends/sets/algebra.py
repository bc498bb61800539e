"""Conditions in terms of the sorted sets that exist."""

from collections.abc import Iterable
from typing import NamedTuple

from resultql.storage.ledger import SetName, Window
from resultql.storage.record import LARGEST
from resultql.storage.schema import Role, Schema

from ...execution import printing
from ...optimizer.predicates import Condition, Interval, Values, conjuncts
from ...optimizer.statistics import Statistics

MAX_SETS = 256  # in one union


class Union(NamedTuple):
    """The rows in any of these sets or, as a complement, in none. No row is in two of them."""

    sets: list[SetName]
    complement: bool
    rows: int  # in the sets


def unions(leaf: Values, statistics: Statistics) -> list[Union]:
    """The ways to spell a value set, fewest sets first. Null and a common value have no set."""
    field = leaf.field
    if field.role is not Role.TAG or not statistics.holds(field):
        return []
    chosen = statistics.chosen(leaf)
    sides, stored = [(chosen, False)], statistics.dictionary(field)
    if stored is not None and len(stored) - len(chosen) <= MAX_SETS:
        sides.append((statistics.chosen(Values(field, leaf.values, not leaf.negated)), True))
    unset = {None, *(each.index.common.get(field.alias) for each in statistics.ledgers)}
    return [
        Union([(field.alias, str(x)) for x in sorted(map(str, side))], flip, sum(side.values()))
        for side, flip in sorted(sides, key=lambda side: len(side[0]))
        if len(side) <= MAX_SETS and unset.isdisjoint(side)
    ]


def is_window(condition: Condition, schema: Schema) -> bool:
    return isinstance(condition, Interval) and condition.field.name == schema.order


def split_window(condition: Condition, statistics: Statistics) -> tuple[Window, list[Condition]]:
    """The range of scores that a condition allows, and its other conjuncts."""
    low, high, others = -LARGEST, LARGEST, []
    for part in conjuncts(condition):
        if isinstance(part, Interval) and is_window(part, statistics.schema):
            low, high = max(low, part.low), min(high, part.high)
        else:
            others.append(part)
    return (low, high), others


def named(sets: Iterable[SetName], schema: Schema) -> str:
    names = {field.alias: field.name for field in schema.fields}
    shown = (f"{names[x[0]]}:{printing.literal(x[1])}" if x else "all" for x in sets)
    return printing.listing(dict.fromkeys(shown)) or "no set"
