"""The two ways that need no index: naming the ids, and scanning the keys."""

from collections.abc import Iterator
from dataclasses import dataclass

from resultql.storage.record import to_text
from resultql.storage.table import SCAN_STEP, Table

from ..execution import printing
from ..execution.operators import Plan, Runner
from ..optimizer import costs
from ..optimizer.predicates import NOTHING, Condition, leaves, named_ids
from .base import Access, Backend, Selection


@dataclass(eq=False, kw_only=True)
class Ids(Plan):
    place = "memory"

    ids: frozenset[str]

    def run(self, run: Runner) -> frozenset[str]:
        return self.ids

    def title(self) -> str:
        return f"Ids {printing.literals(self.ids)}" if self.ids else "Nothing can match"


def by_id(condition: Condition) -> Access | None:
    """Not exact even so: an id may have no record."""
    if condition == NOTHING:
        return Access(Ids(ids=frozenset(), rows=0, cost=0), exact=True)
    if not (named := named_ids(condition)):
        return None
    others = tuple(leaf for leaf in leaves(condition) if leaf is not named)
    return Access(Ids(ids=named.values, rows=len(named.values), cost=0), False, others)


@dataclass(eq=False, kw_only=True)
class ScanKeys(Plan):
    table: Table

    def run(self, run: Runner) -> Iterator[str]:
        for partition in self.table.partitions:
            seen: set[bytes] = set()  # SCAN repeats keys when Redis resizes its table
            for names in self.table.scan(partition, partition.records):
                fresh = set(names) - seen
                seen |= fresh
                yield from map(to_text, fresh)

    def title(self) -> str:
        return f"Scan every {self.table.schema.name} record"

    def notes(self) -> list[str]:
        return [f"SCAN MATCH r:* COUNT {SCAN_STEP}"]


class Records(Backend):
    def select(self, selection: Selection) -> Iterator[Access]:
        if named := by_id(selection.condition):
            yield named
        statistics, tests = selection.statistics, tuple(leaves(selection.condition))
        exact = not tests and selection.condition != NOTHING
        rows = selection.needed(statistics.rows, in_order=not selection.order, all_match=False)
        # The keys of every partition on a node, and of the indexes, are in the way.
        steps = len(statistics.census) * (1 + rows / SCAN_STEP)
        cost = steps * (costs.ROUND_TRIP + SCAN_STEP * costs.SCAN_KEY)
        yield Access(ScanKeys(table=statistics.table, rows=rows, cost=cost), exact, tests)
