"""The two ways that need no index: naming the ids, and scanning the keys."""

from collections.abc import Iterator
from dataclasses import dataclass

from resultql.storage.record import Row, to_text
from resultql.storage.schema import Schema
from resultql.storage.table import SCAN_STEP, Table

from ..execution import printing
from ..execution.operators import Plan, Runner
from ..optimizer import costs
from ..optimizer.predicates import NOTHING, Condition, leaves, named_ids
from .base import Backend, Selection


@dataclass(eq=False, kw_only=True)
class Ids(Plan):
    place = "memory"

    ids: frozenset[str]

    def run(self, run: Runner) -> Iterator[Row]:
        (key,) = self.columns
        return ({key: id} for id in self.ids)

    def title(self) -> str:
        return f"Ids {printing.literals(self.ids)}" if self.ids else "Nothing can match"


def by_id(condition: Condition, schema: Schema) -> Plan | None:
    """The ids come from the query, so some may not exist. The fetch drops those."""
    key = frozenset({schema.key})
    if condition == NOTHING:
        return Ids(ids=frozenset(), columns=key, rows=0, cost=0)
    if not (named := named_ids(condition)):
        return None
    ids, others = named.values, tuple(leaf for leaf in leaves(condition) if leaf is not named)
    return Ids(ids=ids, columns=key, exact=False, unanswered=others, rows=len(ids), cost=0)


@dataclass(eq=False, kw_only=True)
class ScanKeys(Plan):
    table: Table

    def run(self, run: Runner) -> Iterator[Row]:
        key = self.table.schema.key
        for partition in self.table.partitions:
            seen: set[bytes] = set()  # SCAN repeats keys when Redis resizes its table
            for names in self.table.scan(partition, partition.records):
                fresh = set(names) - seen
                seen |= fresh
                yield from [{key: to_text(name)} for name in fresh]

    def title(self) -> str:
        return f"Scan every {self.table.schema.name} record"

    def notes(self) -> list[str]:
        return [f"SCAN MATCH r:* COUNT {SCAN_STEP}"]


class Records(Backend):
    def select(self, selection: Selection) -> Iterator[Plan]:
        if named := by_id(selection.condition, selection.statistics.schema):
            yield named
        statistics, tests = selection.statistics, tuple(leaves(selection.condition))
        exact = not tests and selection.condition != NOTHING
        rows = selection.needed(statistics.rows, in_order=not selection.order, all_match=False)
        # The keys of every partition on a node, and of the indexes, are in the way.
        steps = len(statistics.census) * (1 + rows / SCAN_STEP)
        cost = steps * (costs.ROUND_TRIP + SCAN_STEP * costs.SCAN_KEY)
        key = frozenset({statistics.schema.key})
        yield ScanKeys(
            table=statistics.table, columns=key, exact=exact, unanswered=tests, rows=rows, cost=cost
        )
