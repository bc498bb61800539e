"""What the integrations call: run a query, stream it, or explain it."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from itertools import chain, islice
from operator import itemgetter

from resultql.storage.errors import Stale
from resultql.storage.record import Row
from resultql.storage.store import Store

from . import ir
from .errors import EvaluationError
from .execution import explanation
from .execution.operators import Overrun, Plan, run_plainly
from .optimizer.rewrites import rewrite
from .planner import Planner

slow_query_log = logging.getLogger("resultql.slow_query")

RESTARTS = 5  # after an index was replaced, or Redis moved, under a running query


@dataclass(frozen=True)
class Trace:
    """A query that has run."""

    root: Plan
    rows: int
    seconds: float

    @property
    def summary(self) -> str:
        return explanation.outline(self.root)

    @property
    def plan(self) -> str:
        return explanation.Report(self.root).text()


_recordings: ContextVar[tuple[list[Trace], ...]] = ContextVar("recordings", default=())


@contextmanager
def recording() -> Iterator[list[Trace]]:
    """Collects a trace of each query that finishes in this context."""
    traces: list[Trace] = []
    _recordings.set((*_recordings.get(), traces))
    try:
        yield traces
    finally:
        _recordings.set(tuple(each for each in _recordings.get() if each is not traces))


def is_recording() -> bool:
    return bool(_recordings.get())


def execute(store: Store, query: ir.Relation) -> list[Row]:
    started, query = time.perf_counter(), rewrite(query)

    def run(planner: Planner) -> tuple[Plan, list[Row]]:
        return (plan := planner.plan(query)), list(run_plainly(plan))

    plan, rows = _attempt(Planner(store), run)
    trace = _record(plan, len(rows), started)
    if 0 < store.config.slow_query <= trace.seconds:
        slow_query_log.warning("A query took %.2f s:\n%s", trace.seconds, trace.plan)
    return rows


def stream(store: Store, query: ir.Relation) -> Iterator[Row]:
    """The same rows, each read as it is wanted. Groups and set operations are read whole first."""
    started, query = time.perf_counter(), rewrite(query)

    def begin(planner: Planner) -> tuple[Plan, Iterator[Row]] | None:
        """Once there is a first row, all have been found and no assumption can fail."""
        if not (plan := planner.plan_stream(query)):
            return None
        rows = iter(run_plainly(plan))
        return plan, chain(list(islice(rows, 1)), rows)

    if not (begun := _attempt(Planner(store), begin)):
        yield from execute(store, query)
        return
    (plan, rows), count = begun, 0
    for row in rows:
        count += 1
        yield row
    _record(plan, count, started)


def explain(
    store: Store,
    query: ir.Relation,
    *,
    analyze: bool = False,
    verbose: bool = False,
    format: str = "text",
) -> str:
    if format.lower() not in ("text", "json"):
        raise ValueError(f"{format!r} is not a format for plans. Use 'text' or 'json'.")
    rewritten = rewrite(query)

    def run(planner: Planner) -> explanation.Report:
        plan = planner.plan(rewritten)
        actuals = explanation.analyze(plan) if analyze else None
        return explanation.Report(plan, actuals, (query, rewritten) if verbose else None)

    report = _attempt(Planner(store, choose=itemgetter(0) if verbose else None), run)
    return report.json() if format.lower() == "json" else report.text()


def _attempt[T](planner: Planner, run: Callable[[Planner], T]) -> T:
    """Plan and run, and start again if an index was replaced or an assumption failed."""
    restarts = 0
    while True:
        try:
            return run(planner)
        except Overrun as overrun:
            assert overrun.assumption not in planner.distrusted
            planner = replace(planner, distrusted=planner.distrusted | {overrun.assumption})
        except OverflowError as error:
            raise EvaluationError(f"A value is out of range: {error}") from error
        except Stale:
            if (restarts := restarts + 1) > RESTARTS:
                raise
            planner.store.forget_partitions()


def _record(plan: Plan, rows: int, started: float) -> Trace:
    trace = Trace(plan, rows, time.perf_counter() - started)
    for traces in _recordings.get():
        traces.append(trace)
    return trace
