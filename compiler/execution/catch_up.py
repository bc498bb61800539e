"""Seeing each row exactly once in an index whose entries move.

A walk goes from the newest row to the oldest. If a row ahead of it is written again, the row jumps
to the newest end, and the walk never meets it. Going the other way, it meets the row twice. So
after each batch from the index, this step asks the journal which rows have changed. For those it
ignores the index, and believes their records.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Self

from resultql.storage.journal import Journal, JournalOverflow
from resultql.storage.record import Row

from .. import ir
from ..optimizer import costs
from ..optimizer.statistics import Statistics
from ..semantics import evaluator
from ..semantics.scalars import meaning
from .operators import Assumption, Overrun, Plan, Runner

LARGEST_BATCH = 5000


def changed_ids(statistics: Statistics, journal: Journal, *, exact: bool = True) -> set[str]:
    """The rows that have changed. An `exact` plan cannot allow for a value that it never knew."""
    try:
        changes = journal.read()
    except JournalOverflow:
        raise Overrun(Assumption.FEW_CHANGES) from None
    if exact and changes.tags & statistics.open_tags:
        raise Overrun(Assumption.FEW_CHANGES)
    return changes.ids


def confirm_dictionaries(statistics: Statistics) -> None:
    """For a count that was taken at one moment, of values that were listed a moment before."""
    if statistics.open_tags:
        changed_ids(statistics, statistics.journal())


@dataclass(eq=False, kw_only=True)
class CatchUp(Plan):
    statistics: Statistics
    predicate: ir.Expr
    first_batch: int | None  # None if all rows will be read

    @classmethod
    def of(cls, source: Plan, statistics: Statistics, predicate: ir.Expr, *, whole: bool) -> Self:
        return cls(
            **source.passed_on(),
            statistics=statistics,
            predicate=predicate,
            first_batch=None if whole else int(source.rows) + 1,
            rows=source.rows,
            cost=source.cost + costs.ROUND_TRIP + source.rows * costs.CATCH_UP_ROW,
        )

    def run(self, run: Runner) -> Iterator[Row]:
        key, journal = self.statistics.schema.key, self.statistics.journal()
        source, seen, waiting = iter(run(self.inputs[0])), set[str](), list[Row]()
        # Without a page to fill, one batch of everything lets each row take its place in the order.
        size = self.first_batch or (None if self.order else LARGEST_BATCH)
        while True:
            batch = list(islice(source, size))
            ended = size is None or len(batch) < size
            changed = changed_ids(self.statistics, journal, exact=self.exact) - seen
            seen |= changed
            unchanged = {row[key]: row for row in batch if row[key] not in seen}
            seen.update(unchanged)
            waiting += filter(meaning(self.predicate), self._records(changed))
            if waiting and self.order:
                due, waiting = self._split(waiting, batch, ended)
                yield from evaluator.sort(self._sortable([*unchanged.values()]) + due, self.order)
            else:
                yield from (*unchanged.values(), *waiting)
                waiting = []
            if ended:
                return
            size = min(4 * len(batch), LARGEST_BATCH)

    def _split(self, rows: list[Row], batch: list[Row], ended: bool) -> tuple[list[Row], list[Row]]:
        """The rows that belong with this batch, and those that sort after it and must wait."""
        first, last = self._sortable(batch[:1]), [] if ended else self._sortable(batch[-1:])
        if self.inputs[0].skipped:  # What sorts before the first row was passed over.
            rows = [x for x in rows if first and not evaluator.precedes(x, first[0], self.order)]
        later = [x for x in rows if last and evaluator.precedes(last[0], x, self.order)]
        postponed = set(map(id, later))
        return [row for row in rows if id(row) not in postponed], later

    def _sortable(self, rows: list[Row]) -> list[Row]:
        """An index may follow an order without giving the values that decide it."""
        if ir.names_read(self.order) <= self.columns:
            return rows
        return list(self._records([row[self.statistics.schema.key] for row in rows]))

    def _records(self, ids: Collection[str]) -> Iterable[Row]:
        fields = self.columns | ir.names_read((self.predicate, *self.order))
        return self.statistics.table.read(ids, tuple(sorted(fields))) if ids else ()

    def title(self) -> str:
        return "Catch up with the rows that change meanwhile"

    def notes(self) -> list[str]:
        return ["XRANGE journal, then HMGET each row that it names"]
