"""Every driver, and every candidate plan, returns what the reference evaluator returns."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from resultql.storage.config import Config
from resultql.storage.store import Store
from tests.property import strategies
from tests.property.checking import check, load_scattered, take_small_steps

INDEXED = {
    "Walk",
    "WalkByTag",
    "Intersect",
    "LookUp",
    "FetchChosen",
    "CatchUp",
    "Extremes",
    "RangeCounts",
    "TagCounts",
    "CellScan",
    "CellCounts",
    "ColumnScan",
    "SqlStep",
}


@pytest.mark.parametrize(
    ("driver", "partitions", "steps"),
    [("raw", 2, {"ScanKeys"}), ("indexed", 1, INDEXED), ("indexed", 3, INDEXED)],
)
def test_every_candidate_plan_is_right(options, client, monkeypatch, driver, partitions, steps):
    take_small_steps(monkeypatch)
    settings = {**options, "DRIVER": driver, "PARTITIONS": partitions, "TAGS": ["tenant"]}
    store, tried = Store(Config.parse(settings)), set()

    @given(strategies.tables, st.data())
    def holds(rows, data):
        client.flushall()
        load_scattered(store, rows)
        queries = strategies.Queries(store.tasks.schema, rows).queries()
        for _ in range(8):
            tried.update(check(store, data.draw(queries), rows))

    holds()
    assert steps <= tried
