"""Where the benchmarks reach into ResultQL: its cache, and the plans that it could have chosen."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from unittest.mock import patch

from resultql.compiler import engine, ir
from resultql.compiler.backends.columns import searches
from resultql.compiler.execution.operators import Overrun, Plan, run_plainly
from resultql.compiler.optimizer.rewrites import rewrite
from resultql.compiler.planner import Planner
from resultql.storage.block_cache import cache
from resultql.storage.record import Row
from resultql.storage.store import Store

PATIENT_BUDGET = 30_000  # rows that a forced walk may visit, well past where it would give up


def empty_cache() -> None:
    """Leave the process as cold as a new one."""
    cache.clear()


def forget_searches() -> None:
    """Keep the cached columns, but not the rows that earlier searches of text matched."""
    searches.findings.cache_clear()


@contextmanager
def captured_queries() -> Iterator[list[ir.Relation]]:
    """Collects what the ORM hands to the engine in this block, subqueries included."""
    queries: list[ir.Relation] = []
    execute = engine.execute

    def capture(store: Store, query: ir.Relation) -> list[Row]:
        queries.append(query)
        return execute(store, query)

    with patch.object(engine, "execute", capture):
        yield queries


@dataclass(frozen=True)
class Candidate:
    """The plan that takes the option of this `rank` at one `choice`, and the cheapest elsewhere.

    A planner makes several choices for a query that reads the table more than once. They are
    numbered in the order in which it makes them.
    """

    store: Store
    query: ir.Relation
    choice: int = 0
    rank: int = 0

    def plan(self, option_counts: list[int] | None = None) -> Plan:
        """Appends to `option_counts` how many options each choice had."""
        counts = [] if option_counts is None else option_counts

        def choose(ranked: list[Plan]) -> Plan:
            rank = self.rank if len(counts) == self.choice else 0
            counts.append(len(ranked))
            return ranked[rank]

        return Planner(self.store, choose=choose).plan(rewrite(self.query))

    def run(self) -> None:
        """Plan and run. Raises `GaveUp` if the plan does not finish."""
        plan = self.plan()
        for step in plan.walk():
            if getattr(step, "budget", None):
                step.budget = lambda read: read < PATIENT_BUDGET
        try:
            list(run_plainly(plan))
        except Overrun:
            raise GaveUp from None


class GaveUp(Exception):
    """A plan that counted on finding its rows early did not find them."""


def candidates(store: Store, query: ir.Relation) -> list[Candidate]:
    """The planner's own choice, and then every plan that differs from it in one choice."""
    counts: list[int] = []
    (chosen := Candidate(store, query)).plan(counts)
    others = ((choice, rank) for choice, count in enumerate(counts) for rank in range(1, count))
    return [chosen, *(Candidate(store, query, *other) for other in others)]


def outline(plan: Plan) -> str:
    return " < ".join(step.title()[:70] for step in plan.walk())


def kind(plan: Plan) -> str:
    """The name of the step that runs first."""
    return type([*plan.walk()][-1]).__name__
