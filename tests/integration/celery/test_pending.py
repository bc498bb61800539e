"""Queued tasks are visible."""

import signal
from datetime import UTC, datetime, timedelta

import pytest
from celery import signals
from celery.app.task import Context
from celery.app.trace import build_tracer
from kombu.exceptions import EncodeError
from kombu.transport.native_delayed_delivery import calculate_routing_key

from resultql.cli.local_server import LocalServer


@pytest.mark.parametrize("protocol", [1, 2])
def test_publishing_records_the_name_queue_eta_and_tags(new_app, protocol):
    app = new_app({"TAGS": ["tenant"]}, task_protocol=protocol, timezone="Asia/Tokyo")
    eta = datetime.now(UTC) + timedelta(hours=1)
    result = app.send_task("send", [1], queue="mail", eta=eta, headers={"tenant": "acme"})
    row = app.backend.store.tasks.get(result.id)
    assert (row["status"], row["task_name"], row["queue"]) == ("PENDING", "send", "mail")
    assert (row["eta"], row["tenant"]) == (eta, "acme")
    assert row["date_started"] is row["task_args"] is None
    assert app.backend.task_result_exists(result.id)
    assert (result.state, result.result, result.name) == ("PENDING", None, "send")


def test_a_native_delay_is_no_part_of_the_queue(app):
    route = {"exchange": "delays", "routing_key": calculate_routing_key(90, "mail")}
    assert app.send_task("send", **route).queue == "mail"


def test_it_can_be_turned_off(new_app, store):
    assert store.tasks.get(new_app({"TRACK_PENDING": False}).send_task("send").id) is None


def test_an_ignored_result_has_no_row(app, store):
    assert store.tasks.get(app.tasks["tests.tasks.unheard"].delay().id) is None
    assert store.tasks.get(app.send_task("send", ignore_result=True).id) is None


def test_a_task_with_another_backend_has_no_row(app, store, new_app):
    task = app.tasks["tests.tasks.echo"]
    task.backend = new_app({"KEY_PREFIX": "elsewhere"}).backend
    assert store.tasks.get(task.delay().id) is None


def test_a_failed_publish_has_no_row(app, store):
    with pytest.raises(EncodeError):
        app.send_task("send", [object()], task_id="t")
    assert store.tasks.get("t") is None


@pytest.fixture
def quick_worker():
    """Has something happen between a publish and its PENDING row."""
    steps = []

    def run(**_):
        steps.pop()()

    signals.before_task_publish.connect(run)
    yield steps.append
    signals.before_task_publish.disconnect(run)


def test_a_late_row_does_not_replace_a_state(app, quick_worker):
    quick_worker(lambda: app.backend.store_result("t", None, "STARTED"))
    assert app.send_task("send", task_id="t").state == "STARTED"


def test_a_late_row_does_not_outlive_an_ignored_result(app, store, quick_worker):
    quick_worker(lambda: app.backend.mark_as_done("t", 1, Context(id="t"), False))
    app.send_task("send", task_id="t")
    assert store.tasks.get("t") is None


def test_a_late_row_does_not_outlive_a_run_that_started_and_was_ignored(app, store):
    task = app.tasks["tests.tasks.ignore"]

    def run(headers, **_):
        request = {"id": "t", "headers": headers, **headers}
        build_tracer(task.name, task, app=app)("t", ["STARTED"], {}, request)

    signals.before_task_publish.connect(run)
    try:
        task.apply_async(task_id="t")
    finally:
        signals.before_task_publish.disconnect(run)
    assert store.tasks.get("t") is None


def test_an_outage_does_not_fail_a_task_whose_result_is_ignored(new_app, tmp_path, caplog):
    app = new_app({"URL": f"unix://{tmp_path}/none", "RETRY_FOR": 0})
    app.backend.mark_as_done("t", 1, Context(id="t"), False)
    assert "Task t may stay listed as queued" in caplog.text


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_publishing_goes_on_without_redis(new_app, caplog, fault):
    with LocalServer() as server:
        app = new_app({"URL": server.url, "RETRY_FOR": 3600})
        app.send_task("send")
        server.process.send_signal(fault)
        for _ in range(20):
            app.send_task("send")
    with app.connection_for_read() as connection:
        assert connection.SimpleQueue(app.conf.task_default_queue).qsize() == 21
    assert caplog.text.count("Queued tasks go unrecorded") == 1
