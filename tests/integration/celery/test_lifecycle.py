"""What a row says after each way in which Celery can end a run."""

import time

import pytest
from celery import chord, group, signals
from celery.app.task import Context
from celery.app.trace import build_tracer
from celery.exceptions import (
    ChordError,
    InvalidTaskError,
    NotRegistered,
    TaskError,
    TaskRevokedError,
)

from tests.workers import Worker, eventually

PROGRESS, RETRY_NOW = ["state", "PROGRESS"], ["retry", {"countdown": 0}]
EARLY_SUCCESS, FOR_EVER = ["state", "SUCCESS", "early"], ["wait", "/no/such/file"]
IGNORED = {"ignore_result": True}

# The task's steps, the call's options, and the state and the result or exception that remain.
ENDINGS = {
    "return": ([PROGRESS, ["return", 1]], {}, ("SUCCESS", "1")),
    "raise": ([PROGRESS, ["raise"]], {}, ("FAILURE", "ValueError")),
    "retry, return": ([PROGRESS, RETRY_NOW, ["return", 1]], {}, ("SUCCESS", "1")),
    "retry, raise": ([RETRY_NOW, ["raise"]], {}, ("FAILURE", "ValueError")),
    "ignore": ([["ignore"]], {}, None),
    "ignore after STARTED": ([["state", "STARTED"], ["ignore"]], {}, None),
    "retry, ignore": ([RETRY_NOW, ["ignore"]], {}, None),
    "own state, ignore": ([["state", "PARKED", 1], ["ignore"]], {}, ("PARKED", "1")),
    "reject": ([PROGRESS, ["reject", False]], {}, ("FAILURE", "Reject")),
    "early success, return": ([EARLY_SUCCESS, ["return", 1]], {}, ("SUCCESS", "1")),
    "early success, raise": ([EARLY_SUCCESS, ["raise"]], {}, ("FAILURE", "ValueError")),
    "early success, ignore": ([EARLY_SUCCESS, ["ignore"]], {}, ("SUCCESS", '"early"')),
    "early failure, return": ([["state", "FAILURE"], ["return", 1]], {}, ("SUCCESS", "1")),
    "unstored return": ([PROGRESS, ["return", 1]], IGNORED, None),
    "unstored raise": ([PROGRESS, ["raise"]], IGNORED, None),
    "unstored retry": ([PROGRESS, RETRY_NOW], IGNORED, None),
    "unstored reject": ([PROGRESS, ["reject", False]], IGNORED, None),
    "unstored early success": ([EARLY_SUCCESS], IGNORED, ("SUCCESS", '"early"')),
}
SOFT, HARD = {"soft_time_limit": 0.2}, {"time_limit": 0.2}
WORKER_ENDINGS = {
    **ENDINGS,
    "soft time limit": ([PROGRESS, FOR_EVER], SOFT, ("FAILURE", "SoftTimeLimitExceeded")),
    "hard time limit": ([EARLY_SUCCESS, FOR_EVER], HARD, ("FAILURE", "TimeLimitExceeded")),
    "unstored hard time limit": ([PROGRESS, FOR_EVER], HARD | IGNORED, None),
    "lost worker": ([PROGRESS, ["die"]], {}, ("FAILURE", "WorkerLostError")),
    "exit": ([PROGRESS, ["exit"]], {}, ("FAILURE", "WorkerLostError")),
}


def summary(store, task_id):
    row = store.tasks.get(task_id)
    return row and (row["status"], row["exception"] or row["result"])


def row(worker, result):
    return worker.store.tasks.get(result.id)


@pytest.mark.parametrize("name", WORKER_ENDINGS)
def test_on_a_worker(extended_worker, tmp_path, name):
    (steps, options, expected), ran = WORKER_ENDINGS[name], tmp_path / "ran"
    first, *rest = steps
    # The file shows that the run has begun, and that its first state is written if it has one.
    touch = ["touch", str(ran)]
    steps = [first, touch, *rest] if first[0] == "state" else [touch, *steps]
    result = extended_worker.task("act").apply_async(steps, **options)
    eventually(ran.exists)
    eventually(lambda: summary(extended_worker.store, result.id) == expected)
    time.sleep(0.1)  # for a late write to show
    assert summary(extended_worker.store, result.id) == expected


@pytest.mark.parametrize("name", ENDINGS)
def test_in_an_eager_run(new_app, store, name):
    steps, options, expected = ENDINGS[name]
    app = new_app(task_always_eager=True, task_store_eager_result=True)
    result = app.tasks["tests.tasks.act"].apply_async(steps, **options)
    assert summary(store, result.id) == expected


@pytest.mark.parametrize("stored", [True, False])
def test_an_eager_error_that_goes_to_the_caller(new_app, store, stored):
    act = new_app(task_store_eager_result=stored).tasks["tests.tasks.act"]
    with pytest.raises(ValueError, match="boom"):
        act.apply([PROGRESS, ["raise"]], task_id="t", throw=True)
    assert summary(store, "t") == (("FAILURE", "ValueError") if stored else None)


def test_an_eager_run_that_stores_nothing_needs_no_redis(new_app, tmp_path, caplog):
    app = new_app({"URL": f"unix://{tmp_path}/none", "RETRY_FOR": 0})
    assert app.tasks["tests.tasks.flaky"].apply([2]).get() == 2
    assert "resultql" not in caplog.text


def test_a_waiter_gets_the_real_value_and_not_an_early_success(worker, tmp_path):
    gate = tmp_path / "gate"
    result = worker.task("act").delay(EARLY_SUCCESS, ["wait", str(gate)], ["return", "real"])
    eventually(lambda: summary(worker.store, result.id) == ("STARTED", '"early"'))
    assert result.get(timeout=30, interval=0.01, on_interval=gate.touch) == "real"


def test_a_failure_of_the_tasks_own_can_be_read(worker):
    result = worker.task("act").delay(["state", "FAILURE", {"reason": "bad file"}], ["ignore"])
    with pytest.raises(TaskError, match="bad file"):
        result.get(timeout=30)
    assert (result.state, result.info.args) == ("FAILURE", ({"reason": "bad file"},))


def test_a_retry_state_of_the_tasks_own_can_be_read(app):
    app.backend.store_result("t", {"reason": "busy"}, "RETRY")
    assert app.AsyncResult("t").info == {"reason": "busy"}


def test_a_requeued_task_is_pending_again(app, store):
    task = app.tasks["tests.tasks.act"]
    build_tracer(task.name, task, app=app)("t", [PROGRESS, ["reject", True]], {}, {"id": "t"})
    assert summary(store, "t") == ("PENDING", None)
    assert store.tasks.get("t")["date_started"] is None


def test_a_retry_shows_though_it_is_published_before_the_call_has_a_row(app, store):
    task, steps = app.tasks["tests.tasks.act"], [["retry", {"countdown": 3600}]]
    build_tracer(task.name, task, app=app)("t", steps, {}, {"id": "t", "retries": 0})
    stored = store.tasks.get("t")
    assert (stored["status"], stored["retries"]) == ("RETRY", 0)


def test_a_quiet_worker_that_imports_the_backend_hears_its_first_task_end(lasting_server):
    options = {"URL": lasting_server.url, "KEY_PREFIX": "quiet"}
    conf = {"task_default_queue": "quiet", "imports": ["resultql.celery_integration.backend"]}
    with Worker(lasting_server.url, options, concurrency=1, **conf) as quiet:
        result = quiet.task("ignore").apply_async(countdown=0.2)
        eventually(lambda: f"[{result.id}] ignored" in quiet.log)
        eventually(lambda: row(quiet, result) is None)


def test_a_requeued_task_stores_the_outcome_of_its_last_run(worker, tmp_path):
    result = worker.task("die_once").delay(str(tmp_path / "died"), 1)
    assert result.get(timeout=30) == 1


def test_a_late_retry_does_not_bring_back_the_row_of_an_ignored_attempt(worker):
    result = worker.task("overtaken_by_ignore").delay()
    eventually(lambda: f"[{result.id}] retry:" in worker.log)
    assert row(worker, result) is None


def test_a_replaced_task_is_pending_until_its_replacement_runs(extended_worker):
    echo = extended_worker.task("echo")
    for replacement in echo.s().set(countdown=3600), echo.s().set(countdown=3600) | echo.s():
        result = extended_worker.task("act").delay(["replace", replacement])
        eventually(lambda id=result.id: f"[{id}] ignored" in extended_worker.log)
        eventually(lambda id=result.id: summary(extended_worker.store, id) == ("PENDING", None))
        assert row(extended_worker, result)["date_started"] is None


def test_a_replacement_whose_result_is_ignored_leaves_no_row(extended_worker):
    replacement = extended_worker.task("unheard").s()
    result = extended_worker.task("act").apply_async([["replace", replacement]], countdown=0.2)
    assert row(extended_worker, result)
    eventually(lambda: row(extended_worker, result) is None)


def test_a_call_that_wants_its_result_keeps_its_row_through_a_retry(worker):
    result = worker.task("unheard_flaky").apply_async([3600], ignore_result=False)
    eventually(lambda: f"[{result.id}] retry:" in worker.log)
    time.sleep(0.2)
    assert row(worker, result)["status"] == "RETRY"


@pytest.mark.parametrize("how", ["expired", "revoked"])
@pytest.mark.parametrize("retrying", [False, True])
def test_an_attempt_that_never_ran_has_no_duration_and_is_not_counted(worker, how, retrying):
    wait = {"countdown": 1.5, "expires": 1 if how == "expired" else None}
    act = worker.task("act")
    result = act.delay(["retry", wait]) if retrying else act.apply_async(**wait)
    eventually(lambda: result.state == ("RETRY" if retrying else "PENDING"))
    if how == "revoked":
        result.revoke()
        eventually(lambda: row(worker, result)["status"] == "REVOKED")
        assert row(worker, result)["date_started"] is None
    eventually(lambda: f"Discarding revoked task: tests.tasks.act[{result.id}]" in worker.log)
    time.sleep(0.2)
    stored = row(worker, result)
    assert (stored["status"], stored["date_started"], stored["retries"]) == ("REVOKED", None, 0)


def test_a_task_that_is_terminated_keeps_its_duration(worker):
    result = worker.task("act").delay(["retry", {"countdown": 0.5}], PROGRESS, FOR_EVER)
    eventually(lambda: result.state == "PROGRESS")
    result.revoke(terminate=True)
    with pytest.raises(TaskRevokedError):
        result.get(timeout=30)
    stored = row(worker, result)
    assert stored["date_started"] < stored["date_done"]
    assert stored["retries"] == 1


@pytest.mark.parametrize("ending", ["mark_as_revoked", "mark_as_failure"])
def test_the_last_progress_of_a_killed_run_does_not_revive_it(app, ending):
    @app.task(bind=True, shared=False)
    def doomed(self):
        getattr(app.backend, ending)("t", KeyError(), request=Context(id="t"))
        self.update_state(state="PROGRESS")
        return app.backend.get_state("t")

    assert doomed.apply(task_id="t").get() in ("REVOKED", "FAILURE")


def test_a_message_that_the_worker_refuses_is_a_failure(worker):
    # This makes the main process of the quiet worker load its backend.
    worker.app.send_task("no.such.task").get(timeout=30, propagate=False)
    result = worker.task("echo").apply_async(serializer="pickle")
    eventually(lambda: summary(worker.store, result.id) == ("FAILURE", "ContentDisallowed"))


def test_a_retried_or_replaced_task_keeps_its_parent(worker):
    echo, act = worker.task("echo"), worker.task("act")
    for step in RETRY_NOW, ["replace", echo.s()]:
        alone, follower = act.delay(step), (echo.s() | act.si(step)).delay()
        alone.get(timeout=30)
        follower.get(timeout=30)
        assert row(worker, alone)["parent_id"] is None
        assert row(worker, follower)["parent_id"] == follower.parent.id


def leaves(result):
    return (
        [x for each in result.results for x in leaves(each)]
        if hasattr(result, "results")
        else [result]
    )


def canvases(first, echo):
    pair = lambda: group(echo.si(1), echo.si(2))  # noqa: E731
    return {
        "task": lambda: first | echo.s(),
        "group": lambda: first | pair(),
        "task, group": lambda: first | echo.s() | pair(),
        "group of chains": lambda: first | group(echo.s() | echo.s(), echo.s() | pair()),
        "chord": lambda: first | pair() | echo.s(),
        "chord, group": lambda: first | pair() | echo.s() | pair(),
        "in a header": lambda: chord([first | pair(), echo.s()], echo.s()),
        "in an inner header": lambda: chord(
            [chord([first, echo.s()], echo.s()), echo.s()], echo.s()
        ),
        "body with a group": lambda: chord([first, echo.s()], echo.s() | pair()),
    }


FAIL, ACT = "tests.tasks.fail", "tests.tasks.act"

# The task's name, arguments and options, and the error that it leaves to those that follow it.
FIRST_TASKS = {
    "fails": (FAIL, [], {}, ValueError),
    "fails unstored": (FAIL, [], IGNORED, ValueError),
    "expires": (FAIL, [], {"expires": -1}, TaskRevokedError),
    "is unknown": ("no.such.task", [], {}, NotRegistered),
    "says it failed": (ACT, [["state", "FAILURE", {"reason": "bad"}], ["ignore"]], {}, TaskError),
    "says it is revoked": (ACT, [["state", "REVOKED"], ["ignore"]], {}, TaskError),
}


@pytest.mark.parametrize("shape", canvases(None, None))
@pytest.mark.parametrize("how", FIRST_TASKS)
def test_nothing_waits_for_what_follows_a_task_that(worker, how, shape):
    name, steps, options, expected = FIRST_TASKS[how]
    first = worker.app.signature(name, steps, immutable=True).set(**options)
    results = leaves(canvases(first, worker.task("echo"))[shape]().delay())
    assert results
    for result in results:
        error = worker.app.AsyncResult(result.id).get(timeout=10, propagate=False)
        assert isinstance(error, expected | ChordError)


def test_a_message_with_a_bad_eta_fails_what_follows_it(worker):
    # This makes the main process of the quiet worker load its backend.
    worker.app.send_task("no.such.task").get(timeout=30, propagate=False)
    echo = worker.task("echo")

    def spoil(headers, **_):
        headers["eta"] = "soon"

    signals.before_task_publish.connect(spoil)
    try:
        last = (echo.s() | echo.s()).delay()
    finally:
        signals.before_task_publish.disconnect(spoil)
    with pytest.raises(InvalidTaskError):
        worker.app.AsyncResult(last.id).get(timeout=10)


def test_a_chord_fails_if_a_member_in_protocol_1_is_unknown(worker):
    app = worker.publisher(task_protocol=1)
    echo = app.tasks["tests.tasks.echo"]
    body = chord([app.signature("no.such.task"), echo.s()], echo.s(), app=app).delay()
    with pytest.raises(ChordError, match="never registered"):
        app.AsyncResult(body.id).get(timeout=10)


def test_a_group_after_a_failed_task_raises_its_error(worker):
    echo = worker.task("echo")
    with pytest.raises(ValueError, match="boom"):
        (worker.task("fail").si() | group(echo.s(), echo.s())).delay().get(timeout=30)
