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
from ..execution.operators import Plan, Runner
from ..optimizer import costs
from ..optimizer.predicates import (
    AllOf,
    AnyOf,
    Condition,
    Interval,
    Leaf,
    Test,
    Values,
    conjuncts,
    needle_of,
    restrict,
)
from ..optimizer.rewrites import is_volatile
from ..optimizer.statistics import Statistics
from ..semantics import evaluator
from ..semantics.scalars import meaning
from .base import Backend, Selection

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

    def reader(self, names: frozenset[str]) -> Callable[[Parts], Row]:
        """Makes a row of these fields."""
        readers: dict[Role, Callable[[bytes], object]]
        readers = {Role.TAG: cache(read_tag), Role.NUMBER: read_date, Role.KEY: to_text}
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
        evaluate, read = meaning(condition.expr), self.reader(ir.names_read([condition.expr]))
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
        case Test(expr) if needle := needle_of(expr):
            if not needle.ignore_case and {x.name for x in expr.columns} == {field.name}:
                shape = {ir.Pattern.STARTS: b"%s*", ir.Pattern.ENDS: b"*%s"}.get(
                    needle.how, b"*%s*"
                )
                return shape % glob_escape(_spell(field, needle.text))
    return b"*"


@dataclass(eq=False, kw_only=True)
class MatchKeys(Plan):
    """Yields the fields of each name that meets the condition."""

    reads_index = True
    rows_can_move = True

    names: Names
    condition: Condition
    first_batch: int

    def run(self, run: Runner) -> Iterator[Row]:
        markers = self._sorted() if self.order else self.markers()
        return map(self.names.reader(self.columns), _confirmed(markers, self.first_batch))

    def _sorted(self) -> Iterator[Marker]:
        read = self.names.reader(ir.names_read(self.order))
        rows = [{**read(marker[2]), "": marker} for marker in self.markers()]
        keep, passed = self.first_batch, 0
        while passed < len(rows):  # a page seldom needs more than the first round
            yield from (row[""] for row in evaluator.sort(rows, self.order, keep)[passed:])
            keep, passed = 16 * keep, keep

    def markers(self) -> Iterator[Marker]:
        glob, test = self.names.glob(self.condition), self.names.test(self.condition)
        hyphens = len(self.names.fields) - 1
        for keys in self.names.indexes:
            for batch in keys.scan(glob):
                yield from [
                    (keys, x, parts) for x in batch if test(parts := x.split(b"-", hyphens))
                ]

    def title(self) -> str:
        return f"Match key names{printing.where(self.condition, 'for')}"

    def notes(self) -> list[str]:
        pattern = self.names.indexes[0].index.label.encode() + self.names.glob(self.condition)
        ordered = [f"then sort the names by {printing.sort_keys(self.order)}"] * bool(self.order)
        return [f"SCAN MATCH {repr(pattern)[1:]} COUNT {SCAN_STEP}", *ordered]


def _confirmed(markers: Iterator[Marker], size: int) -> Iterator[Parts]:
    """Without the markers that have outlived their record."""
    while batch := list(islice(markers, min(size, SCAN_STEP))):
        names: dict[MarkerKeys, list[bytes]] = {}
        for keys, name, _ in batch:
            names.setdefault(keys, []).append(name)
        strays = {stray for keys in names for stray in keys.strays(names[keys])}
        yield from (parts for _, name, parts in batch if name not in strays)
        size *= 4


class KeyPatterns(Backend):
    def select(self, selection: Selection) -> Iterator[Plan]:
        statistics, names = selection.statistics, Names(selection.statistics)
        if not names.indexes:
            return
        pushed, unanswered = restrict(selection.condition, names.decide)
        order = selection.order if all(names.spell(x.expr) for x in selection.order) else ()
        found = statistics.estimate(pushed)
        rows = selection.needed(found, in_order=order == selection.order, all_match=not unanswered)
        # The scan has to pass over the records' keys too.
        steps = len(statistics.census) * (1 + 2 * statistics.rows / SCAN_STEP)
        cost = steps * (costs.ROUND_TRIP + SCAN_STEP * costs.SCAN_KEY / 2)
        cost += found * costs.MARKER_READ + rows * costs.MARKER_CONFIRM
        wanted = selection.columns | ir.names_read(order) | {statistics.schema.key}
        yield MatchKeys(
            names=names,
            condition=pushed,
            first_batch=int(rows) + 1 if selection.limit else SCAN_STEP,
            columns=wanted & {field.name for field in names.fields},
            order=order,
            exact=not unanswered,
            unanswered=unanswered,
            rows=rows,
            cost=cost + (costs.sorting(found) if order else 0),
        )
