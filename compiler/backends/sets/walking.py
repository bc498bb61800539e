"""Walk a union of sets in date order, and probe other sets with each step's ids.

That makes intersections and differences too, in steps that Redis finishes quickly, and it stops
as soon as a page is full. ZINTER and its kin would block the server for the whole of the sets.
"""

import heapq
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from operator import itemgetter

from resultql.storage import ledger
from resultql.storage.ledger import LedgerKeys, SetName, Window
from resultql.storage.record import LARGEST, Row, from_micros, to_text

from ... import ir
from ...execution import printing
from ...execution.operators import Assumption, Overrun, Plan, Runner
from ...optimizer import costs
from ...optimizer.predicates import (
    EVERYTHING,
    AllOf,
    AnyOf,
    Condition,
    Interval,
    Leaf,
    Values,
    all_of,
    conjuncts,
    leaves,
    restrict,
)
from ...optimizer.statistics import Statistics
from ..base import Budget, Selection
from .algebra import Union, is_window, named, split_window, unions

STEP = 1000

type Entry = tuple[float, bytes, int]  # score, id, and which partition


@dataclass(eq=False, kw_only=True)
class Walk(Plan):
    reads_index = True
    rows_can_move = True

    statistics: Statistics
    sets: list[SetName]
    window: Window
    descending: bool
    probe: Condition
    spelling: dict[Values, Union]  # of the value sets in `probe`
    expected: float  # entries to read
    budget: Budget | None = None

    def run(self, run: Runner) -> Iterator[Row]:
        key, date = self.statistics.schema.key, self.statistics.schema.order
        if date not in self.columns:
            return ({key: to_text(id)} for _, id, _ in self.entries())
        return ({key: to_text(id), date: from_micros(int(at))} for at, id, _ in self.entries())

    def entries(self) -> Iterator[Entry]:
        read, size = 0, min(math.ceil(self.expected), STEP) or 1
        candidates = self.candidates(size)
        while batch := list(islice(candidates, size)):
            yield from self._probed(batch) if self.probe != EVERYTHING else batch
            read, size = read + len(batch), min(2 * size, STEP)
            if self.budget and not self.budget(read):
                raise Overrun(Assumption.PAGE_FILLS_EARLY)

    def candidates(self, step: int) -> Iterator[Entry]:
        """The members of the sets in order, of which about `step` are read at first."""
        ledgers = self.statistics.ledgers
        sources = [(keys, name) for keys in ledgers for name in self.sets]
        share = step if len(sources) <= 1 else min(2 * step // len(sources) + 8, step)
        starts = [
            (keys, keys.walk(name, self.window, self.descending, self.skipped, share, ()))
            for keys, name in sources
        ]
        replies = ledger.read(self.statistics.table, starts)
        each = [self._follow(*source, x, share) for source, x in zip(sources, replies, strict=True)]
        if len(each) == 1:
            return each[0]
        # A row that is in two of the sets comes twice in succession.
        return map(itemgetter(0), groupby(heapq.merge(*each, reverse=self.descending)))

    def _follow(
        self, keys: LedgerKeys, name: SetName, reply: list[bytes], size: int
    ) -> Iterator[Entry]:
        while True:
            entries = scored(reply, keys.partition.number)
            if self.descending:
                entries.reverse()
            yield from entries
            if len(entries) < size:
                return
            (score, id, _), size = entries[-1], min(2 * size, STEP)
            step = keys.walk(name, self.window, self.descending, 0, size, (int(score), id))
            (reply,) = ledger.read(self.statistics.table, [(keys, step)])

    def _probed(self, batch: list[Entry]) -> Iterable[Entry]:
        ledgers = self.statistics.ledgers
        ids: dict[int, list[bytes]] = {}
        for _, id, at in batch:
            ids.setdefault(at, []).append(id)
        members: dict[SetName, set[bytes]] = {name: set() for name in self._probed_sets()}
        asked = [(at, name) for at in ids for name in members]
        requests = [(ledgers[at], ledgers[at].probe(name, ids[at])) for at, name in asked]
        replies = ledger.read(self.statistics.table, requests) if requests else []
        for (at, name), scores in zip(asked, replies, strict=True):
            members[name].update(id for id, score in zip(ids[at], scores, strict=True) if score)
        everyone = {id for _, id, _ in batch}

        def meeting(condition: Condition) -> set[bytes]:
            match condition:
                case AllOf(parts):
                    return everyone.intersection(*map(meeting, parts))
                case AnyOf(parts):
                    return set().union(*map(meeting, parts))
                case Interval(_, low, high):
                    return {id for score, id, _ in batch if low <= score <= high}
            assert isinstance(condition, Values)
            union = self.spelling[condition]
            inside = set().union(*(members[name] for name in union.sets))
            return members[None] - inside if union.complement else inside

        kept = meeting(self.probe)
        return [entry for entry in batch if entry[1] in kept]

    def _probed_sets(self) -> list[SetName]:
        """A row that was just removed is in no set, so a complement checks last that it exists."""
        names = [name for each in self.spelling.values() for name in each.sets]
        exists = [None] * any(each.complement for each in self.spelling.values())
        return list(dict.fromkeys(names + exists))

    def cost_of(self, read: float) -> float:
        sources = len(self.sets) * len(self.statistics.ledgers)
        probed = len(self._probed_sets())
        return (
            (1 + read // STEP) * (1 + bool(probed)) * costs.ROUND_TRIP
            + (sources + probed) * costs.WALK_SET
            + read * (costs.WALK_ENTRY * (1 + (sources > 1)) + probed * costs.PROBE_ENTRY)
        )

    @property
    def direction(self) -> str:
        return "newest first" if self.descending else "oldest first"

    def title(self) -> str:
        return f"Walk {named(self.sets, self.statistics.schema)}, {self.direction}"

    def reading(self) -> str:
        return f"ZRANGE in steps of up to {STEP:,}" + f", from rank {self.skipped:,}" * bool(
            self.skipped
        )

    def notes(self) -> list[str]:
        schema, notes = self.statistics.schema, [self.reading()]
        if self.window != (-LARGEST, LARGEST):
            notes[0] += (
                f", {printing.condition(Interval(schema.by_name[schema.order], *self.window))}"
            )
        if self.probe != EVERYTHING:
            probed = f"ZMSCORE {named(self._probed_sets(), schema)} to" if self.spelling else "then"
            notes.append(f"{probed} keep {printing.condition(self.probe)}")
        return notes


def scored(reply: list[bytes], partition: int) -> list[Entry]:
    return [(float(s), id, partition) for id, s in zip(reply[::2], reply[1::2], strict=True)]


def walks(selection: Selection) -> Iterator[Walk]:
    """One candidate that walks all rows, and one for each conjunct that some sets cover."""
    statistics, schema = selection.statistics, selection.statistics.schema
    spellings = {
        leaf: unions(leaf, statistics)
        for leaf in leaves(selection.condition)
        if isinstance(leaf, Values)
    }

    def supported(leaf: Leaf) -> object:
        return spellings[leaf] if isinstance(leaf, Values) else is_window(leaf, schema)

    pushed, unanswered = restrict(selection.condition, supported)
    window, others = split_window(pushed, statistics)
    in_window = statistics.share(all_of(x for x in conjuncts(pushed) if is_window(x, schema)))
    sorted_by = date_order(selection.order, statistics)
    in_order = sorted_by == len(selection.order)
    dated = schema.order in selection.columns | ir.names_read(selection.order)
    exact = not unanswered and statistics.settled

    drivers = [(Union([None], False, statistics.rows), others)]
    for part in others:
        if covered := _cover(part, statistics):
            union, whole = covered
            drivers.append((union, [x for x in others if x is not part or not whole]))

    for union, probes in drivers:
        probe = all_of(probes)
        tests = [leaf for leaf in leaves(probe) if isinstance(leaf, Values)]
        spelling = {leaf: (spellings.get(leaf) or unions(leaf, statistics))[0] for leaf in tests}
        sources, size = len(union.sets) * len(statistics.ledgers), union.rows * in_window
        all_match = exact and probe == EVERYTHING
        read = selection.needed(size, in_order=in_order or sorted_by > 0, all_match=all_match)
        skip = selection.offset if all_match and in_order and sorted_by and sources == 1 else 0
        read = max(read - skip, 0) + (not in_order)  # a tie ends only at the row after it
        plan = Walk(
            statistics=statistics,
            sets=union.sets,
            window=window,
            descending=not sorted_by or selection.order[0].descending,
            probe=probe,
            spelling=spelling,
            columns=frozenset({schema.key, *[schema.order] * dated}),
            order=selection.order[:sorted_by],
            exact=exact,
            unanswered=unanswered,
            skipped=skip,
            expected=read if all_match else 1.2 * read + 8,
            rows=read * min(statistics.estimate(pushed) / size, 1) if probes and size else read,
            cost=0,
        )
        plan.cost = plan.cost_of(read)
        if read < size and not all_match:
            fetching = (
                0 if exact else costs.fetching(plan.rows / max(read, 1), len(selection.columns))
            )
            plan.budget = selection.budget(read, plan.cost_of(STEP) / STEP + fetching)
        yield plan


def date_order(order: tuple[ir.SortKey, ...], statistics: Statistics) -> int:
    """How many leading keys the sets follow: their date, then the id in the same direction."""
    names = [key.expr.name if isinstance(key.expr, ir.Column) else None for key in order[:2]]
    if names[:1] != [statistics.schema.order]:
        return 0
    by_id = names[1:] == [statistics.schema.key] and order[0].descending == order[1].descending
    return 1 + by_id


def _cover(condition: Condition, statistics: Statistics) -> tuple[Union, bool] | None:
    """The smallest union of sets that holds every matching row, and whether it holds no other."""
    match condition:
        case Values():
            spelt = (each for each in unions(condition, statistics) if not each.complement)
            return next(((union, True) for union in spelt), None)
        case AllOf(parts):
            covers = [cover[0] for part in parts if (cover := _cover(part, statistics))]
            return (min(covers, key=lambda union: union.rows), False) if covers else None
        case AnyOf(parts):
            found = [cover for part in parts if (cover := _cover(part, statistics))]
            if len(found) == len(parts):
                sets = list(dict.fromkeys(name for union, _ in found for name in union.sets))
                rows = sum(union.rows for union, _ in found)
                return Union(sets, False, rows), all(whole for _, whole in found)
    return None
