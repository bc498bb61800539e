"""A plan is a value: the same object is costed, run, and printed by EXPLAIN.

This file has the steps that run in memory. `fetching.py` and each backend add their own.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, ClassVar

from resultql.storage.record import Row

from .. import ir
from ..semantics import evaluator
from ..semantics.scalars import meaning
from . import printing

# Runs an input. ANALYZE passes one that also measures it.
type Runner = Callable[[Plan], Iterable[Any]]


class Overrun(Exception):
    """A plan counted on something, such as stopping early, and a cautious one should take over."""


@dataclass(eq=False, kw_only=True)
class Plan:
    """Yields rows, or just their ids."""

    place: ClassVar[str] = "Redis"
    reads_index: ClassVar[bool] = False

    rows: float  # estimated
    cost: float  # estimated, with that of its inputs
    inputs: tuple[Plan, ...] = ()
    rejected: list[Plan] = field(default_factory=list)  # the dearer ways to the same rows
    partitions: int = 1  # that it asks at once, and whose answers it merges

    def run(self, run: Runner) -> Iterable[Any]:
        raise NotImplementedError

    def title(self) -> str:
        raise NotImplementedError

    def notes(self) -> list[str]:
        """The commands that it sends, or why it runs in memory."""
        return []

    def walk(self) -> Iterator[Plan]:
        yield self
        for each in self.inputs:
            yield from each.walk()


def run_plainly(plan: Plan) -> Iterable[Any]:
    return plan.run(run_plainly)


@dataclass(eq=False, kw_only=True)
class InMemory(Plan):
    """One operator of the reference evaluator."""

    place = "memory"

    operator: ir.Relation
    why: Callable[[], str] | None = None

    def run(self, run: Runner) -> Iterable[Any]:
        return evaluator.apply(self.operator, [run(each) for each in self.inputs])

    def title(self) -> str:
        return printing.operator(self.operator)

    def notes(self) -> list[str]:
        return [self.why()] if self.why else []


@dataclass(eq=False, kw_only=True)
class Sort(Plan):
    place = "memory"

    keys: tuple[ir.SortKey, ...]
    keep: int | None  # how many first rows are needed
    presorted: int = 0  # how many leading keys the input is sorted by

    def run(self, run: Runner) -> Iterator[Row]:
        leading = [meaning(key.expr) for key in self.keys[: self.presorted]]
        for _, tied in groupby(run(self.inputs[0]), lambda row: [key(row) for key in leading]):
            yield from evaluator.sort(tied, self.keys[self.presorted :], self.keep)

    def title(self) -> str:
        return f"Sort {printing.sort_keys(self.keys)}"

    def notes(self) -> list[str]:
        if self.presorted:
            return [f"only among rows tied on {printing.sort_keys(self.keys[: self.presorted])}"]
        kept = "" if self.keep is None else f", so the first {self.keep:,} are kept as rows pass"
        return [f"its input is not in this order{kept}"]


@dataclass(eq=False, kw_only=True)
class CountIds(Plan):
    """A count that reads no record, because its input yields exactly the matching ids."""

    place = "memory"

    names: tuple[str, ...]

    def run(self, run: Runner) -> Iterator[Row]:
        yield dict.fromkeys(self.names, sum(1 for _ in run(self.inputs[0])))

    def title(self) -> str:
        return "Count ids"
