"""What the planner asks of a backend, and what a backend answers."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from .. import ir
from ..execution.operators import Plan
from ..optimizer.predicates import Condition, Leaf
from ..optimizer.statistics import Statistics


@dataclass(frozen=True)
class Selection:
    """The ids of the rows that meet a condition, if possible in order."""

    statistics: Statistics
    condition: Condition
    order: tuple[ir.SortKey, ...] = ()
    offset: int = 0
    limit: int | None = None
    cautious: bool = False  # do not count on finding enough rows early

    @cached_property
    def matching(self) -> float:
        return self.statistics.estimate(self.condition)

    def needed(self, candidates: float, *, in_order: bool, all_match: bool) -> float:
        """How many of its candidates a backend will have to go through."""
        if self.limit is None or not in_order or (self.cautious and not all_match):
            return candidates
        page = self.offset + self.limit
        return min(candidates, page if all_match else page * candidates / max(self.matching, 1e-3))


@dataclass(frozen=True)
class Access:
    """A way to a selection. It must yield every id that matches, and each only once."""

    plan: Plan
    exact: bool  # it yields no other id. Otherwise the planner counts and skips only after a check.
    unanswered: tuple[Leaf, ...] = ()  # what it does not test
    sorted_by: int = 0  # how many leading keys of the order it follows
    skipped: int = 0  # how much of the offset it has dealt with


@dataclass(frozen=True)
class Summary:
    """The rows of an aggregate over the rows that meet a condition."""

    statistics: Statistics
    condition: Condition
    query: ir.Aggregate
    wheres: tuple[Condition, ...]  # of each measure
    cautious: bool = False

    @property
    def measures(self) -> list[ir.Measure]:
        return [measure for _, measure in self.query.measures]

    @property
    def keys(self) -> list[ir.Expr]:
        return [key for _, key in self.query.keys]


def counts_rows(measure: ir.Measure) -> bool:
    return measure.fold is ir.Fold.COUNT and measure.argument == ir.TRUE and not measure.distinct


class Backend:
    """Offers any number of costed ways to answer, or none if it cannot."""

    def select(self, selection: Selection) -> Iterable[Access]:
        return ()

    def summarize(self, summary: Summary) -> Iterable[Plan]:
        """Exact answers only. The planner also considers aggregating a selection in memory."""
        return ()
