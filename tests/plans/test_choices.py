"""The planner follows the data, and EXPLAIN tells what it did."""

import json

import pytest
from django.db.models import Max
from django.test import override_settings

from resultql.compiler import engine
from resultql.django_integration.models import TaskResult
from tests.rows import load, task


def source(queryset):
    with engine.recording() as traces:
        list(queryset)
    return traces[0].summary


@pytest.mark.parametrize(
    ("failing", "on_worker", "walked"),
    [(100, 2, "Walk status:'FAILURE'"), (2, 100, "Walk worker:'w0'")],
)
def test_the_same_query_walks_whichever_set_is_rarer(orm, failing, on_worker, walked):
    load(
        orm,
        [
            task(
                f"t{n}", n, status="RETRY" if n % failing else "FAILURE", worker=f"w{n % on_worker}"
            )
            for n in range(4000)
        ],
    )
    assert source(TaskResult.objects.filter(status="FAILURE", worker="w0")[:10]).startswith(walked)


def test_a_walk_that_finds_too_little_gives_way_to_the_columns(orm):
    """Each tag is on half of the rows, so they look easy to find together. One row has both."""
    rows = [task(f"t{n}", n, worker=f"w{n % 2}", queue=f"q{n % 2}") for n in range(1, 8000)]
    load(orm, [task("both", 0, worker="w0", queue="q1"), *rows])
    page = TaskResult.objects.filter(worker="w0", queue="q1").values_list("pk", flat=True)[:5]
    assert "Walk" in page.explain()
    assert source(page).startswith("Scan cells")
    assert list(page) == ["both"]


def test_analyze_counts_rows_and_round_trips_and_stops_at_a_full_page(orm):
    load(orm, [task(f"t{n}", n, result=str(n % 2)) for n in range(3000)])
    page = TaskResult.objects.filter(result__contains="1")[:10]
    step, actual = json.loads(page.explain(analyze=True, format="json"))["plan"], {}
    while step:
        actual[step["step"].split()[0]] = step["actual"] | {"in": step["in"]}
        step = next(iter(step["inputs"]), None)
    assert (actual["Limit"]["rows"], actual["Filter"]["in"]) == (10, "memory")
    assert (actual["Fetch"]["rows"], actual["Fetch"]["in"]) == (19, "Redis")
    assert actual["Walk"]["rows"] == 101  # one batch, for a test that is guessed to pass a tenth
    assert actual["Walk"]["trips"] == 1 < actual["Fetch"]["trips"]


def test_verbose_shows_the_sql_and_no_value_is_in_it(orm):
    load(orm, [task(f"t{n}", n, result=f"secret {n}", worker=f"w{n % 3}") for n in range(3000)])
    rows = TaskResult.objects.filter(result__contains="secret 1'--", worker="w1")
    query = rows.values("status").annotate(Max("date_created"))
    plan = json.loads(query.explain(verbose=True, format="json"))["plan"]
    assert plan["in"] == "DuckDB"
    assert "contains(_r, " in plan["sql"]
    assert "secret" not in plan["sql"]
    assert "SELECT" not in query.explain()


def test_columns_are_loaded_once_enough_queries_have_wanted_them(orm):
    load(orm, [task(f"t{n}", n, worker=f"w{n % 200}", queue=f"q{n % 7}") for n in range(40_000)])
    counted = TaskResult.objects.filter(worker="w1", queue__in=["q1", "q2"])
    expected = sum(n % 7 in (1, 2) for n in range(1, 40_000, 200))
    with engine.recording() as traces:
        assert {counted.count() for _ in range(20)} == {expected}
    assert traces[0].summary.startswith("Walk")
    assert traces[-1].summary.startswith("Cells give")


def test_a_slow_query_is_logged_with_its_plan(orm, options, caplog):
    load(orm, [task("a")])
    with override_settings(DJANGO_CELERY_RESULTS_REDIS={**options, "SLOW_QUERY": "0.000001"}):
        TaskResult.objects.count()
    (record,) = caplog.records
    assert record.name == "resultql.slow_query"
    assert "Counters give count(*)" in record.getMessage()
