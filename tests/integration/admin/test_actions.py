import csv
import json
import re
from datetime import UTC, datetime

import pytest
from asgiref.sync import async_to_sync
from django.contrib.admin import site
from django.contrib.admin.models import LogEntry
from django.db.models.signals import post_init
from django.test import AsyncClient, override_settings

from resultql.cli.local_server import free_port
from resultql.django_integration.admin import TaskResultAdmin, actions
from resultql.django_integration.models import TaskResult
from tests.integration.admin.pages import TASKS, choose, confirm, hidden, html, listed, text
from tests.rows import load, task
from tests.workers import Worker, eventually

PERMISSIONS = {
    "delete_taskresult": {"delete_selected"},
    "revoke_taskresult": {"revoke_selected"},
    "rerun_taskresult": {"rerun_selected"},
    "export_taskresult": {"export_csv", "export_json_lines"},
}


def offered(browser):
    return set(re.findall(r'<option value="(\w+)"', html(browser.get(TASKS))))


@pytest.fixture
def orders(app):
    """Gives the arguments of the next order that workers would receive."""
    with app.connection() as connection:
        queue = app.control.mailbox.get_queue("listener")
        with connection.SimpleQueue(queue, no_ack=True) as received:
            with pytest.raises(received.Empty):
                received.get(timeout=0.1)  # subscribes
            yield lambda: received.get(timeout=10).payload["arguments"]


@pytest.mark.parametrize("permission", PERMISSIONS)
def test_each_action_has_its_own_permission(sign_in, orm, permission):
    load(orm, [task("a", status="PENDING")])
    browser = sign_in("view_taskresult", permission)
    assert offered(browser) == PERMISSIONS[permission]
    for action in set().union(*PERMISSIONS.values()) - PERMISSIONS[permission]:
        form = {"action": action, "_selected_action": "a", "post": "yes"}
        assert "No action selected" in text(browser.post(TASKS, form, follow=True))
    for action in PERMISSIONS[permission]:
        assert "Yes, I’m sure" in html(choose(browser, action, ["a"]))
    assert TaskResult.objects.count() == 1


def test_deleting_logs_each_row(admin, orm):
    load(orm, [task(id) for id in "abc"])
    done = confirm(admin, choose(admin, "delete_selected", ["a", "c"]))
    assert "Successfully deleted 2 task results" in text(done)
    assert listed(done) == ["b"]
    assert {entry.object_id for entry in LogEntry.objects.all()} == {"a", "c"}


def test_deleting_everything_that_was_counted(admin, orm, request):
    load(orm, [task("kept"), *(task(f"t{n}", status="FAILURE") for n in range(1500))])
    url, built = f"{TASKS}?status=FAILURE", []

    def count(instance, **signal):
        built.append(instance)

    post_init.connect(count, TaskResult)
    request.addfinalizer(lambda: post_init.disconnect(count, TaskResult))
    question = choose(admin, "delete_selected", ["t1"], url, everything=True)
    assert "Delete 1,500 task results?" in text(question)
    assert "and 1,480 more" in text(question)
    assert 0 < len(built) < 200
    load(orm, [task("failed since", 1, status="FAILURE")])
    assert "deleted 1500" in text(confirm(admin, question, url))
    assert listed(admin.get(TASKS)) == ["failed since", "kept"]
    assert LogEntry.objects.get().object_repr == "1500 task results"


def test_deleting_respects_a_subclass_and_the_site(admin, orm, monkeypatch):
    load(orm, [task("a"), task("b")])
    monkeypatch.setattr(
        TaskResultAdmin, "has_delete_permission", lambda _, __, row=None: not row or row.pk != "b"
    )
    form = {"action": "delete_selected", "_selected_action": ["a", "b"], "post": "yes"}
    assert admin.post(TASKS, form).status_code == 403
    assert TaskResult.objects.count() == 2
    monkeypatch.delitem(site._actions, "delete_selected")  # as `disable_action` does
    assert "delete_selected" not in offered(admin)


def test_a_bad_search_selects_nothing(admin, orm):
    load(orm, [task("a")])
    form = {"action": "delete_selected", "_selected_action": "a", "select_across": 1, "post": "yes"}
    admin.post(f"{TASKS}?q=status:(", form)
    assert TaskResult.objects.count() == 1


def test_revoking(admin, orm, orders):
    load(orm, [task("done"), task("queued", status="PENDING"), task("running", status="STARTED")])
    question = choose(admin, "revoke_selected", ["done", "queued", "running"])
    assert "revoke 2 tasks" in text(confirm(admin, question))
    assert orders() == {"task_id": ["running", "queued"], "terminate": False, "signal": "SIGTERM"}
    confirm(admin, question, terminate="on")
    assert orders()["terminate"] is True
    assert "have all finished" in text(choose(admin, "revoke_selected", ["done"]))


@pytest.mark.parametrize("action", ["revoke_selected", "rerun_selected"])
def test_without_a_broker(admin, orm, app, action):
    app.conf.broker_url = f"redis://127.0.0.1:{free_port()}/0"
    load(orm, [task("a", status="PENDING")])
    assert "broker is unavailable" in text(confirm(admin, choose(admin, action, ["a"])))
    assert not LogEntry.objects.exists()


def test_too_many_tasks_are_refused(admin, orm, monkeypatch):
    monkeypatch.setattr(actions, "MAX_SENT", 2)
    load(orm, [task(id, status="PENDING") for id in "abc"])
    for action in ("revoke_selected", "rerun_selected"):
        form = {"action": action, "_selected_action": list("abc"), "post": "yes"}
        refusal = admin.post(TASKS, form)
        assert "at most 2 at a time" in text(refusal)
        assert "post" not in hidden(refusal)


def test_exporting(admin, orm):
    load(orm, [task("a", result="=1+1", traceback="lone\ud800"), task("b", 1), task("left out")])
    sheet = confirm(admin, choose(admin, "export_csv", ["a", "b"]))
    assert sheet["Content-Disposition"] == 'attachment; filename="taskresults.csv"'
    rows = list(csv.DictReader(b"".join(sheet.streaming_content).decode().splitlines()))
    assert [(row["task_id"], row["result"]) for row in rows] == [("b", ""), ("a", "'=1+1")]

    lines = confirm(admin, choose(admin, "export_json_lines", ["a"]))
    row = json.loads(b"".join(lines.streaming_content))
    assert (row["result"], row["traceback"]) == ("=1+1", "lone\ud800")


def test_exporting_streams_under_asgi(sign_in, orm):
    load(orm, [task(f"t{n}") for n in range(250)])
    browser = sign_in(browser=AsyncClient())
    form = {"action": "export_json_lines", "_selected_action": "t1", "select_across": 1, "post": 1}

    async def download():
        response = await browser.post(TASKS, form)
        return [chunk.count(b"\n") async for chunk in response.streaming_content]

    assert async_to_sync(download)() == [100, 100, 50]


def test_running_again(admin, orm, app, client):
    captured = {"task_name": "add", "task_args": "[1, 2]", "task_kwargs": "{}", "queue": "sums"}
    masked = captured | {"task_args": '"(<secret>,)"'}
    load(orm, [task("a", **captured), task("b", **masked), task("c", **masked)])
    said = text(confirm(admin, choose(admin, "rerun_selected", ["a"], everything=True)))
    assert "Sent 1 task again" in said
    assert "2 tasks were not sent, such as c. Only a description" in said
    assert client.llen("sums") == 1
    with app.connection() as connection, connection.SimpleQueue("sums", no_ack=True) as queue:
        message = queue.get(timeout=10)
    assert (message.headers["task"], message.payload[:2]) == ("add", [[1, 2], {}])
    assert LogEntry.objects.get().object_id == "a"


def test_a_real_worker_obeys(admin, server, options, monkeypatch):
    with Worker(server.url, options, pool="solo", concurrency=1, result_extended=True) as worker:
        monkeypatch.setattr(TaskResultAdmin, "get_celery_app", lambda self, request: worker.app)
        worker.task("add").delay(0, 0).get(timeout=30)
        waiting = worker.task("add").apply_async((20, 22), countdown=3600)
        confirm(admin, choose(admin, "revoke_selected", [waiting.id]))
        eventually(lambda: TaskResult.objects.get(pk=waiting.id).status == "REVOKED")
        confirm(admin, choose(admin, "rerun_selected", [waiting.id]))
        eventually(TaskResult.objects.filter(result="42").exists)
    assert listed(admin.get(TASKS), "status") == ["SUCCESS", "REVOKED", "SUCCESS"]


@override_settings(USE_TZ=False, TIME_ZONE="America/New_York")
def test_select_all_reaches_into_the_repeated_hour(admin, orm):
    load(orm, [task("a", date_done=datetime(2026, 11, 1, 6, 30, tzinfo=UTC))])
    confirm(admin, choose(admin, "delete_selected", ["a"], everything=True))
    assert orm.tasks.get("a") is None
