from datetime import timedelta

import pytest
from django.utils import timezone

from resultql.compiler import engine
from resultql.django_integration.admin.formats import span
from resultql.django_integration.models import GroupResult
from tests.integration.admin.pages import GROUPS, TASKS, cells, filters, hidden, html, listed, text
from tests.rows import NOON, load, task


def took(id, seconds, **values):
    return task(id, date_started=NOON - timedelta(seconds=seconds), **values)


def test_columns(admin, orm):
    load(orm, [took("a", 2.5, queue="high"), took("b", 9, status="PROGRESS")])
    page = admin.get(TASKS)
    assert listed(page) == ["b", "a"]
    assert listed(page, "queue") == ["-", "high"]
    assert listed(page, "duration") == ["-", "2.5 s"]
    assert listed(page, "status") == ["PROGRESS", "SUCCESS"]
    assert "rql-success" in cells(page, "status")[1]
    assert ["Not finished" in cell for cell in cells(page, "date_done")] == [True, False]


def test_dates_are_in_the_active_zone(admin, orm):
    load(orm, [task("a")])
    with timezone.override("Asia/Kolkata"):
        assert listed(admin.get(TASKS), "date_done") == ["2026-03-02 17:30:00"]


@pytest.mark.parametrize(
    ("seconds", "shown"),
    [
        *((0, "0 ms"), (0.01234, "12.3 ms"), (0.9996, "1 s"), (59.96, "1 min 0 s")),
        *((306, "5 min 6 s"), (3599.7, "1 h 0 min"), (90_000, "25 h 0 min"), (-2, "-2 s")),
    ],
)
def test_durations(seconds, shown):
    assert span(timedelta(seconds=seconds)) == shown


@pytest.mark.parametrize(
    ("order", "expected"), [("5", "dcab"), ("-5", "cabd"), ("4", "dbca"), ("1", "abcd")]
)
def test_ties_go_by_date_then_id(admin, orm, order, expected):
    load(orm, [task("a", 2), task("b", 1), task("c", 2), task("d", status="FAILURE")])
    assert listed(admin.get(TASKS, {"o": order})) == list(expected)


def test_rows_without_a_duration_sort_last(admin, orm):
    load(orm, [took("quick", 1), task("unknown"), took("slow", 9)])
    assert listed(admin.get(TASKS, {"o": "8"})) == ["quick", "slow", "unknown"]
    assert listed(admin.get(TASKS, {"o": "-8"})) == ["slow", "quick", "unknown"]


def test_payloads_are_not_read(admin, orm, client):
    large = "x" * 500_000
    load(orm, [task("a", result=large, traceback=large, meta=large, task_args=large)])
    before = client.info("stats")["total_net_output_bytes"]
    assert listed(admin.get(TASKS)) == ["a"]
    assert client.info("stats")["total_net_output_bytes"] - before < len(large)


@pytest.mark.parametrize("query", ["", "_facets=1", "_facets=1&status=FAILURE&slow=1", "q=w1"])
def test_no_query_runs_twice(admin, orm, monkeypatch, query):
    load(orm, [took(f"w{n}", n, status="FAILURE" if n % 2 else "SUCCESS") for n in range(120)])
    asked, execute = [], engine.execute
    monkeypatch.setattr(engine, "execute", lambda *args: asked.append(args[1]) or execute(*args))
    html(admin.get(f"{TASKS}?{query}"))
    assert 5 < len(asked) < 22
    assert len({repr(each) for each in asked}) == len(asked)


def test_slow_tasks(admin, orm):
    load(orm, [took("a", 0.5), took("b", 11), took("c", 700), took("d", 900, status="STARTED")])
    choices = filters(admin.get(TASKS, {"_facets": 1}))["Duration"]
    found = {label: listed(admin.get(TASKS + url)) for label, url in choices.items()}
    assert found == {
        "All": ["d", "c", "b", "a"],
        "Over 1 s (2)": ["c", "b"],
        "Over 10 s (2)": ["c", "b"],
        "Over 1 min (1)": ["c"],
        "Over 10 min (1)": ["c"],
    }


def test_stuck_tasks(admin, orm):
    now = timezone.now()
    rows = [
        task("finished"),
        task("silent", status="STARTED"),
        task("reporting", status="PROGRESS", date_done=now),
        task("forgotten", status="PENDING"),
        task("late", status="RETRY", eta=NOON),
        task("scheduled", status="PENDING", eta=now + timedelta(days=1)),
    ]
    load(orm, rows)
    choices = filters(admin.get(TASKS, {"_facets": 1}))["Stuck Tasks"]
    assert listed(admin.get(TASKS + choices["Running, silent for 10 min (1)"])) == ["silent"]
    waiting = admin.get(TASKS + choices["Waiting, 10 min overdue (-)"])
    assert listed(waiting) == ["late", "forgotten"]


def test_thousands_of_workers(admin, orm):
    load(orm, [task(f"t{n}", worker=f"celery@{n:04}") for n in range(2000)])
    page = admin.get(TASKS, {"worker": "celery@1999"})
    assert len(filters(page)["Worker"]) == 61
    assert "celery@1999" in filters(page)["Worker"]
    assert "and 1,940 more" in text(page)

    narrowed = admin.get(TASKS, {"worker__icontains": " Y@123 "})
    assert list(filters(narrowed)["Worker"]) == ["All", *(f"celery@123{n}" for n in range(10))]
    assert len(listed(narrowed)) == 10
    assert (
        hidden(admin.get(TASKS, {"queue__isnull": "True", "p": 2}))["queue__isnull"] == ["True"] * 2
    )


def test_an_empty_box_keeps_rows_without_a_value(admin, orm):
    load(orm, [task("a")])
    assert listed(admin.get(TASKS, {"worker__icontains": " "})) == ["a"]


def test_search_takes_a_query_or_plain_text(admin, orm):
    load(orm, [took("a", 9, status="FAILURE"), took("b", 9, task_args="['http://x/y']"), task("c")])
    assert listed(admin.get(TASKS, {"q": "state:failure duration>5s"})) == ["a"]
    assert listed(admin.get(TASKS, {"q": "http://x/y"})) == ["b"]


@pytest.mark.parametrize("query", ["status:FAILURE (", "age<soon", "status:<b>x</b> )", "x" * 9999])
def test_a_bad_search_is_explained_once(admin, orm, query):
    load(orm, [task("a")])
    page = admin.get(TASKS, {"q": query, "_facets": 1, "status": "SUCCESS"})
    assert text(page).count("(column ") == 1
    assert "<b>" not in html(page)
    assert listed(page) == []


@pytest.mark.parametrize("view", ["", "dashboard/"])
@pytest.mark.parametrize(
    "query",
    [
        *("slow=x", "stuck=x", "nothing=1", "p=99&o=x.77", "q=%00", "worker=%00", "id__gt=1"),
        *("date_done__year=9999", "date_done__year=1", "date_done__month=13", "date_done__gte=x"),
        *("task_name__regex=a{99999999999999}", f"task_name__regex={'(' * 999}"),
        *("date_done__year=99999999999999999999", "task_name__regex=(", "duration__gte=x"),
        *("retries=99999999999999999999", "date_done__lt=0001-01-01T00:00%2B05:00"),
        *("retries__range=1", "task_name__range=a,b"),
    ],
)
def test_a_mistyped_url_is_no_server_error(admin, orm, view, query):
    load(orm, [task("a", task_name="n")])
    assert admin.get(f"{TASKS}{view}?{query}", follow=True).status_code in (200, 400)


def test_explain_this_page(admin, orm):
    load(orm, [task("a"), task("b", status="FAILURE")])
    assert "This page ran" not in text(admin.get(TASKS))
    with engine.recording() as traces:
        admin.get(TASKS, {"status": "FAILURE"})
    page = admin.get(TASKS, {"status": "FAILURE", "_explain": 1})
    assert listed(page) == ["b"]
    assert f"This page ran {len(traces)} queries" in text(page)
    assert all(trace.plan.split()[0] in text(page) for trace in traces)
    assert "_explain" not in str(filters(page))


def test_groups(admin):
    for id in ("g1", "g2"):
        GroupResult.objects.create(pk=id, content_type="application/json", result='["t"]')
    assert listed(admin.get(GROUPS), "group_id") == ["g2", "g1"]
    assert listed(admin.get(GROUPS, {"q": "G1"}), "group_id") == ["g1"]
    assert f"{TASKS}?group_id=g1" in html(admin.get(f"{GROUPS}g1/change/"))


@pytest.mark.parametrize("view", ["", "dashboard/", "a/change/", "a/delete/"])
def test_pages_need_a_permission(sign_in, orm, view):
    load(orm, [task("a")])
    assert sign_in("view_groupresult").get(TASKS + view).status_code == 403
