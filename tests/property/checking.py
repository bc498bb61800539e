"""Holding every candidate plan of a query to the reference evaluator."""

from collections import Counter
from itertools import batched, count

from resultql.compiler import access, engine, ir
from resultql.compiler.backends.columns import decoding, loading, scan, sieve
from resultql.compiler.backends.sets import shortcuts, walking
from resultql.compiler.backends.sql.terms import Untranslatable
from resultql.compiler.execution import catch_up, fetch
from resultql.compiler.execution.operators import Assumption, Overrun, run_plainly
from resultql.compiler.optimizer.rewrites import rewrite
from resultql.compiler.planner import Planner
from resultql.compiler.semantics.evaluator import evaluate
from resultql.compiler.semantics.functions import UPPER
from resultql.storage import block_batches, block_reader, reader
from resultql.storage.layout import Ledger
from resultql.storage.scripts import command
from tests.rows import load

TOO_DEAR_TO_TRY = 2_000_000  # such as a ZCOUNT for each second of a year


def take_small_steps(monkeypatch):
    """So that a few rows need several steps, rounds and batches."""
    for module, name, size in [
        (walking, "STEP", 3),
        (shortcuts, "STEP", 3),
        (catch_up, "LARGEST_BATCH", 3),
        (loading, "RECORD_ROWS", 2),
        (loading, "LONG_SEARCH", 3),
        (decoding, "LARGEST_BATCH", 3),
        (scan, "FEW_IDS", 1),
        (sieve, "FEW_VALUES", 1),
        (block_reader, "ID_COLUMN_PAGES", 4),
        (block_batches, "BATCH_ROWS", 2),
        (access, "FEW_IDS", 1),
        (access, "LATE", 1),
        (fetch, "STEP_ROWS", 4),
        (reader, "REQUEST_ROWS", 8),
        (reader, "STEP_ROWS", 4),
    ]:
        monkeypatch.setattr(module, name, size)


def load_scattered(store, rows):
    """Store the rows over several pages and blocks, as if many between them had gone."""
    for number, some in enumerate(batched(rows, 3)):
        load(store, some)
        partitions = store.tasks.partitions
        for partition, layout in zip(partitions, store.tasks.layouts(partitions), strict=True):
            for index in layout.indexes:
                if isinstance(index, Ledger):
                    key = partition.index(index.name) + b"appended"
                    store.server.call(command("INCRBY", key, 16384 if number % 2 else 128))


def candidates(store, query):
    for position in count():
        offered = []

        def choose(ranked, position=position, offered=offered):
            offered += ranked
            return ranked[min(position, len(ranked) - 1)]

        plan = Planner(store, choose=choose).plan(rewrite(query))
        if position >= len(offered):
            return
        if plan.cost < TOO_DEAR_TO_TRY:
            yield plan


def unlike_in_duckdb(cause, query, rows):
    """Whether the data has one of the few values on which DuckDB must hand this query back."""
    if isinstance(cause, Untranslatable):
        return "\\ud800" in repr(rows)
    nodes = list(query.walk())
    capitals = any(isinstance(x, ir.Call) and x.function is UPPER for x in nodes)
    far_date = any(isinstance(x, ir.Local) and "eta" in ir.names_read([x]) for x in nodes)
    return "inexact" in str(cause) and (far_date or (capitals and "ß" in repr(rows)))


def check(store, query, rows):
    """Returns the kinds of step that were tried."""
    ordered = any(isinstance(node, ir.Sort) for node in query.walk())

    def comparable(result):
        values = [tuple(row[name] for name in query.output) for row in result]
        return values if ordered else Counter(values)

    expected, tried = comparable(evaluate(query, {"task": rows})), set()
    for plan in candidates(store, query):
        try:
            assert comparable(run_plainly(plan)) == expected, engine.Trace(plan, 0, 0).plan
        except Overrun as overrun:
            # Nothing else writes, so no other assumption can fail.
            gave_up = overrun.assumption is Assumption.PAGE_FILLS_EARLY
            assert gave_up or unlike_in_duckdb(overrun.__cause__, query, rows)
        else:
            tried |= {type(step).__name__ for step in plan.walk()}
            tried |= {remark.partition(":")[0] for step in plan.walk() for remark in step.remarks}
    assert comparable(engine.execute(store, query)) == expected
    assert comparable(engine.stream(store, query)) == expected
    return tried
