"""What the tests do to a store, and what must hold of it afterwards."""

import threading
import time
from collections import Counter
from contextlib import contextmanager
from io import StringIO
from itertools import count

from django.core.management import call_command
from django.db.models import Count
from django.test import override_settings

from resultql.django_integration.conf import get_store
from resultql.django_integration.models import TaskResult
from resultql.storage.audit import audit
from resultql.storage.record import to_text
from tests.rows import change, task
from tests.workers import eventually

STATES = ("SUCCESS", "FAILURE", "SUCCESS", "STARTED")


@contextmanager
def using(options, **changed):
    """Points the models at a store, which it yields."""
    with override_settings(DJANGO_CELERY_RESULTS_REDIS={**options, **changed}):
        yield get_store()


def varied(number, stem="t"):
    tags = {"status": STATES[number % 4], "task_name": f"job.{number % 5}", "queue": "mail"}
    return task(f"{stem}{number}", number, task_args=f'"({number},)"', **tags)


def many(size, stem="t"):
    return [varied(number, stem) for number in range(size)]


def rebuild_index(*arguments):
    call_command("celery_results_redis_rebuild_index", *arguments, stdout=(said := StringIO()))
    return said.getvalue()


def stored_ids():
    return set(TaskResult.objects.values_list("task_id", flat=True))


def answers():
    """One of each kind of question that an index answers."""
    results = TaskResult.objects
    return {
        "count": results.count(),
        "newest": [*results.order_by("-date_done", "-pk").values_list("pk", flat=True)],
        "failures": results.filter(status="FAILURE").count(),
        "facets": dict(results.order_by().values_list("task_name").annotate(Count("pk"))),
        "choices": set(results.order_by().values_list("status", flat=True).distinct()),
        "found": {*results.filter(task_args__icontains="1,").values_list("pk", flat=True)},
    }


def answers_from(rows):
    newest = sorted(rows, key=lambda row: (row["date_done"], row["task_id"]), reverse=True)
    return {
        "count": len(rows),
        "newest": [row["task_id"] for row in newest],
        "failures": sum(row["status"] == "FAILURE" for row in rows),
        "facets": dict(Counter(row["task_name"] for row in rows)),
        "choices": {row["status"] for row in rows},
        "found": {row["task_id"] for row in rows if "1," in (row["task_args"] or "")},
    }


def assert_sound(acknowledged=()):
    """Indexes, records and a fresh rebuild all agree, and no acknowledged write is lost."""
    table = get_store().tasks
    names = (
        x for each in table.partitions for some in table.scan(each, each.records) for x in some
    )
    records = table.get_many([*map(to_text, names)])
    assert set(acknowledged) <= records.keys()
    assert len(TaskResult.objects.all()) == TaskResult.objects.count() == len(records)
    assert answers() == answers_from(records.values())
    assert list(audit(table)) == []
    rebuild_index()
    assert answers() == answers_from(records.values())


class Repeating(threading.Thread):
    """Calls `step(0)`, `step(1)` and so on for the length of a `with` block. None may raise."""

    def __init__(self, step, pause=0.001):
        super().__init__(daemon=True)
        self._step, self._pause, self._over = step, pause, False
        self.results, self._error = [], None

    def run(self):
        try:
            for number in count():
                if self._over:
                    return
                self.results.append(self._step(number))
                time.sleep(self._pause)
        except BaseException as error:
            self._error = error

    def advance(self, steps=20):
        goal = len(self.results) + steps
        eventually(lambda: len(self.results) >= goal or self._error, seconds=60)
        if self._error:
            raise self._error

    def __enter__(self):
        self.start()
        self.advance(1)
        return self

    def __exit__(self, *exception):
        self._over = True
        self.join(60)
        if self._error:
            raise self._error


def writer(store, stem="w"):
    """Starts and finishes one task after another. Its results are the ids that it stored."""

    def write(number):
        row = varied(number, stem)
        store.tasks.write(change({**row, "status": "STARTED"}))
        store.tasks.write(change(row))
        return row["task_id"]

    return Repeating(write)
