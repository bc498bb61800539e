"""A new call under an old id stores its own outcome. A redelivery is not a new call."""

from copy import deepcopy
from uuid import uuid4

import pytest
from celery import chord, signals
from celery.app.trace import build_tracer
from celery.exceptions import NotRegistered
from kombu import Producer

from resultql.celery_integration import calls
from tests.rows import load, task
from tests.workers import eventually


@pytest.fixture
def id():
    return f"weekly-report-{uuid4().hex}"


def take(app):
    """The next message in the app's queue."""
    with app.connection_for_read() as connection:
        return connection.SimpleQueue(app.conf.task_default_queue, no_ack=True).get_nowait()


def deliver(app, message, *other_steps):
    """Runs the message as a worker would. With steps, the task behaves otherwise this time."""
    (args, kwargs, embedded), headers = deepcopy(message.payload), message.headers
    run = app.tasks[headers["task"]]
    request = {**headers, **embedded, "delivery_info": {}}
    build_tracer(run.name, run, app=app)(headers["id"], other_steps or args, kwargs, request)


def send(app, *steps, **options):
    app.tasks["tests.tasks.act"].apply_async(steps, task_id="t", **options)
    return take(app)


@pytest.mark.parametrize("protocol", [1, 2])
@pytest.mark.parametrize("track", [True, False])
def test_get_waits_for_the_outcome_of_each_call(worker, id, track, protocol):
    publisher = worker.publisher({"TRACK_PENDING": track}, task_protocol=protocol)
    act = publisher.tasks["tests.tasks.act"]
    for n in range(20):
        assert act.apply_async([["return", n]], task_id=id).get(timeout=30) == n
    with pytest.raises(ValueError, match="boom"):
        act.apply_async([["raise"]], task_id=id).get(timeout=30)
    again = act.apply_async([["retry", {"countdown": 0}], ["return", 1]], task_id=id)
    assert again.get(timeout=30) == 1
    with pytest.raises(NotRegistered):
        publisher.send_task("no.such.task", task_id=id).get(timeout=30)


def test_the_last_task_of_a_canvas_may_have_an_old_id(worker, id):
    nap, echo = worker.task("nap"), worker.task("echo")
    for n in range(2):
        assert (nap.s(0.1, n) | echo.s()).apply_async(task_id=id).get(timeout=30) == n
        assert chord([nap.s(0.1, n)], echo.s()).apply_async(task_id=id).get(timeout=30) == [n]
    (worker.task("fail").s() | echo.s()).apply_async(task_id=id)
    eventually(lambda: worker.app.AsyncResult(id).state == "FAILURE")


def test_the_row_keeps_nothing_of_the_earlier_call(new_app):
    app = new_app({"TAGS": ["tenant"]}, result_extended=True)
    deliver(app, send(app, ["raise"], headers={"tenant": "acme"}, countdown=1, parent_id="p"))
    before = app.backend.store.tasks.get("t")
    send(app, ["return", 2])
    row = app.backend.store.tasks.get("t")
    assert (row["status"], row["task_args"]) == ("PENDING", '[["return", 2]]')
    assert row["date_created"] > before["date_done"]
    stale = ("result", "traceback", "exception", "tenant", "eta", "parent_id", "date_started")
    assert all(before[name] for name in stale)
    assert not any(row[name] for name in stale)


@pytest.mark.parametrize("steps", [["raise"], ["return", 2], ["ignore"], ["state", "PROGRESS"]])
def test_a_redelivery_cannot_undo_a_success(app, store, steps):
    first = send(app, ["return", 0])
    deliver(app, first)
    deliver(app, second := send(app, ["return", 1]))
    before = store.tasks.get("t")
    for message in first, second:
        deliver(app, message, steps)
    assert (before["result"], store.tasks.get("t")) == ("1", before)


@pytest.mark.parametrize("how", ["chain", "replacement"])
def test_nor_can_what_a_redelivered_task_sends_again(app, store, how):
    act = app.tasks["tests.tasks.act"]
    last = act.si(["return", 1])
    (act.si() | last if how == "chain" else act.si(["replace", last])).apply_async(task_id="t")
    deliver(app, first := take(app))
    deliver(app, take(app))
    before = store.tasks.get("t")
    deliver(app, first)
    deliver(app, take(app), ["raise"])
    assert (before["result"], store.tasks.get("t")) == ("1", before)


def test_an_earlier_call_that_ends_late_does_not_answer_for_the_new_one(app):
    first, second = send(app, ["return", 1]), send(app, ["return", 2])
    deliver(app, first)
    assert app.AsyncResult("t").state == "PENDING"
    deliver(app, second)
    assert app.AsyncResult("t").result == 2


@pytest.mark.parametrize("old_row", [False, True])
@pytest.mark.parametrize("step", [["return", 2], ["ignore"]])
def test_a_worker_that_beats_the_publisher_is_not_undone(app, monkeypatch, old_row, step):
    if old_row:
        deliver(app, send(app, ["return", 1]))
    publish = Producer.publish

    def publish_and_run(*args, **options):
        publish(*args, **options)
        deliver(app, take(app))

    monkeypatch.setattr(Producer, "publish", publish_and_run)
    app.tasks["tests.tasks.act"].apply_async([step], task_id="t")
    row = app.backend.store.tasks.get("t")
    expected = "2" if step[0] == "return" else "1" if old_row else None
    assert (row and row["result"], row and row["status"]) == (expected, expected and "SUCCESS")


def test_a_call_that_left_no_row_does_not_hide_the_next(app):
    message = send(app, ["ignore"])
    app.AsyncResult("t").forget()
    deliver(app, message)
    send(app)
    assert app.AsyncResult("t").exists()


def test_an_imported_row_gives_way(app, store):
    load(store, [task("t", status="SUCCESS", result="1")])
    message = send(app, ["return", 2])
    assert app.AsyncResult("t").state == "PENDING"
    deliver(app, message)
    assert app.AsyncResult("t").result == 2


def test_a_message_without_a_token_counts_as_the_call_that_the_row_describes(app):
    message = send(app, ["return", 1])
    del message.headers[calls.HEADER]
    deliver(app, message)
    deliver(app, message, ["raise"])
    assert app.AsyncResult("t").result == 1


def test_a_worker_that_knows_no_tokens_is_not_undone_by_the_publisher(app):
    def finish(**_):
        app.backend.mark_as_done("t", 1)

    signals.before_task_publish.connect(finish)
    try:
        send(app)
    finally:
        signals.before_task_publish.disconnect(finish)
    assert app.AsyncResult("t").result == 1


def test_each_eager_run_is_a_new_call(new_app):
    app = new_app(task_store_eager_result=True)
    for n in range(2):
        app.tasks["tests.tasks.flaky"].apply([n], task_id="t")
        assert app.AsyncResult("t").result == n


def test_a_publish_and_a_store_take_one_round_trip_each(new_app, monkeypatch):
    app, trips = new_app(result_extended=True, task_track_started=True), []
    deliver(app, send(app))
    server = app.backend.store.server
    run = server.run
    monkeypatch.setattr(server, "run", lambda commands: trips.append(commands) or run(commands))
    app.tasks["tests.tasks.echo"].delay()
    deliver(app, take(app))
    assert len(trips) == len(["PENDING", "STARTED", "SUCCESS"])
