"""What the integrations call: run a query, stream it, or explain it."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from itertools import dropwhile
from operator import itemgetter

from resultql.storage.errors import Stale
from resultql.storage.record import Row
from resultql.storage.store import Store

from . import ir
from .execution import explanation
from .execution.operators import Overrun, Plan, run_plainly
from .optimizer.rewrites import rewrite
from .planner import Planner, Source
from .semantics import evaluator

slow_query_log = logging.getLogger("resultql.slow_query")

SHORT_SLICE = 10_000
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
    started = time.perf_counter()
    plan, rows = _attempt(Planner(store), rewrite(query), lambda plan: list(run_plainly(plan)))
    trace = _record(plan, len(rows), started)
    if 0 < store.config.slow_query <= trace.seconds:
        slow_query_log.warning("A query took %.2f s:\n%s", trace.seconds, trace.plan)
    return rows


def stream(store: Store, query: ir.Relation) -> Iterator[Row]:
    """The same rows as they are read. A short slice, groups or a DISTINCT are read whole first."""
    query = rewrite(query)
    if isinstance(query, ir.Limit) and (query.count is None or query.count > SHORT_SLICE):
        yield from evaluator.apply(query, [stream(store, query.input)])
        return
    rows = query.input if isinstance(query, ir.Project) else query
    source = Source.of(rows)
    if not source or isinstance(rows, ir.Limit):
        yield from execute(store, query)
    elif isinstance(query, ir.Project):
        needed = {column.name for _, expr in query.columns for column in expr.columns}
        found = _resumable(store, source, needed)
        yield from found if query.only_picks else evaluator.apply(query, [found])
    else:
        yield from _resumable(store, source, set(query.output))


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
    planner = Planner(store, choose=itemgetter(0) if verbose else None)
    plan, actual = _attempt(planner, rewritten, explanation.analyze if analyze else lambda _: None)
    report = explanation.Report(plan, actual, (query, rewritten) if verbose else None)
    return report.json() if format.lower() == "json" else report.text()


def _attempt[T](planner: Planner, query: ir.Relation, run: Callable[[Plan], T]) -> tuple[Plan, T]:
    """Plan and run, and start again if the ground shifts or a hopeful plan does not pay off."""
    restarts = 0
    while True:
        try:
            plan = planner.plan(query)
            return plan, run(plan)
        except Overrun:
            planner = replace(planner, cautious=True)
        except Stale:
            if (restarts := restarts + 1) > RESTARTS:
                raise
            planner.store.forget_partitions()


def _resumable(store: Store, source: Source, needed: set[str]) -> Iterator[Row]:
    """Rows from an index come in a total order, so that its successor can carry on from there."""
    started, scan, schema = time.perf_counter(), source.scan, source.scan.schema
    rows: ir.Relation = ir.Filter(scan, source.predicate)
    order = source.order or (ir.SortKey(scan.column(schema.order), descending=True),)
    order = (*order, ir.SortKey(scan.column(schema.key), order[-1].descending))
    needed = needed | {column.name for key in order for column in key.expr.columns}
    last, count, restarts = None, 0, 0
    ordered = bool(source.order)

    def already_yielded(row: Row) -> bool:
        return evaluator.sort([row, resumed_after], order)[0] is row

    while True:
        try:
            plan = Planner(store).plan(ir.Sort(rows, order) if ordered else rows, needed)
            if not ordered and any(step.reads_index for step in plan.walk()):
                ordered = True
                continue
            remaining = run_plainly(plan)
            if last is not None:
                resumed_after = last
                remaining = dropwhile(already_yielded, remaining)
            for last in remaining:
                count += 1
                yield last
            _record(plan, count, started)
            return
        except Stale:
            if (restarts := restarts + 1) > RESTARTS or (count and not ordered):
                raise
            store.forget_partitions()


def _record(plan: Plan, rows: int, started: float) -> Trace:
    trace = Trace(plan, rows, time.perf_counter() - started)
    for traces in _recordings.get():
        traces.append(trace)
    return trace
