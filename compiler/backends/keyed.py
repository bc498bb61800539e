"""Key patterns: filter, count, group and sort by the names of the marker keys.

Every pattern costs a pass over all keys, so a query gets just one, as narrow as a glob can be.
What the glob cannot say is then tested on the names that it matched.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice, takewhile

from resultql.storage.keys import glob_escape
from resultql.storage.layout import Markers
from resultql.storage.markers import (
    SCAN_STEP,
    MarkerKeys,
    read_date,
    read_tag,
    spell_date,
    spell_tag,
)
from resultql.storage.record import Row, to_bytes, to_text
from resultql.storage.schema import Field, Role

from .. import ir
from ..execution import printing
from ..execution.operators import InMemory, Plan, Runner
from ..optimizer import costs
from ..optimizer.predicates import (
    EVERYTHING,
    AllOf,
    AnyOf,
    Condition,
    Interval,
    Leaf,
    Test,
    Values,
    conjuncts,
    restrict,
)
from ..optimizer.rewrites import is_volatile
from ..optimizer.statistics import Statistics
from ..semantics import evaluator
from ..semantics.scalars import meaning
from .base import Access, Backend, Selection, Summary
from .columns.texts import needle_of

type Parts = list[bytes]  # of a name: the tags, the date, the id
type Marker = tuple[MarkerKeys, bytes, Parts]


class Names:
    """How a table's markers spell its fields."""

    def __init__(self, statistics: Statistics) -> None:
        self.table, found = statistics.table, statistics.complete(Markers)
        self.indexes = [MarkerKeys(self.table, partition, index) for partition, index in found]
        by_alias = {field.alias: field for field in statistics.schema.fields}
        aliases = (*found[0][1].watched(), "id") if found else ()
        self.fields = [by_alias[alias] for alias in aliases]
        self._position = {field.name: at for at, field in enumerate(self.fields)}

    def spell(self, expr: ir.Expr) -> bool:
        return all(x.name in self._position for x in expr.columns) and not is_volatile(expr)

    def decide(self, leaf: Leaf) -> bool:
        return self.spell(leaf.expr) if isinstance(leaf, Test) else leaf.field in self.fields

    def reader(self, exprs: list[ir.Expr]) -> Callable[[Parts], Row]:
        """Makes a row of the fields that these expressions read."""
        readers: dict[Role, Callable[[bytes], object]]
        readers = {Role.TAG: cache(read_tag), Role.NUMBER: read_date, Role.KEY: to_text}
        names = {column.name for expr in exprs for column in expr.columns}
        steps = [
            (x.name, readers[x.role], at) for at, x in enumerate(self.fields) if x.name in names
        ]
        return lambda parts: {name: read(parts[at]) for name, read, at in steps}

    def test(self, condition: Condition) -> Callable[[Parts], object]:
        match condition:
            case AllOf(parts) | AnyOf(parts):
                tests, fold = [*map(self.test, parts)], all if isinstance(condition, AllOf) else any
                return lambda name: fold([test(name) for test in tests])
            case Values(field, values, negated):
                at, spelt = self._position[field.name], {_spell(field, x) for x in values}
                return lambda name: (name[at] in spelt) != negated
            case Interval(field, low, high):
                at, first, last = self._position[field.name], spell_date(low), spell_date(high)
                return lambda name: first <= name[at] <= last
        evaluate, read = meaning(condition.expr), self.reader([condition.expr])
        return lambda name: evaluate(read(name))

    def glob(self, condition: Condition) -> bytes:
        """A pattern that every name which meets the condition matches."""
        parts = conjuncts(condition)
        globs = [max([b"*", *(_glob(x, part) for part in parts)], key=len) for x in self.fields]
        while globs[-2:] == [b"*", b"*"]:  # each star slows the matching down
            globs.pop()
        return b"-".join(globs)


def _spell(field: Field, value: str) -> bytes:
    return spell_tag(value) if field.role is Role.TAG else to_bytes(value)


def _shared_start(texts: list[bytes]) -> bytes:
    pairs = zip(min(texts), max(texts), strict=False)
    return bytes(byte for byte, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _glob(field: Field, condition: Condition) -> bytes:
    match condition:
        case Values(tested, values, False) if tested == field:
            spelt = [_spell(field, value) for value in values]
            return glob_escape(_shared_start(spelt)) + b"*" * (len(spelt) > 1)
        case Interval(tested, low, high) if tested == field:
            first, last = spell_date(low), spell_date(high)
            same = len(_shared_start([first, last]))
            return first if low == high else b"%s[%c-%c]*" % (first[:same], first[same], last[same])
        case Test(expr) if not isinstance(expr, ir.Not) and (needle := needle_of(expr)):
            if not needle.ignore_case and {x.name for x in expr.columns} == {field.name}:
                shape = {ir.Pattern.STARTS: b"%s*", ir.Pattern.ENDS: b"*%s"}.get(
                    needle.how, b"*%s*"
                )
                return shape % glob_escape(_spell(field, needle.text))
    return b"*"


@dataclass(eq=False, kw_only=True)
class MatchKeys(Plan):
    """Yields a row of the fields that `exprs` read, for each name that meets the condition."""

    reads_index = True

    names: Names
    condition: Condition
    exprs: list[ir.Expr]

    def run(self, run: Runner) -> Iterator[Row | str]:
        read = self.names.reader(self.exprs)
        return (read(parts) for parts in _confirmed(self.markers(), SCAN_STEP))

    def markers(self) -> Iterator[Marker]:
        glob, test = self.names.glob(self.condition), self.names.test(self.condition)
        hyphens = len(self.names.fields) - 1
        for keys in self.names.indexes:
            for batch in keys.scan(glob):
                yield from [
                    (keys, x, parts) for x in batch if test(parts := x.split(b"-", hyphens))
                ]

    def title(self) -> str:
        tested = (
            "" if self.condition == EVERYTHING else f" for {printing.condition(self.condition)}"
        )
        return f"Match key names{tested}"

    def notes(self) -> list[str]:
        pattern = self.names.indexes[0].index.label.encode() + self.names.glob(self.condition)
        return [f"SCAN MATCH {repr(pattern)[1:]} COUNT {SCAN_STEP}"]


@dataclass(eq=False, kw_only=True)
class MatchIds(MatchKeys):
    order: tuple[ir.SortKey, ...]
    first_batch: int

    def run(self, run: Runner) -> Iterator[Row | str]:
        markers = self._sorted() if self.order else self.markers()
        return (to_text(parts[-1]) for parts in _confirmed(markers, self.first_batch))

    def _sorted(self) -> Iterator[Marker]:
        read = self.names.reader(self.exprs)
        rows = [{**read(marker[2]), "": marker} for marker in self.markers()]
        keep, passed = self.first_batch, 0
        while passed < len(rows):  # a page seldom needs more than the first round
            yield from (row[""] for row in evaluator.sort(rows, self.order, keep)[passed:])
            keep, passed = 16 * keep, keep

    def notes(self) -> list[str]:
        ordered = [f"then sort the names by {printing.sort_keys(self.order)}"] * bool(self.order)
        return super().notes() + ordered


def _confirmed(markers: Iterator[Marker], size: int) -> Iterator[Parts]:
    """Without strays, and once for each id: SCAN repeats keys, and a marker can move ahead."""
    seen: set[bytes] = set()
    while batch := list(islice(markers, min(size, SCAN_STEP))):
        names: dict[MarkerKeys, list[bytes]] = {}
        for keys, name, _ in batch:
            names.setdefault(keys, []).append(name)
        strays = {stray for keys in names for stray in keys.strays(names[keys])}
        for _, name, parts in batch:
            if name not in strays and parts[-1] not in seen:
                seen.add(parts[-1])
                yield parts
        size *= 4


def _cost(statistics: Statistics, names: float, confirmed: float) -> float:
    steps = len(statistics.census) * (1 + 2 * statistics.rows / SCAN_STEP)  # records are keys too
    scanning = steps * (costs.ROUND_TRIP + SCAN_STEP * costs.SCAN_KEY / 2)
    return scanning + names * costs.MARKER_READ + confirmed * costs.MARKER_CONFIRM


class KeyPatterns(Backend):
    def select(self, selection: Selection) -> Iterator[Access]:
        statistics, names = selection.statistics, Names(selection.statistics)
        if not names.indexes:
            return
        pushed, unanswered = restrict(selection.condition, names.decide)
        order = selection.order if all(names.spell(x.expr) for x in selection.order) else ()
        found = statistics.estimate(pushed)
        rows = selection.needed(found, in_order=order == selection.order, all_match=not unanswered)
        plan = MatchIds(
            names=names,
            condition=pushed,
            exprs=[key.expr for key in order],
            order=order,
            first_batch=max(int(rows), 1) if selection.limit else SCAN_STEP,
            rows=rows,
            cost=_cost(statistics, found, rows) + (costs.sorting(found) if order else 0),
        )
        yield Access(plan, not unanswered, unanswered, sorted_by=len(order))

    def summarize(self, summary: Summary) -> Iterator[Plan]:
        statistics, names = summary.statistics, Names(summary.statistics)
        exprs = [
            *summary.keys,
            *(x for each in summary.measures for x in (each.argument, each.where)),
        ]
        _, unanswered = restrict(summary.condition, names.decide)
        if names.indexes and not unanswered and all(map(names.spell, exprs)):
            found = statistics.estimate(summary.condition)
            cost = _cost(statistics, found, found)
            rows = MatchKeys(
                names=names, condition=summary.condition, exprs=exprs, rows=found, cost=cost
            )
            cost += found * costs.EVALUATE * (1 + len(exprs))
            groups = found**0.5 if summary.keys else 1
            yield InMemory(operator=summary.query, inputs=(rows,), rows=groups, cost=cost)
