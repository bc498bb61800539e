"""Counts by tag and date as sums and differences of ZCOUNTs, which take no longer for more rows."""

from collections.abc import Iterator
from dataclasses import dataclass

from resultql.storage import ledger
from resultql.storage.ledger import SetName, Window
from resultql.storage.record import Row, from_micros
from resultql.storage.schema import Field, Role

from ...execution import printing
from ...execution.catch_up import confirm_dictionaries
from ...execution.operators import Assumption, Overrun, Plan, Runner
from ...optimizer import costs
from ...optimizer.predicates import NOTHING, Condition, Values, all_of, leaves
from ...optimizer.statistics import Statistics, sole_field
from ...semantics.evaluator import Groups
from ...semantics.scalars import meaning
from ...semantics.time_buckets import Runs, runs_of
from ..base import Summary, counts_rows
from .algebra import is_window, named, split_window, unions

# One script call takes all the counts, so that they are of one moment. This keeps it short.
MAX_COUNTS = 1500


@dataclass
class Tally:
    """A count: the sum of these sets' sizes within the window, each with its sign."""

    signs: dict[SetName, int]
    window: Window


def tally(condition: Condition, statistics: Statistics) -> Tally | None:
    window, others = split_window(condition, statistics)
    if condition == NOTHING or not others:
        return Tally({} if others else {None: 1}, window)
    if len(others) > 1 or not isinstance(others[0], Values):
        return None
    for union in unions(others[0], statistics):
        signs = dict.fromkeys(union.sets, -1 if union.complement else 1)
        return Tally({None: 1, **signs} if union.complement else signs, window)
    return None


@dataclass(eq=False, kw_only=True)
class RangeCounts(Plan):
    reads_index = True

    summary: Summary
    runs: Runs | None
    # For each value of the tag that is grouped by: the group's own count, then each measure's.
    cells: list[tuple[Row, list[Tally]]]

    def run(self, run: Runner) -> Iterator[Row]:
        periods, beyond = self._periods()
        date = self.summary.statistics.schema.order
        wanted = [
            (
                {**values, date: from_micros(period[0])},
                [self._ranges(each, period) for each in tallies],
            )
            for period in periods
            for values, tallies in self.cells
        ]
        ranges = {part for _, each in wanted for ranges in each for part in ranges}
        sizes = self._sizes([*ranges, *((None, window) for window in beyond)])
        if any(sizes[None, window] for window in beyond):
            raise Overrun(Assumption.FEW_CHANGES)  # A row now has a date outside all the periods.
        confirm_dictionaries(self.summary.statistics)
        groups, keys = Groups(self.summary.query), [meaning(key) for key in self.summary.keys]
        for row, tallies in wanted:
            rows, *counts = (sum(sizes[x] * sign for x, sign in each.items()) for each in tallies)
            if rows > 0:
                accumulators = groups.by_key[tuple([key(row) for key in keys])]
                for accumulator, count in zip(accumulators, counts, strict=True):
                    accumulator.merge(count, None)
        return groups.rows()

    def _periods(self) -> tuple[list[Window], list[Window]]:
        """The ranges of dates to count in, and those around them that should have no rows."""
        (low, high), _ = split_window(self.summary.condition, self.summary.statistics)
        if not self.runs:
            return [(low, high)], []
        (start, last), periods = _occupied(self.summary), []
        before = (low, min(start - 1, high))
        while start <= last:
            periods.append((start, (start := self.runs.end(start)) - 1))
        return periods, [before, (start, high)]

    @staticmethod
    def _ranges(count: Tally, period: Window) -> dict[tuple[SetName, Window], int]:
        window = max(count.window[0], period[0]), min(count.window[1], period[1])
        return {(name, window): sign for name, sign in count.signs.items()}

    def _sizes(self, ranges: list[tuple[SetName, Window]]) -> dict[tuple[SetName, Window], int]:
        statistics = self.summary.statistics
        replies = ledger.read(statistics.table, [(x, x.count(ranges)) for x in statistics.ledgers])
        return dict(zip(ranges, map(sum, zip(*replies, strict=True)), strict=True))

    def title(self) -> str:
        tested = printing.where(self.summary.condition)
        return f"Range counts give {printing.summary(self.summary.query)}{tested}"

    def notes(self) -> list[str]:
        sets = (name for _, tallies in self.cells for each in tallies for name in each.signs)
        each = f" for each {self.runs.unit.name.lower()}" if self.runs else ""
        return [f"ZCOUNT {named(sets, self.summary.statistics.schema)}{each}"]


def _occupied(summary: Summary) -> Window:
    """The part of the condition's range of dates in which there were rows at planning."""
    (low, high), _ = split_window(summary.condition, summary.statistics)
    first, last = summary.statistics.extent
    return max(low, first), min(high, last)


def range_counts(summary: Summary) -> Iterator[Plan]:
    """For counts grouped by at most one tag and one calendar unit of the sets' date."""
    statistics, schema = summary.statistics, summary.statistics.schema
    tags: set[Field] = set()
    calendars: set[Runs] = set()
    for key in summary.keys:
        if tag := sole_field(key, schema, Role.TAG):
            tags.add(tag)
        elif (found := runs_of(key)) and found.column.name == schema.order:
            calendars.add(found)
        else:
            return
    if len(tags) > 1 or len(calendars) > 1 or not all(map(counts_rows, summary.measures)):
        return
    tests = (leaf for each in (summary.condition, *summary.wheres) for leaf in leaves(each))
    if tags and not calendars and not any(is_window(leaf, schema) for leaf in tests):
        return  # the counters have the answer, and planning a count for each value is slow

    slices: list[tuple[Row, Condition]] = [({}, summary.condition)]
    for tag in tags:
        values = statistics.dictionary(tag)
        if values is None or len(values) * (1 + len(summary.wheres)) > MAX_COUNTS:
            return
        slices = [
            ({tag.name: value}, all_of([summary.condition, Values(tag, frozenset({value}))]))
            for value in values
        ]
    cells, terms = [], 0
    for row, condition in slices:
        conditions = [all_of([condition, where]) for where in summary.wheres]
        tallies = {each: tally(each, statistics) for each in {condition, *conditions}}
        counts = [count for each in (condition, *conditions) if (count := tallies[each])]
        if len(counts) <= len(conditions):
            return
        cells.append((row, counts))
        terms += sum(len(count.signs) for count in tallies.values() if count)

    runs = calendars.pop() if calendars else None
    low, high = _occupied(summary)
    periods = runs.between(low, high) if runs else 1
    if periods * terms > MAX_COUNTS:
        return
    each_period = terms * len(statistics.ledgers) * costs.RANGE_COUNT + costs.CALENDAR_RUN
    yield RangeCounts(
        summary=summary,
        runs=runs,
        cells=cells,
        columns=summary.columns,
        rows=min(periods * len(cells), max(statistics.rows, 1)),
        cost=costs.ROUND_TRIP + periods * each_period,
    )
