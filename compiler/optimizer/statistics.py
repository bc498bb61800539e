"""Live cardinalities for one query, and the estimates that follow from them."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

from resultql.storage.census import take_census
from resultql.storage.journal import Journal
from resultql.storage.keys import Partition
from resultql.storage.layout import Index
from resultql.storage.ledger import LedgerKeys, Window
from resultql.storage.schema import Field, Kind, Role, Schema
from resultql.storage.table import Table

from .. import ir
from ..errors import EvaluationError
from ..semantics.scalars import meaning
from . import costs
from .predicates import (
    NOTHING,
    AllOf,
    AnyOf,
    Condition,
    Interval,
    Leaf,
    Test,
    Values,
    leaves,
    substitute,
)
from .rewrites import is_volatile

MAX_WINDOWS = 32  # date ranges that are counted; any more are guessed
MAX_NAMED_VALUES = 500  # past this it is simpler to read the tag's whole dictionary


def sole_field(expr: ir.Expr, schema: Schema, *roles: Role) -> Field | None:
    """The field of which `expr` is a pure function, if it has one of these roles."""
    if len(expr.columns) != 1:
        return None
    (column,) = expr.columns
    field = schema.by_name[column.name]
    return field if field.role in roles and (expr is column or not is_volatile(expr)) else None


class Statistics:
    """Asks Redis, once, about what the conditions test and the tags that `exprs` read."""

    def __init__(
        self, table: Table, conditions: Sequence[Condition], exprs: Iterable[ir.Expr]
    ) -> None:
        self.table, self.schema = table, table.schema
        tests = [leaf for condition in conditions for leaf in leaves(condition)]
        wanted = self._wanted_values(tests, exprs)
        dates = (x for x in tests if isinstance(x, Interval) and x.field.kind is Kind.TIMESTAMP)
        windows = list(dict.fromkeys((each.low, each.high) for each in dates))[:MAX_WINDOWS]
        self.census = take_census(table, windows, wanted)

        # A ledger is of use only if every partition has one, and for what all of them hold.
        found = [LedgerKeys(each.partition, each.ledger) for each in self.census if each.ledger]
        self.ledgers = found if len(found) == len(self.census) else []
        held = [{"id", *each.index.watched()} for each in self.ledgers]
        self._held: set[str] = set.intersection(*held) if held else set()
        self.has_sets = bool(self.ledgers) and all(each.index.sets for each in self.ledgers)
        self.settled = not any(each.overdue for each in self.census)

        self.rows = sum(each.rows for each in self.census) if self.ledgers else costs.UNKNOWN_ROWS
        counted = zip(*(each.windows for each in self.census), strict=False)
        self._windows = dict(zip(windows, map(sum, counted), strict=True)) if self.has_sets else {}
        self._whole = {alias for alias in wanted if wanted[alias] is None} & self._held
        self._counts: dict[str, Counter[str | None]] = {}
        for alias in wanted.keys() & self._held:
            counts = self._counts[alias] = Counter()
            for each in self.census:
                counts.update(each.counts[alias])
        self._tried: dict[Test, Values] = {}
        # A plan that lists the values of these tags is wrong once one of them has a new value.
        self.open_tags = {
            alias
            for alias, counts in self._counts.items()
            if (named := wanted[alias]) is None or not named <= counts.keys()
        }

    def _wanted_values(
        self, tests: list[Leaf], exprs: Iterable[ir.Expr]
    ) -> dict[str, set[str] | None]:
        exprs = [*exprs, *(leaf.expr for leaf in tests if isinstance(leaf, Test))]
        read = (self.schema.by_name[column.name] for expr in exprs for column in expr.columns)
        wanted: dict[str, set[str] | None] = {f.alias: None for f in read if f.role is Role.TAG}
        for leaf in tests:
            if isinstance(leaf, Values) and leaf.field.role is Role.TAG:
                named = wanted.setdefault(leaf.field.alias, set())
                if named is not None:
                    named |= leaf.values
                    plain = not leaf.negated and named.isdisjoint((None, leaf.field.common))
                    if not plain or len(named) > MAX_NAMED_VALUES:
                        wanted[leaf.field.alias] = None
        return wanted

    def journal(self) -> Journal:
        """A cursor at the moment when these statistics were read."""
        return Journal(self.table, [each.position for each in self.census if each.position])

    def field_of(self, leaf: Leaf) -> Field | None:
        """The field that a leaf tests, if it is a value set, a range or a function of one tag."""
        return (
            sole_field(leaf.expr, self.schema, Role.TAG) if isinstance(leaf, Test) else leaf.field
        )

    def holds(self, field: Field) -> bool:
        """Whether the ledgers have a column for the field."""
        return field.alias in self._held

    def complete[AnIndex: Index](self, kind: type[AnIndex]) -> list[tuple[Partition, AnIndex]]:
        """A complete index of this kind in each partition, or nothing if any lacks one."""
        found: list[tuple[Partition, AnIndex]] = []
        for each in self.census:
            indexes = each.layout.indexes if each.layout else ()
            usable = [index for index in indexes if isinstance(index, kind) and index.complete]
            if not usable:
                return []
            found.append((each.partition, usable[-1]))
        return found

    @property
    def extent(self) -> Window:
        """The least and greatest score in the sorted sets. Inverted if they are empty."""
        extents = [each.extent for each in self.census if each.extent] or [(1, 0)]
        return min(low for low, _ in extents), max(high for _, high in extents)

    @property
    def dates(self) -> Window:
        """From the oldest row to the newest or to now, as far as that is known."""
        now, (low, high) = self.census[0].now * 1000, self.extent
        return (min(low, now), max(high, now)) if low <= high else (now, now)

    def dictionary(self, field: Field) -> dict[str | None, int] | None:
        """Rows by value, which may be none, if the tag's whole dictionary was read."""
        return self._counts[field.alias] if field.alias in self._whole else None

    def chosen(self, leaf: Values) -> dict[str | None, int]:
        """Rows by value, for each stored value that the leaf admits."""
        counts = self._counts[leaf.field.alias]
        if leaf.negated:
            rest = dict(counts)  # a copy is far quicker than a filter, and most values stay
            for value in leaf.values:
                rest.pop(value, None)
            return rest
        return {value: counts[value] for value in leaf.values if value in counts}

    def refine(self, condition: Condition) -> Condition:
        """Turn any test of one tag into a set of values, by trying it on each stored value."""
        return substitute(condition, self._as_values)

    def _as_values(self, leaf: Leaf) -> Condition:
        if isinstance(leaf, Values) and leaf.field.alias in self._counts:
            return leaf if self.chosen(leaf) else NOTHING
        if not isinstance(leaf, Test) or not (field := self.field_of(leaf)):
            return leaf
        if leaf not in self._tried and (stored := self.dictionary(field)) is not None:
            test = meaning(leaf.expr)
            with suppress(EvaluationError):  # perhaps on a value that the rest rules out
                passing = frozenset(value for value in stored if test({field.name: value}))
                self._tried[leaf] = Values(field, passing)
        return self._tried.get(leaf, leaf)

    def estimate(self, condition: Condition) -> float:
        return self.rows * self.share(condition)

    def share(self, condition: Condition) -> float:
        """Exact for one tag or date range. Parts are taken to be independent."""
        rows = max(self.rows, 1)
        match condition:
            case AllOf(parts):
                return math.prod(map(self.share, parts))
            case AnyOf(parts):
                return 1 - math.prod(1 - self.share(part) for part in parts)
            case Values(field, values, negated):
                if field.alias in self._counts:
                    return min(sum(self.chosen(condition).values()) / rows, 1)
                each = 1 / rows if field.role is Role.KEY else costs.VALUE_SHARE
                return abs(negated - min(each * len(values), 1))
            case Interval(field, low, high) if field.kind is Kind.TIMESTAMP:
                # Only one date scores the sets, but a row's other dates are seldom far from it.
                if (low, high) in self._windows:
                    return min(self._windows[low, high] / rows, 1)
            case Test(ir.Compare(ir.Op.EQ, ir.Column(name), ir.Literal())):
                if (field := self.schema.by_name[name]).role is Role.SEARCHED and not field.usual:
                    return costs.EQUAL_TEXT_SHARE
            case Test(ir.Not()):
                return 1 - costs.TEST_SHARE
        return costs.TEST_SHARE
