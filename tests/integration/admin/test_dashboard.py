import re
from datetime import UTC, datetime, timedelta

import pytest
from django.test import override_settings
from django.utils import timezone, translation

from resultql.compiler import engine
from tests.integration.admin.pages import TASKS, html, links, listed, text
from tests.rows import NOON, load, task

DASHBOARD = f"{TASKS}dashboard/"


def bars(page, chart=0):
    return links(re.findall(r'<svg class="rql-bars".*?</svg>', html(page), re.DOTALL)[chart])


def table(page, id):
    return re.search(rf'id="{id}".*?<tbody>(.*?)</tbody>', html(page), re.DOTALL)[1]


def counted(admin, url):
    return admin.get(url).context_data["cl"].result_count


def spread(step, count=12, start=NOON):
    return [
        task(
            f"t{n}",
            date_done=start + step * n,
            status="SUCCESS" if n % 3 else "FAILURE",
            queue="ab"[n % 2],
        )
        for n in range(count)
    ]


@pytest.mark.parametrize(
    ("step", "period"),
    [
        *((timedelta(seconds=20), "minute"), (timedelta(minutes=25), "hour")),
        *((timedelta(hours=15), "day"), (timedelta(days=20), "week")),
        *((timedelta(days=100), "month"), (timedelta(days=500), "year")),
    ],
)
@pytest.mark.parametrize("use_tz", [True, False])
def test_each_bar_links_to_its_rows(admin, orm, step, period, use_tz):
    load(orm, spread(step))
    with override_settings(USE_TZ=use_tz, TIME_ZONE="America/New_York"):
        page = admin.get(DASHBOARD)
        assert f"per {period}" in text(page)
        shown = [(int(label.split()[-2]), counted(admin, url)) for label, url in bars(page)]
    assert all(drawn == found for drawn, found in shown)
    assert sum(drawn for drawn, _ in shown) == 12
    assert sum(int(label.split()[-2]) for label, _ in bars(page, 1)) == 4


def test_links_stay_inside_the_filter(admin, orm):
    load(orm, spread(timedelta(minutes=5), 60))
    dates = {"date_done__gte": "2026-03-02 12:32:00Z", "date_done__lt": "2026-03-02 16:32:00Z"}
    page = admin.get(DASHBOARD, {"queue": "a", "q": "-id:t20", **dates})
    assert sum(counted(admin, url) for _, url in bars(page)) == 23
    assert "23 Results" in text(page)


def test_the_repeated_hour_has_two_bars(admin, orm):
    start = datetime(2026, 11, 1, 4, 30, tzinfo=UTC)
    load(orm, [task(f"t{n}", date_done=start + timedelta(hours=n)) for n in range(4)])
    with timezone.override("America/New_York"):
        found = [(label[7:12], listed(admin.get(url))) for label, url in bars(admin.get(DASHBOARD))]
    assert found == [("00:00", ["t0"]), ("01:00", ["t1"]), ("01:00", ["t2"]), ("02:00", ["t3"])]


def test_percentiles_and_exceptions(admin, orm):
    rows = [
        task(f"t{n}", task_name="mail", date_started=NOON - timedelta(seconds=n / 2))
        for n in range(101)
    ]
    raised = enumerate(["KeyError", "OSError", "OSError"])
    load(orm, [*rows, *(task(f"f{n}", status="FAILURE", exception=name) for n, name in raised)])
    with engine.recording() as traces:
        page = admin.get(DASHBOARD)
    assert len(traces) == 4 + 6  # and the choices of the filters
    assert [(label, counted(admin, url)) for label, url in links(table(page, "rql-tasks"))] == [
        *(("mail", 101), ("101", 101), ("25 s", 51), ("47.5 s", 6), ("49.5 s", 2)),
        *(("-", 3), ("3", 3), ("3", 3)),
    ]
    exceptions = links(table(page, "rql-exceptions"))
    assert [(label, counted(admin, url)) for label, url in exceptions] == [
        *(("OSError", 2), ("2", 2), ("KeyError", 1), ("1", 1))
    ]


def test_nothing_to_show(admin):
    assert "No results match" in text(admin.get(DASHBOARD))
    assert "(column " in text(admin.get(DASHBOARD, {"q": "age<soon"}))


@override_settings(USE_TZ=False, TIME_ZONE="America/New_York")
def test_without_time_zones_the_repeated_hour_loses_no_row(admin, orm):
    load(orm, spread(timedelta(hours=1), 4, datetime(2026, 11, 1, 4, 30, tzinfo=UTC)))
    assert "4 Results" in text(admin.get(DASHBOARD))


def test_the_last_hour_is_an_hour_across_a_clock_change(admin, monkeypatch):
    monkeypatch.setattr(timezone, "now", lambda: datetime(2026, 11, 1, 7, 30, tzinfo=UTC))
    with timezone.override("America/New_York"):
        url = dict(links(html(admin.get(DASHBOARD))))["Last hour"]
    assert url.endswith("01%3A30%3A00-05%3A00")


@pytest.mark.parametrize(("language", "total"), [("en", "1,200"), ("de", "1.200")])
def test_counts_are_in_the_users_language(admin, orm, language, total):
    load(orm, spread(timedelta(minutes=1), 1200))
    with override_settings(USE_THOUSAND_SEPARATOR=True), translation.override(language):
        page = admin.get(DASHBOARD)
        assert f"{total} Results" in text(page)
        assert sum(counted(admin, url) for _, url in bars(page, 1)) == 400
    assert not re.search(r'="\d+,\d+%"', html(page))
