"""Physical operators. A plan is a value: the same object is costed, run, and printed by EXPLAIN.

Every plan yields rows, and declares which columns they have, how they are ordered, and whether
they are exactly the rows that were asked for. This file has the operators that run in memory.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import groupby, takewhile
from typing import Any, ClassVar

from resultql.storage.record import Row

from .. import ir
from ..optimizer import costs
from ..optimizer.predicates import Leaf
from ..semantics import evaluator
from ..semantics.scalars import meaning
from . import printing

# Runs an input. ANALYZE passes one that also measures it.
type Runner = Callable[[Plan], Iterable[Row]]
type Order = tuple[ir.SortKey, ...]


class Assumption(Enum):
    """What a plan may count on, and find out to be false only as it runs."""

    PAGE_FILLS_EARLY = auto()
    CHOSEN_ROWS_STAY = auto()  # They still exist and still match when the rest of them is read.
    FEW_CHANGES = auto()  # The journal can make up for what changes while an index is read.
    DUCKDB_ANSWERS = auto()  # It meets no error, nor any value that it would treat differently.


class Overrun(Exception):
    """An assumption failed, so a plan that does without it must take over."""

    def __init__(self, assumption: Assumption) -> None:
        self.assumption = assumption


@dataclass(eq=False, kw_only=True)
class Plan:
    place: ClassVar[str] = "Redis"
    reads_index: ClassVar[bool] = False
    # Whether a row that changes while the plan runs can be missed or met twice. See `CatchUp`.
    rows_can_move: ClassVar[bool] = False

    columns: frozenset[str]  # Its rows may have others too.
    order: Order = ()
    exact: bool = True  # Otherwise it yields a superset, which the planner then filters.
    unanswered: tuple[Leaf, ...] = ()  # the tests that it leaves out, for EXPLAIN
    skipped: int = 0  # how much of the required offset it has passed over

    rows: float  # estimated
    cost: float  # estimated, with that of its inputs
    inputs: tuple[Plan, ...] = ()
    rejected: list[Plan] = field(default_factory=list)  # the dearer ways to the same rows
    remarks: Sequence[str] = ()  # on the choice of this step, for EXPLAIN
    partitions: int = 1  # that it asks at once, and whose answers it merges

    def run(self, run: Runner) -> Iterable[Row]:
        raise NotImplementedError

    def title(self) -> str:
        raise NotImplementedError

    def notes(self) -> list[str]:
        """The commands that it sends, or why it runs in memory."""
        return []

    def sql(self) -> str | None:
        """The statement that ends at this step, if it runs in DuckDB."""
        return None

    def then(self, operator: ir.Relation, keep: int | None = None) -> Plan:
        """This plan with an operator on top. `keep` is how many first rows of a sort are needed."""
        given = self.after(operator)
        if not isinstance(operator, ir.Sort):
            return InMemory(**given, cost=self.cost + costs.in_memory(operator, self.rows))
        presorted = self.sorted_by(operator.keys)
        work = self.rows * costs.EVALUATE if presorted else costs.sorting(self.rows)
        return Sort(**given, keep=keep, presorted=presorted, cost=self.cost + work)

    def after(self, operator: ir.Relation) -> dict[str, Any]:
        """What is true of an operator over this plan, wherever it runs."""
        given = {"operator": operator, "rows": costs.rows_after(operator, self.rows)}
        if isinstance(operator, ir.Project | ir.Aggregate):
            return given | {"inputs": (self,), "columns": frozenset(operator.output)}
        order = operator.keys if isinstance(operator, ir.Sort) else self.order
        return given | self.passed_on(order=order)

    def passed_on(self, **changes: Any) -> dict[str, Any]:
        """What is true of a step that yields this plan's rows."""
        kept = ("columns", "order", "exact", "unanswered", "skipped")
        return {"inputs": (self,), **{name: getattr(self, name) for name in kept}, **changes}

    def sorted_by(self, order: Order) -> int:
        """How many leading keys of the order its rows follow."""
        pairs = zip(self.order, order, strict=False)
        return len([*takewhile(lambda pair: pair[0] == pair[1], pairs)])

    def walk(self) -> Iterator[Plan]:
        yield self
        for each in self.inputs:
            yield from each.walk()


def run_plainly(plan: Plan) -> Iterable[Row]:
    return plan.run(run_plainly)


@dataclass(eq=False, kw_only=True)
class InMemory(Plan):
    """One operator of the reference evaluator."""

    place = "memory"

    operator: ir.Relation

    def run(self, run: Runner) -> Iterable[Row]:
        return evaluator.apply(self.operator, [run(each) for each in self.inputs])

    def title(self) -> str:
        return printing.operator(self.operator)

    def notes(self) -> list[str]:
        in_duckdb = self.inputs[0].place == "DuckDB"
        return ["it has no exact translation to SQL"] * in_duckdb


@dataclass(eq=False, kw_only=True)
class Sort(InMemory):
    """Keeps only the rows that are needed, and uses what order its input has."""

    keep: int | None
    presorted: int  # how many leading keys the input is sorted by

    def run(self, run: Runner) -> Iterator[Row]:
        leading = [meaning(key.expr) for key in self.order[: self.presorted]]
        for _, tied in groupby(run(self.inputs[0]), lambda row: [key(row) for key in leading]):
            yield from evaluator.sort(tied, self.order[self.presorted :], self.keep)

    def notes(self) -> list[str]:
        if self.presorted:
            return [f"only among rows tied on {printing.sort_keys(self.order[: self.presorted])}"]
        kept = "" if self.keep is None else f", so the first {self.keep:,} are kept as rows pass"
        return [f"its input is not in this order{kept}"]
