"""Walks whose candidates can be had all at once: a small intersection, or ids that are named."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import batched

from resultql.storage import ledger
from resultql.storage.keys import by_partition
from resultql.storage.ledger import SetName
from resultql.storage.record import to_bytes

from ...execution import printing
from ...optimizer import costs
from ...optimizer.predicates import Values, all_of, conjuncts, named_ids
from ..base import Selection
from .algebra import named, unions
from .walking import STEP, Entry, Walk, scored, walks

MAX_INTERSECTED = 10_000  # members of the smallest set, all of which one ZINTER goes through


@dataclass(eq=False, kw_only=True)
class Intersect(Walk):
    """If the sets turn out to have too much in common, the first is walked after all."""

    others: list[SetName]

    def candidates(self, step: int) -> Iterator[Entry]:
        sets = [*self.sets, *self.others]
        requests = [(x, x.intersect(sets, MAX_INTERSECTED, STEP)) for x in self.statistics.ledgers]
        replies = ledger.read(self.statistics.table, requests)
        if None in replies:
            return super().candidates(step)
        return _arranged(self, (x for at, reply in enumerate(replies) for x in scored(reply, at)))

    def title(self) -> str:
        sets = named([*self.sets, *self.others], self.statistics.schema)
        return f"Intersect {sets}, {self.direction}"

    def reading(self) -> str:
        return f"ZINTER, unless ZINTERCARD finds over {STEP:,}"


@dataclass(eq=False, kw_only=True)
class LookUp(Walk):
    """The set of all rows tells which of the ids exist, and in what order."""

    ids: frozenset[str]

    def candidates(self, step: int) -> Iterator[Entry]:
        ledgers = self.statistics.ledgers
        homes = by_partition(self.ids, [keys.partition for keys in ledgers])
        steps = [
            (ledgers[home.number], ids)
            for home, there in homes.items()
            for ids in batched(map(to_bytes, there), STEP)
        ]
        replies = ledger.read(self.statistics.table, [(x, x.probe(None, ids)) for x, ids in steps])
        found = (
            (float(score), id, keys.partition.number)
            for (keys, ids), scores in zip(steps, replies, strict=True)
            for id, score in zip(ids, scores, strict=True)
            if score
        )
        return _arranged(self, found)

    def title(self) -> str:
        return f"Look up {printing.literals(self.ids)}, {self.direction}"

    def reading(self) -> str:
        return f"ZMSCORE all in steps of up to {STEP:,}"


def _arranged(walk: Walk, entries: Iterable[Entry]) -> Iterator[Entry]:
    low, high = walk.window
    return iter(sorted((x for x in entries if low <= x[0] <= high), reverse=walk.descending))


def intersections(selection: Selection) -> Iterator[Walk]:
    statistics, partitions = selection.statistics, len(selection.statistics.ledgers)
    sets = {
        part: union
        for part in conjuncts(selection.condition)
        if isinstance(part, Values)
        for union in unions(part, statistics)
        if len(union.sets) == 1 and not union.complement
    }
    if len(sets) < 2:
        return
    smallest, *others = sorted(sets.values(), key=lambda union: union.rows)
    common = statistics.estimate(all_of(sets))
    if smallest.rows > partitions * MAX_INTERSECTED or common > partitions * STEP / 2:
        return
    for walk in walks(replace(selection, offset=0, limit=None)):
        if walk.sets == smallest.sets:
            passes = 1 + (smallest.rows > partitions * STEP and common >= 1)
            cost = passes * smallest.rows * costs.INTERSECT_MEMBER + walk.cost_of(common)
            yield Intersect(**vars(replace(walk, cost=cost)), others=[x.sets[0] for x in others])


def look_ups(selection: Selection) -> Iterator[Walk]:
    if not (ids := named_ids(selection.condition)):
        return
    rest = all_of(part for part in conjuncts(selection.condition) if part is not ids)
    walk = next(walks(replace(selection, condition=rest, offset=0, limit=None)))
    found = len(ids.values) * walk.rows / max(selection.statistics.rows, 1)
    rows = selection.needed(found, in_order=bool(walk.order), all_match=walk.exact)
    cost = walk.cost_of(len(ids.values))
    yield LookUp(**vars(replace(walk, rows=rows, cost=cost)), ids=ids.values)
