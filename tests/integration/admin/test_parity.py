"""The same rows and the same URL give the same page as in django-celery-results' admin."""

import re
from datetime import timedelta
from random import Random

import pytest
from django.utils import timezone
from django_celery_results.models import TaskResult as SqlResult

from tests.integration.admin.pages import TASKS, filters, html, links, listed, words
from tests.rows import NOON, load, task

UPSTREAM = "/admin/django_celery_results/taskresult/"
SQL_FIELDS = {field.name for field in SqlResult._meta.fields}
QUERIES = [
    *("", "p=2", "all=", "status=FAILURE", "status=PROGRESS&status=RETRY", "status__exact=SUCCESS"),
    *("worker=w%261", "worker__isnull=True", "task_name=mail.send&worker=w2&status=SUCCESS"),
    *("periodic_task_name=nightly", "task_name__in=mail.send,bill.charge", "status=NONE"),
    *("q=MAIL", "q=mail+fail", "q=%22'user+7'%22", "q=t01&worker=w2", "q=%25", "q=http://x/1"),
    *("date_done__year=2026", "date_done__year=2026&date_done__month=3"),
    "date_done__year=2026&date_done__month=3&date_done__day=8",
    "date_done__gte=2026-03-01+00:00:00%2B00:00&date_done__lt=2026-03-09+00:00:00%2B00:00",
    *("o=1", "o=-1", "o=4", "o=5", "o=-5.3", "o=3&p=2", "o=-6&worker__isnull=False"),
]


@pytest.fixture
def twins(orm, sql):
    """Ids, dates and SQL keys rise together, since each admin breaks ties by its own key."""
    pick = Random(1).choice
    rows = [
        task(
            f"t{n:03}",
            date_done=NOON + timedelta(hours=17 * (n - 110)),
            status=pick(["SUCCESS", "SUCCESS", "FAILURE", "RETRY", "PROGRESS"]),
            task_name=pick(["mail.send", "bill.charge", "bill.refund"]),
            periodic_task_name=pick([None, None, "nightly"]),
            worker=pick([None, "w&1", "w2", "wörker <3>"]),
            task_args=pick([None, "('user 7',)", "('100%',)", "('http://x/1',)"]),
        )
        for n in range(150)
    ]
    load(orm, rows)
    made = SqlResult.objects.bulk_create(
        SqlResult(**{name: row[name] for name in row.keys() & SQL_FIELDS}) for row in rows
    )
    for twin, row in zip(made, rows, strict=True):
        twin.date_done = row["date_done"]
    SqlResult.objects.bulk_update(made, ["date_done"])
    yield
    SqlResult.objects.all().delete()


def seen(page):
    def part(pattern):
        return "".join(re.findall(pattern, html(page), re.DOTALL))

    columns = ("task_id", "periodic_task_name", "task_name", "status", "worker")
    return {
        **{name: listed(page, name) for name in columns},
        "counts": words(part(r'<span class="small quiet">.*?</span>')),
        "pages": words(part(r'class="paginator"[^>]*>(.*?)</(?:p|nav)>')),
        "hierarchy": links(part(r'<nav class="toplinks".*?</nav>')),
    }


@pytest.mark.parametrize(("zone", "facets"), [("UTC", ""), ("America/New_York", "&_facets=True")])
def test_pages_agree(admin, twins, zone, facets):
    for query in QUERIES:
        with timezone.override(zone):
            ours, theirs = (admin.get(f"{url}?{query}{facets}") for url in (TASKS, UPSTREAM))
        assert seen(ours) == seen(theirs), query
        assert len(filters(theirs)) == 5
        assert filters(theirs).items() <= filters(ours).items(), query
    assert all(seen(admin.get(UPSTREAM, {"worker__isnull": "False"})).values())
