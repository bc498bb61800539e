"""What a real prefork worker stores."""

from datetime import timedelta

import pytest
from celery import group

from tests.workers import eventually


def row(worker, result):
    return worker.store.tasks.get(result.id)


def test_a_success_is_described_by_default_without_its_arguments(worker):
    result = worker.task("add").delay(2, 3)
    assert result.get(timeout=30) == 5
    stored = row(worker, result)
    assert (stored["status"], stored["result"]) == ("SUCCESS", "5")
    assert (stored["task_name"], stored["worker"]) == ("tests.tasks.add", "tests@worker")
    assert (stored["queue"], stored["retries"], stored["root_id"]) == ("plain", 0, result.id)
    assert stored["task_args"] is stored["task_kwargs"] is None
    assert (result.name, result.queue, result.retries) == ("tests.tasks.add", "plain", 0)
    assert result.date_done == stored["date_done"]


def test_a_failure_has_its_traceback_and_exception(worker):
    result = worker.task("fail").delay("card declined")
    with pytest.raises(ValueError, match="card declined"):
        result.get(timeout=30)
    assert "ValueError: card declined" in result.traceback
    assert row(worker, result)["exception"] == "ValueError"


def test_duration_is_right_without_track_started(worker):
    result = worker.task("nap").apply_async((0.2,), countdown=0.3)
    created = row(worker, result)["date_created"]
    result.get(timeout=30)
    stored = row(worker, result)
    assert stored["date_created"] == created
    assert stored["date_started"] >= stored["eta"] > created
    assert stored["date_done"] - stored["date_started"] >= timedelta(seconds=0.2)


def test_a_saved_group_is_restored(worker):
    result = group(worker.task("add").s(n, n) for n in range(3)).delay()
    result.save()
    restored = worker.app.GroupResult.restore(result.id)
    assert restored.get(timeout=30) == [0, 2, 4]
    assert {row(worker, member)["group_id"] for member in result} == {result.id}
    result.delete()
    result.delete()
    assert eventually(lambda: worker.app.GroupResult.restore(result.id) is None)
