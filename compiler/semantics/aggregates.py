"""The meaning of each aggregate."""

import math
import statistics
from typing import Any

from ..ir import Fold, Measure


class Accumulator:
    """Takes a group's non-null values one at a time, or summaries of many that a backend made."""

    __slots__ = ("count", "measure", "partial", "values")

    def __init__(self, measure: Measure) -> None:
        self.measure = measure
        self.count = 0
        self.partial: Any = None  # the sum, least or greatest so far
        self.values: list[Any] | None = [] if keeps_values(measure) else None
        if measure.distinct:
            self.values = _Unique()

    def add(self, value: Any) -> None:
        if self.values is None:
            self.merge(1, value)
        else:
            self.values.append(value)

    def merge(self, count: int, partial: Any) -> None:
        fold = self.measure.fold
        if not self.count or fold is Fold.COUNT:
            self.partial = partial
        elif fold is Fold.MIN:
            self.partial = min(self.partial, partial)
        elif fold is Fold.MAX:
            self.partial = max(self.partial, partial)
        else:
            self.partial += partial
        self.count += count

    def result(self) -> Any:
        fold, values = self.measure.fold, self.values or []
        if fold is Fold.PERCENTILE:
            return sorted(values)[rank(self.measure, len(values))] if values else None
        if fold in (Fold.VAR_POP, Fold.VAR_SAMP):
            variance = statistics.pvariance if fold is Fold.VAR_POP else statistics.variance
            if len(values) <= (fold is Fold.VAR_SAMP):
                return None
            return variance(values) * (1.0 if isinstance(values[0], int) else 1)
        while values:
            self.merge(1, values.pop())
        if fold is Fold.COUNT:
            return self.count
        return self.partial / self.count if fold is Fold.AVG and self.count else self.partial


def keeps_values(measure: Measure) -> bool:
    return measure.distinct or measure.fold in (Fold.PERCENTILE, Fold.VAR_POP, Fold.VAR_SAMP)


def rank(percentile: Measure, count: int) -> int:
    """Where a percentile is among `count` values in ascending order."""
    return max(math.ceil(percentile.fraction * count) - 1, 0)


class _Unique(list[Any]):
    def __init__(self) -> None:
        self._seen: set[Any] = set()

    def append(self, value: Any) -> None:
        if value not in self._seen:
            self._seen.add(value)
            super().append(value)
