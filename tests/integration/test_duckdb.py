"""DuckDB and the column cache as guests in somebody else's process."""

import os
import time
from collections import Counter
from pathlib import Path

import pytest
from django.db import DataError
from django.db.models import Count, Max, Sum
from django.test import override_settings

from resultql.compiler import engine
from resultql.compiler.backends.columns import loading
from resultql.compiler.backends.sql.database import session
from resultql.compiler.semantics import regexes
from resultql.django_integration.models import TaskResult
from resultql.storage.block_cache import cache
from resultql.storage.ledger import BLOCK_ROWS
from tests.projects import run
from tests.rows import load, task

# Defines `right()`, which runs a query in DuckDB and checks its answer.
QUERY = """
        from django.db.models import Sum
        from resultql.compiler import engine

        def right(digit=7):
            rows = TaskResult.objects.filter(result__contains=str(digit))
            with engine.recording() as traces:
                total = rows.aggregate(total=Sum("retries"))["total"]
            expected = sum(n for n in range(3000) if str(digit) in str(n))
            return total == expected and traces[0].root.place == "DuckDB"
"""


@pytest.fixture
def loaded(store, options):
    load(store, [task(f"t{n}", n, result=str(n), retries=n) for n in range(3000)])
    return options


def test_it_is_bounded_and_downloads_nothing():
    with session() as connection:
        found = dict(connection.execute("SELECT name, value FROM duckdb_settings()").fetchall())
    assert int(found["threads"]) <= 2
    assert found["memory_limit"] == "256.0 MiB"
    assert found["autoinstall_known_extensions"] == found["autoload_known_extensions"] == "false"
    spilled = Path(found["temp_directory"])
    assert not spilled.is_relative_to(os.getcwd())
    assert spilled.stat().st_mode & 0o077 == 0


def test_it_leaves_no_file_even_when_it_spills(loaded, tmp_path):
    (work := tmp_path / "work").mkdir()
    (temporary := tmp_path / "temporary").mkdir()
    script = """
        import os
        from resultql.compiler.backends.sql.database import session
        with session() as connection:
            connection.execute("CREATE TEMP TABLE t AS SELECT random() FROM range(40000000)")
            print(bool(connection.execute("FROM duckdb_temporary_files()").fetchall()))
            print(os.listdir())
        print(right())
    """
    first = f"import os; os.environ['TMPDIR'] = {str(temporary)!r}"
    assert run(loaded, QUERY + script, first=first, cwd=work) == ["True", "[]", "True"]
    assert [*work.iterdir(), *temporary.iterdir()] == []


def test_a_forked_child_and_its_parent_both_go_on(loaded):
    script = """
        import os
        print(right(), flush=True)
        for digit in (1, 2):
            if (child := os.fork()) == 0:
                sys.exit(0 if right(digit) else 1)
            print(os.waitpid(child, 0)[1], right(3), flush=True)
    """
    assert run(loaded, QUERY + script) == ["True", "0 True", "0 True"]


@pytest.mark.parametrize("first", ["", "from gevent import monkey; monkey.patch_all()"])
def test_threads_and_greenlets_get_their_own_answers(loaded, first):
    script = """
        from concurrent.futures import ThreadPoolExecutor

        def write_and_read(n):
            TaskResult.objects.filter(pk=f"t{n}").update(worker=f"w{n}")
            return right(n % 10)

        with ThreadPoolExecutor(8) as pool:
            print(set(pool.map(write_and_read, range(100))))
    """
    assert run(loaded, QUERY + script, first=first) == ["{True}"]


def test_a_store_larger_than_the_cache_is_streamed(orm, options):
    rows = [
        task(f"t{n}", n, worker=f"w{n // 1000}", task_args=f"[{n * 7919 % 10007}]")
        for n in range(3 * BLOCK_ROWS)
    ]
    load(orm, rows)
    cache.clear()
    found = [row for row in rows if "77" in row["task_args"]]
    matching = TaskResult.objects.filter(task_args__contains="77")
    with (
        override_settings(DJANGO_CELERY_RESULTS_REDIS={**options, "COLUMN_CACHE_BYTES": 1_500_000}),
        engine.recording() as traces,
    ):
        for _ in range(2):
            counts = matching.values_list("worker").annotate(Count("pk"))
            assert dict(counts) == Counter(row["worker"] for row in found)
            last = matching.order_by("-worker", "task_args", "pk").values_list("pk", flat=True)
            expected = sorted(found, key=lambda row: (row["task_args"], row["task_id"]))
            expected.sort(key=lambda row: row["worker"], reverse=True)
            assert list(last[:5]) == [row["task_id"] for row in expected[:5]]
            assert matching.aggregate(x=Max("date_created"))["x"] == found[-1]["date_created"]
            assert 0 < cache.nbytes <= 1_500_000
    assert all(trace.summary.startswith("Scan columns") for trace in traces)


def test_a_search_is_remembered_only_for_blocks_that_have_not_changed(orm, monkeypatch):
    load(orm, [task(f"t{n}", n, result=str(n), worker=f"w{n % 2}") for n in range(20_000)])
    searched, search = [], loading.Loader._search

    def counting(self, pieces):
        searched.append(sum(piece.size for piece in pieces))
        return search(self, pieces)

    monkeypatch.setattr(loading, "LONG_SEARCH", 100)
    monkeypatch.setattr(loading.Loader, "_search", counting)
    found, expected = TaskResult.objects.filter(result__contains="7777"), {"t7777", "t17777"}
    assert found.filter(worker="w1").count() == 2
    assert set(found.values_list("pk", flat=True)) == expected
    assert found.count() == 2
    assert searched == [10_000, 10_000]
    TaskResult.objects.filter(pk="t17777").update(result="gone")
    TaskResult.objects.filter(pk="t19000").update(result="77777")
    assert set(found.values_list("pk", flat=True)) == {"t7777", "t19000"}
    assert searched[2:] == [20_000 - BLOCK_ROWS]


def test_more_values_of_a_tag_than_fit_a_byte_arrive_in_a_later_chunk(orm, options):
    workers = [f"w{n % 600 if n < BLOCK_ROWS else n % 3}" for n in range(2 * BLOCK_ROWS)]
    load(orm, [task(f"t{n}", n, worker=name, retries=1) for n, name in enumerate(workers)])
    with (
        override_settings(DJANGO_CELERY_RESULTS_REDIS={**options, "COLUMN_CACHE_BYTES": 100_000}),
        engine.recording() as traces,
    ):
        totals = TaskResult.objects.values_list("worker").annotate(Sum("retries"))
        assert dict(totals) == Counter(workers)
    assert traces[0].root.place == "DuckDB"


@pytest.mark.parametrize("field", ["task_name", "result"])
def test_a_regular_expression_that_never_ends_is_tried_once(orm, monkeypatch, field):
    monkeypatch.setattr(regexes, "ALLOWANCE", 0.5)
    load(orm, [task("a", **{field: "a" * 60 + "!"})])
    started = time.thread_time()
    with pytest.raises(DataError, match=r"took over 0\.5 seconds"):
        TaskResult.objects.filter(**{f"{field}__regex": r"^(a|aa)+\1$"}).count()
    assert time.thread_time() - started < 2 * regexes.ALLOWANCE
