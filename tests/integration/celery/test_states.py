"""The rules of writing and reading a state."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest
from celery.app.task import Context
from celery.app.trace import build_tracer


def request(task_id="t", **others):
    route = {"routing_key": "mail"}
    return Context(id=task_id, task="send", hostname="w1", delivery_info=route, **others)


def test_an_unknown_id_is_pending_and_does_not_exist(app):
    assert app.backend.get_task_meta("t") == {"status": "PENDING", "result": None}
    assert not app.backend.task_result_exists("t")


@pytest.mark.parametrize("late", ["STARTED", "RETRY", "FAILURE", "REVOKED", "SUCCESS"])
def test_success_is_final_until_forgotten(app, store, late):
    app.backend.mark_as_done("t", 1, request())
    before = store.tasks.get("t")
    app.backend.store_result("t", None, late, request=request())
    assert store.tasks.get("t") == before
    app.AsyncResult("t").forget()
    app.backend.store_result("t", None, late)
    assert store.tasks.get("t")["status"] == late


def test_success_wins_a_race(app):
    writes = [(f"t{n}", None, state) for n in range(100) for state in ("SUCCESS", "STARTED")]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda write: app.backend.store_result(*write), writes))
    assert {app.backend.get_state(id) for id, _, _ in writes} == {"SUCCESS"}


@pytest.mark.parametrize("stand_in", [None, Context(id="t")])
def test_a_write_without_a_whole_request_keeps_what_is_known(new_app, store, stand_in):
    backend = new_app(result_extended=True).backend
    backend.mark_as_retry("t", KeyError(), request=request(retries=0, argsrepr="(1,)"))
    backend.mark_as_retry("t", KeyError(), request=request(retries=2))
    backend.mark_as_revoked("t", request=stand_in)
    row = store.tasks.get("t")
    assert (row["status"], row["task_name"], row["queue"]) == ("REVOKED", "send", "mail")
    assert (row["task_args"], row["retries"]) == ('"(1,)"', 2)


def test_a_revoke_by_id_leaves_a_failure_alone(app):
    app.backend.mark_as_failure("t", KeyError(), request=request())
    app.backend.mark_as_revoked("t")
    assert app.backend.get_state("t") == "FAILURE"


def test_a_task_that_updates_another_does_not_lend_it_its_name(app, store):
    app.backend.store_result("other", {"step": 1}, "PROGRESS", request=request(), unknown=True)
    assert store.tasks.get("other")["task_name"] is None


def test_the_start_is_null_when_it_is_not_known(app, store):
    app.backend.mark_as_done("t", 1, request())
    assert store.tasks.get("t")["date_started"] is None


def test_ids_may_be_uuids_but_not_empty(app):
    id = uuid4()
    app.backend.mark_as_done(id, 1)
    assert app.AsyncResult(id).get(timeout=5) == app.AsyncResult(str(id)).result == 1
    with pytest.raises(ValueError, match="An id cannot be ''"):
        app.backend.mark_as_done("", 1)


def test_meta_that_cannot_be_serialized_does_not_cost_the_result(app):
    app.backend.mark_as_done("t", 1, request(meta={"odd": {1}, "plain": 2}))
    meta = app.backend.get_task_meta("t")
    assert (meta["result"], meta["odd"], meta["plain"]) == (1, "{1}", 2)


def test_an_eager_run_is_described(new_app, store):
    app = new_app(task_always_eager=True, task_store_eager_result=True)
    row = store.tasks.get(app.tasks["tests.tasks.fail"].delay().id)
    assert (row["task_name"], row["exception"]) == ("tests.tasks.fail", "ValueError")
    assert row["worker"] and row["date_started"] and row["task_args"] is None


def test_a_pickled_result_reads_the_same_store(app):
    app.backend.mark_as_done("t", 1)
    assert pickle.loads(pickle.dumps(app.AsyncResult("t"))).get(timeout=5) == 1


def test_result_extended_can_be_set_later(app, store):
    backend = app.backend
    app.conf.result_extended = True
    backend.mark_as_done("t", 1, request(args=[1]))
    assert store.tasks.get("t")["task_args"] == '"[1]"'


@pytest.mark.parametrize("state", ["PENDING", "RETRY"])
def test_ignore_keeps_the_state_that_the_task_chose(app, store, state):
    task = app.tasks["tests.tasks.ignore"]
    build_tracer(task.name, task, app=app)("t", [state], {}, {"id": "t"})
    assert store.tasks.get("t")["status"] == state


def test_a_state_that_is_not_text_is_stored_as_text(app):
    app.backend.store_result("t", None, 50)
    assert app.AsyncResult("t").state == "50"
