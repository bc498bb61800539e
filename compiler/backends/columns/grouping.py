"""Aggregates from the columns: NumPy sums up each batch, and accumulators merge the results."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from resultql.storage.record import Row

from ... import ir
from ...execution import printing
from ...execution.operators import Plan, Runner
from ...ir import Fold
from ...optimizer import costs
from ...optimizer.predicates import EVERYTHING, all_of, condition_of, leaves
from ...semantics.aggregates import Accumulator, rank
from ...semantics.evaluator import Groups
from ..base import Summary
from .blocks import NULL, Array
from .reading import Batch, Reader
from .scanning import ColumnScan, scan_cost
from .vectors import FROM_NUMBER, NEW, Coded, CodedVector, Vector, Vectorizer

DENSE = 1 << 20  # groups up to which an array with a cell for each possible one is quicker


@dataclass
class Grouping:
    """The group of each row of a batch."""

    rows: int
    numbers: Array | None = None  # None if there are no keys
    size: int = 1
    parts: tuple[tuple[Array | None, list[Any]], ...] = ()  # how to read a number's keys back

    def by(self, key: Coded) -> Grouping:
        width = len(key.values)
        numbers = key.codes
        if self.numbers is not None:  # in the narrowest type, which is the quickest
            numbers = self.numbers.astype(np.min_scalar_type(max(self.size, 1) * width))
            numbers *= width
            numbers += key.codes.astype(numbers.dtype, copy=False)
        if self.size * width <= DENSE:
            return Grouping(
                self.rows, numbers, self.size * width, (*self.parts, (None, key.values))
            )
        used, numbers = np.unique(numbers, return_inverse=True)
        return Grouping(self.rows, numbers, len(used), (*self.parts, (used, key.values)))

    def where(self, mask: Array) -> Grouping:
        numbers = None if self.numbers is None else self.numbers[mask]
        return replace(self, rows=int(np.count_nonzero(mask)), numbers=numbers)

    @cached_property
    def counts(self) -> Array:
        if self.numbers is None:
            return np.array([self.rows])
        return np.bincount(self.numbers, minlength=self.size)

    def sums(self, values: Array) -> Array:
        if self.numbers is None:
            return np.array([values.sum()])
        sums = np.zeros(self.size, np.int64)
        np.add.at(sums, self.numbers, values)
        return sums

    def present(self) -> Iterator[tuple[int, tuple[Any, ...]]]:
        """The number and the keys of each group that has rows."""
        numbers = rest = np.flatnonzero(self.counts)
        columns = []
        for used, values in reversed(self.parts):
            rest, codes = np.divmod(rest if used is None else used[rest], len(values))
            columns.append([values[code] for code in codes.tolist()])
        keys = zip(*reversed(columns), strict=True) if columns else [()] * len(numbers)
        return (pair for pair in zip(numbers.tolist(), keys, strict=True) if NEW not in pair[1])


@dataclass
class Tallied:
    """A measure as vectors. With neither kind of argument it counts rows."""

    measure: ir.Measure
    where: Vector | None
    numbers: Vector | None = None
    coded: CodedVector | None = None


@dataclass(eq=False, kw_only=True)
class ColumnSummary(ColumnScan):
    query: ir.Aggregate
    keys: list[CodedVector]
    measures: list[Tallied]

    def run(self, run: Runner) -> Iterator[Row]:
        groups = Groups(self.query)
        samples: dict[Accumulator, list[Array]] = defaultdict(list)  # for percentiles
        for batch in map(self.matching, self.candidates()):
            grouping = Grouping(batch.size)
            for key in self.keys:
                grouping = grouping.by(key(batch))
            found = {number: groups.by_key[key] for number, key in grouping.present()}
            shared: dict[tuple[ir.Expr, ir.Expr], _Numbers] = {}
            for at, each in enumerate(self.measures):
                targets = {number: accumulators[at] for number, accumulators in found.items()}
                if each.numbers:
                    same = each.measure.argument, each.measure.where
                    shared[same] = shared.get(same) or _Numbers(batch, grouping, each)
                    shared[same].fold(each.measure, targets, samples)
                else:
                    _fold_rows(batch, grouping, each, targets)
        for accumulator, arrays in samples.items():
            values, measure = np.concatenate(arrays), accumulator.measure
            at = rank(measure, len(values))
            accumulator.add(FROM_NUMBER[measure.type](int(np.partition(values, at)[at])))
        return groups.rows()

    def title(self) -> str:
        return f"Columns give {printing.summary(self.query)}{self.tested()}"


def _fold_rows(
    batch: Batch, grouping: Grouping, each: Tallied, targets: dict[int, Accumulator]
) -> None:
    """Count the rows, or hand over each distinct value of a coded argument."""
    if each.coded:
        grouping = replace(grouping, parts=((None, [*range(grouping.size)]),))
        grouping = grouping.by(each.coded(batch))
    if each.where:
        grouping = grouping.where(each.where(batch))
    if each.coded:
        for _, (number, value) in grouping.present():
            if value is not None and number in targets:
                targets[number].add(value)
    else:
        counts = grouping.counts[list(targets)].tolist()
        for accumulator, count in zip(targets.values(), counts, strict=True):
            accumulator.merge(count, None)


class _Numbers:
    """The non-null values of a numeric argument in one batch, with their groups."""

    def __init__(self, batch: Batch, grouping: Grouping, each: Tallied) -> None:
        assert each.numbers
        values = each.numbers(batch)
        kept = (values != NULL) & each.where(batch) if each.where else values != NULL
        everything = bool(kept.all())
        self.values = values if everything else values[kept]
        self.grouping = grouping if everything else grouping.where(kept)
        self._by_group: Array | None = None

    def fold(
        self,
        measure: ir.Measure,
        targets: dict[int, Accumulator],
        samples: dict[Accumulator, list[Array]],
    ) -> None:
        counts, convert = self.grouping.counts, FROM_NUMBER[measure.argument.type]
        filled = [(number, target) for number, target in targets.items() if counts[number]]
        if measure.fold is Fold.PERCENTILE:
            ends = np.cumsum(counts)
            for number, target in filled:
                samples[target].append(self._sorted()[ends[number] - counts[number] : ends[number]])
        elif filled:
            partial = self._sums() if measure.fold in (Fold.SUM, Fold.AVG) else self._ends(measure)
            for number, target in filled:
                target.merge(int(counts[number]), convert(partial(number)))

    def _sums(self) -> Callable[[int], int]:
        """Where a sum might not fit in 64 bits, the values' two halves are added apart."""
        values, sums = self.values, self.grouping.sums
        if max(-int(values.min()), int(values.max())) * len(values) < 2**63:
            whole = sums(values)
            return lambda number: int(whole[number])
        low, high = sums(values & 0xFFFFFFFF), sums(values >> 32)
        return lambda number: (int(high[number]) << 32) + int(low[number])

    def _ends(self, measure: ir.Measure) -> Callable[[int], int]:
        best = np.minimum if measure.fold is Fold.MIN else np.maximum
        if self.grouping.numbers is None:
            return lambda number: int(best.reduce(self.values))
        ends = np.full(self.grouping.size, ~NULL if measure.fold is Fold.MIN else NULL)
        best.at(ends, self.grouping.numbers, self.values)
        return lambda number: int(ends[number])

    def _sorted(self) -> Array:
        """The values, group after group."""
        if self._by_group is None:
            numbers, self._by_group = self.grouping.numbers, self.values
            if numbers is not None:  # NumPy's stable sort of narrow integers takes linear time
                narrow = numbers.astype(np.min_scalar_type(self.grouping.size))
                self._by_group = self.values[np.argsort(narrow, kind="stable")]
        return self._by_group


def column_summary(summary: Summary) -> Plan | None:
    statistics, vectorizer = summary.statistics, Vectorizer(summary.statistics)
    mask = vectorizer.mask(summary.condition)
    keys = [vector for key in summary.keys if (vector := vectorizer.coded(key))]
    if not mask or len(keys) < len(summary.keys):
        return None
    measures, passes = [], 0.0
    for measure, where in zip(summary.measures, summary.wheres, strict=True):
        argument, counting = measure.argument, measure.fold is Fold.COUNT and not measure.distinct
        if counting and argument != ir.TRUE:
            known = condition_of(ir.Not(ir.IsNull(argument)), statistics.schema)
            where = all_of([where, statistics.refine(known)])
        each = Tallied(measure, None if where == EVERYTHING else vectorizer.mask(where))
        if not counting and not measure.distinct and measure.fold in _NUMERIC:
            each.numbers = vectorizer.numbers(argument) if argument.type in FROM_NUMBER else None
        if not each.numbers and (measure.distinct or measure.fold in (Fold.MIN, Fold.MAX)):
            each.coded = vectorizer.coded(argument)
        if not (each.where or where == EVERYTHING) or not (counting or each.numbers or each.coded):
            return None
        measures.append(each)
        passes += len([*leaves(where)]) * costs.COLUMN_TEST
        passes += costs.COLUMN_GROUP * (bool(keys) / 2 + (not counting))

    reader, matching = Reader(statistics, vectorizer.memos), statistics.estimate(summary.condition)
    groups = 1.0
    for key in summary.keys:
        by_tag = vectorizer.by_tag(key)
        groups *= len(by_tag[1]) if by_tag else matching**0.5
    groups = min(groups, max(matching, 1))
    return ColumnSummary(
        reader=reader,
        condition=summary.condition,
        mask=mask,
        query=summary.query,
        keys=keys,
        measures=measures,
        rows=groups,
        cost=scan_cost(reader, summary.condition)
        + matching * (len(keys) * costs.COLUMN_GROUP + passes)
        + groups * (1 + len(measures)) * costs.DICTIONARY_VALUE,
    )


_NUMERIC = (Fold.SUM, Fold.AVG, Fold.MIN, Fold.MAX, Fold.PERCENTILE)
