"""What the planner asks of a backend."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

from .. import ir
from ..execution.operators import Assumption, Order, Plan
from ..optimizer import costs
from ..optimizer.predicates import Condition
from ..optimizer.statistics import Statistics

type Budget = Callable[[int], bool]  # whether a plan may go on after reading this many rows


@dataclass(frozen=True, kw_only=True)
class Required:
    """What a parent needs of a relation's rows."""

    columns: frozenset[str]
    order: Order = ()
    offset: int = 0
    limit: int | None = None

    @property
    def sliced(self) -> bool:
        return bool(self.offset) or self.limit is not None


@dataclass(frozen=True, kw_only=True)
class Selection(Required):
    """The rows of a table that meet a filter."""

    statistics: Statistics
    predicate: ir.Expr
    condition: Condition  # the same filter, in the terms of the indexes
    distrusted: frozenset[Assumption] = frozenset()
    # What the best plan would cost that does not count on filling its page early.
    find_sure_cost: Callable[[], float] = lambda: math.inf

    @cached_property
    def matching(self) -> float:
        return self.statistics.estimate(self.condition)

    @cached_property
    def sure_cost(self) -> float:
        return self.find_sure_cost()

    def needed(self, candidates: float, *, in_order: bool, all_match: bool) -> float:
        """How many of its candidates a backend will have to go through."""
        hopeful = Assumption.PAGE_FILLS_EARLY not in self.distrusted
        if self.limit is None or not in_order or not (all_match or hopeful):
            return candidates
        page = self.offset + self.limit
        return min(candidates, page if all_match else page * candidates / max(self.matching, 1e-3))

    def budget(self, expected: float, row_cost: float) -> Budget:
        """For a plan that hopes to fill its page from the first `expected` of its candidates.

        Past that many its guess was wrong. It then gives up when it has cost a part of what the
        sure plan will, since the further it has gone in vain, the less likely it is to succeed.
        """

        def allows(read: int) -> bool:
            return read <= 1.5 * expected + 10 or read * row_cost <= costs.PATIENCE * self.sure_cost

        return allows


@dataclass(frozen=True)
class Summary:
    """The rows of an aggregate over a selection."""

    selection: Selection
    query: ir.Aggregate
    wheres: tuple[Condition, ...]  # of each measure

    @property
    def statistics(self) -> Statistics:
        return self.selection.statistics

    @property
    def condition(self) -> Condition:
        return self.selection.condition

    @property
    def columns(self) -> frozenset[str]:
        return frozenset(self.query.output)

    @property
    def measures(self) -> list[ir.Measure]:
        return [measure for _, measure in self.query.measures]

    @property
    def keys(self) -> list[ir.Expr]:
        return [key for _, key in self.query.keys]


def counts_rows(measure: ir.Measure) -> bool:
    return measure.fold is ir.Fold.COUNT and measure.argument == ir.TRUE and not measure.distinct


class Backend:
    """Offers any number of costed plans, or none if it cannot help."""

    startup_cost = 0.0  # None of its plans costs less, so the planner may not need to ask.

    def select(self, selection: Selection) -> Iterable[Plan]:
        """Each yields every matching row, with all the required columns or else with its id.

        It need not meet the rest of what is required. The planner adds what it does not declare.
        """
        return ()

    def summarize(self, summary: Summary) -> Iterable[Plan]:
        """Exact answers that an index has without going through the rows."""
        return ()
