"""Every combination of some everyday parts, which random trees seldom put together."""

from datetime import UTC, timedelta
from itertools import combinations, product

import pytest

from resultql.compiler import ir
from resultql.compiler.ir import Fold, Measure
from resultql.compiler.semantics.calendar import Unit
from resultql.storage.config import Config
from resultql.storage.schema import TASKS
from resultql.storage.store import Store
from tests.property.checking import check, load_scattered, take_small_steps
from tests.rows import NOON, task

SCAN = ir.Scan(TASKS)
STATUS, WORKER, DONE, ID = map(SCAN.column, ("status", "worker", "date_done", "task_id"))
ROWS = [
    task(
        f"t{n}",
        40_000 * (n // 2),
        status=("SUCCESS", "FAILURE", "SUCCESS", "RETRY", "SUCCESS")[n % 5],
        worker=("a", "b", None)[n % 3],
        task_args=f"[{n}]" if n % 4 else None,
    )
    for n in range(22)
]


def among(column, *values):
    return ir.In(column, frozenset(values))


PARTS = [
    among(STATUS, "FAILURE"),
    among(STATUS, "SUCCESS"),
    ir.Not(among(STATUS, "RETRY")),
    among(WORKER, "a"),
    among(WORKER, "b", "nobody"),
    ir.IsNull(WORKER),
    ir.Compare(ir.Op.GE, DONE, ir.Literal(NOON + timedelta(days=2))),
    among(ID, "t1", "t2", "t6", "t21", "absent"),
    ir.Match(ir.Pattern.CONTAINS, SCAN.column("task_args"), ir.Literal("1")),
]
PAIRS = [join(pair) for pair in combinations(PARTS, 2) for join in (ir.And, ir.Or)]


@pytest.fixture(params=[1, 2])
def loaded(request, options, monkeypatch):
    take_small_steps(monkeypatch)
    store = Store(Config.parse({**options, "PARTITIONS": request.param}))
    load_scattered(store, ROWS)
    return store


def test_a_total_beside_another_measure(loaded):
    keys = [(), (("key", STATUS),), (("key", ir.Trunc(Unit.DAY, ir.Local(DONE, UTC))),)]
    measures = [
        *(Measure(Fold.COUNT, where=part) for part in PARTS),
        Measure(Fold.COUNT, WORKER, distinct=True),
        Measure(Fold.MAX, DONE),
    ]
    for where, key, measure in product([ir.TRUE, *PARTS], keys, measures):
        both = (("total", Measure(Fold.COUNT)), ("other", measure))
        check(loaded, ir.Aggregate(ir.Filter(SCAN, where), key, both), ROWS)


def test_a_count_and_a_page(loaded):
    newest = (ir.SortKey(DONE, True), ir.SortKey(ID, True))
    orders = [newest, (ir.SortKey(WORKER), *newest), (ir.SortKey(DONE), ir.SortKey(ID))]
    for where in (*PARTS, *PAIRS):
        rows = ir.Filter(SCAN, where)
        check(loaded, ir.Aggregate(rows, (), (("total", Measure(Fold.COUNT)),)), ROWS)
        for order in orders:
            page = ir.Limit(ir.Sort(rows, order), 2, 1)
            check(
                loaded, ir.Project(page, (("task_id", ID), ("result", SCAN.column("result")))), ROWS
            )
