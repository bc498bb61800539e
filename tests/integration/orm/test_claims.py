"""Creating the row of a task that has just been sent, as on django-celery-results."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from celery import Celery
from django.db import IntegrityError
from django.utils import timezone

from resultql.django_integration import claims
from resultql.django_integration.models import TaskResult
from tests.integration.operations.probes import assert_sound
from tests.rows import NOON, load, task

results = TaskResult.objects
MINE = {"status": "PENDING", "periodic_task_name": "mine"}

INSERTS = {
    "save": lambda id: TaskResult(task_id=id, **MINE).save(),
    "create": lambda id: results.create(task_id=id, **MINE),
    "bulk_create": lambda id: results.bulk_create([TaskResult(task_id=id, **MINE)]),
}
UPSERTS = {
    "save with a date": lambda id: TaskResult(pk=id, date_created=timezone.now(), **MINE).save(),
    "ignore_conflicts": lambda id: results.bulk_create(
        [TaskResult(task_id=id, **MINE)], ignore_conflicts=True
    ),
    "update_conflicts": lambda id: results.bulk_create(
        [TaskResult(task_id=id, **MINE)], update_conflicts=True, update_fields=list(MINE)
    ),
    "update_or_create": lambda id: results.update_or_create(task_id=id, defaults=MINE),
}


def each_of(ways):
    return pytest.mark.parametrize("write", ways.values(), ids=ways)


@pytest.fixture
def app(orm):
    app = Celery(backend="resultql", broker="memory://", fixups=[], set_as_current=False)
    app.conf.result_extended = True
    return app


@pytest.fixture
def sent(app):
    id = app.send_task("jobs.add", (1, 2)).id
    assert results.get(pk=id).status == "PENDING"
    return id


@each_of(INSERTS | UPSERTS)
def test_the_values_join_those_of_the_queued_row(orm, client, sent, write):
    deadline = client.pexpiretime(orm.tasks.record_key(sent))
    write(sent)
    shown = ("status", "task_name", "periodic_task_name", "content_type")
    assert results.values_list(*shown).get() == ("PENDING", "jobs.add", "mine", "application/json")
    assert client.pexpiretime(orm.tasks.record_key(sent)) == deadline > 0
    assert_sound()


@each_of(INSERTS | UPSERTS)
@pytest.mark.parametrize("state", ["STARTED", "SUCCESS"])
def test_a_quicker_worker_keeps_its_state(app, sent, write, state):
    app.backend.store_result(sent, {"n": 3}, state)
    write(sent)
    assert (app.AsyncResult(sent).state, app.AsyncResult(sent).info) == (state, {"n": 3})
    assert results.get().periodic_task_name == "mine"


@each_of(INSERTS)
@pytest.mark.parametrize("finished", [False, True])
def test_a_second_insert_is_a_duplicate(app, sent, write, finished):
    write(sent)
    if finished:
        app.backend.mark_as_done(sent, 3)
    with pytest.raises(IntegrityError):
        write(sent)


@each_of(INSERTS)
def test_so_is_an_insert_over_a_row_that_was_not_just_sent(app, orm, monkeypatch, write):
    app.backend.mark_as_done("never sent", 3)
    load(orm, [task("imported", 1, status="PENDING", date_created=NOON)])
    results.create(task_id="made first")
    for id in ("made first", "sent long ago"):
        app.send_task("jobs.add", task_id=id)
    app.backend.mark_as_done("sent long ago", 3)
    for id in ("never sent", "imported", "made first"):
        with pytest.raises(IntegrityError):
            write(id)
    monkeypatch.setattr(claims, "JUST_SENT_SECONDS", 0)
    with pytest.raises(IntegrityError):
        write("sent long ago")
    assert not results.filter(periodic_task_name="mine").exists()


def test_another_process_may_create_a_row_that_is_still_queued(sent):
    claims._sent.clear()
    assert results.create(task_id=sent, status="QUEUED").status == results.get().status == "QUEUED"


def test_get_or_create_creates_once_and_only_by_id(sent):
    assert not results.get_or_create(task_name="jobs.add", defaults=MINE)[1]
    made = [results.get_or_create(task_id=sent, defaults=MINE)[1] for _ in range(2)]
    assert (made, results.get().periodic_task_name) == ([True, False], "mine")


def test_the_instance_learns_what_the_row_holds(app, sent):
    app.backend.mark_as_done(sent, 3)
    made = results.create(task_id=sent, task_name="other", **MINE)
    assert (made.status, made.result, made.task_name) == ("SUCCESS", "3", "jobs.add")
    made.save()
    assert app.AsyncResult(sent).get(timeout=1) == 3


def test_an_outcome_may_end_a_running_task_but_an_update_is_needed_to_change_one(app, sent):
    app.backend.store_result(sent, {"n": 1}, "PROGRESS")
    results.create(task_id=sent, status="REVOKED")
    assert results.values_list("status", "result").get() == ("REVOKED", None)
    app.backend.mark_as_done(other := app.send_task("jobs.add").id, 3)
    results.update_or_create(task_id=other, defaults={"status": "FAILURE"})
    assert results.get(pk=other).status == "FAILURE"
    rows = [TaskResult(task_id=other, status="REVOKED")]
    results.bulk_create(rows, update_conflicts=True, update_fields=["status"])
    assert results.get(pk=other).status == "REVOKED"


def test_a_worker_that_writes_during_the_claim_is_not_undone(app, sent, monkeypatch):
    additions = claims._additions

    def after_a_worker(row, given):
        app.backend.mark_as_done(sent, 3)
        return additions(row, given)

    monkeypatch.setattr(claims, "_additions", after_a_worker)
    results.create(task_id=sent, **MINE)
    assert results.values_list("status", "periodic_task_name").get() == ("SUCCESS", "mine")


def test_only_one_of_many_inserts_claims_a_row(sent):
    def insert(number):
        with suppress(IntegrityError):
            return results.create(task_id=sent, worker=f"w{number}").worker

    with ThreadPoolExecutor(8) as pool:
        assert list(filter(None, pool.map(insert, range(16)))) == [results.get().worker]
