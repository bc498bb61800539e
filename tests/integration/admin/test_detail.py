import base64
import pickle
from datetime import UTC, datetime, timedelta

import pytest
from django.contrib.admin.models import LogEntry
from django.test import override_settings

from resultql.django_integration.admin import TaskResultAdmin
from resultql.django_integration.models import GroupResult, TaskResult
from tests.integration.admin.pages import TASKS, configured, hidden, html, links, listed, text
from tests.rows import NOON, load, task

FORM = {"status": "SUCCESS", "content_type": "application/json", "content_encoding": "utf-8"}


def detail(id):
    return f"{TASKS}{id}/change/"


def test_payloads_are_readable(admin, orm):
    load(orm, [task("a", result='{"caf\\u00e9": [1]}', traceback="Traceback\n  File <x>")])
    page = admin.get(detail("a"))
    assert '{ "café": [ 1 ] }' in text(page)
    assert "Traceback\n  File &lt;x&gt;" in html(page)


def test_a_huge_value_keeps_its_two_ends(admin, orm):
    load(orm, [task("a", traceback=f"first{'x' * 3_000_000}last", result=f'"{"y" * 3_000_000}"')])
    page = admin.get(detail("a"))
    assert len(page.content) < 100_000
    assert all(part in text(page) for part in ("firstx", "xlast", "2,980,009 characters"))


class Trap:
    def __reduce__(self):
        return pytest.fail, ("unpickled",)


@pytest.mark.parametrize(
    ("content_type", "encoding", "result"),
    [
        ("application/json", "utf-8", "{broken"),
        ("application/json", "utf-8", "[" * 100_000),
        ("application/x-msgpack", "binary", "not base64!"),
        (
            "application/x-python-serialize",
            "binary",
            base64.b64encode(pickle.dumps(Trap())).decode(),
        ),
        ("nobody/knows", "rot13", "text"),
    ],
    ids=["broken", "deep", "msgpack", "pickle", "unknown"],
)
def test_an_undecodable_row_breaks_nothing(admin, orm, content_type, encoding, result):
    load(orm, [task("a", content_type=content_type, content_encoding=encoding, result=result)])
    assert content_type in text(admin.get(detail("a")))
    assert listed(admin.get(TASKS)) == ["a"]


def test_timeline(admin, orm):
    started = NOON + timedelta(seconds=2)
    rows = [
        task(id, 65, date_created=NOON, date_started=started, status=id)
        for id in ("SUCCESS", "STARTED")
    ]
    load(orm, rows)
    assert (
        "Created 2026-03-02 12:00:00.000 Started +2 s 2026-03-02 12:00:02.000 "
        "Finished +1 min 3 s 2026-03-02 12:01:05.000"
    ) in text(admin.get(detail("SUCCESS")))
    assert "Finished" not in text(admin.get(detail("STARTED")))


def test_relatives(admin, orm):
    children = [task(f"child{n:02}", n, parent_id="me") for n in range(25)]
    load(orm, [task("mum"), task("me", parent_id="mum", root_id="gone", group_id="g"), *children])
    GroupResult.objects.create(pk="g")
    page = admin.get(detail("me"))
    to = dict(links(html(page)))
    assert to["mum"] == detail("mum")
    assert "Root gone no result" in text(page)
    assert sum(label.startswith("child") for label in to) == 20
    assert len(listed(admin.get(to["All children"]))) == 25
    assert listed(admin.get(to["The tasks of g"])) == ["me"]
    assert "<Group: g>" in text(admin.get(to["Its saved result"]))


def test_no_edits_by_default(admin, orm):
    load(orm, [task("a")])
    assert 'name="_save"' not in html(admin.get(detail("a")))
    assert admin.post(detail("a"), FORM | {"status": "FAILURE"}).status_code == 403
    assert admin.get(f"{TASKS}add/").status_code == 403
    assert TaskResult.objects.get().status == "SUCCESS"


def test_an_edit_changes_only_what_was_edited(admin, orm):
    kept = {"traceback": " one\ntwo\n", "task_args": "nul\0", "task_kwargs": "x" * 50_000}
    load(orm, [task("a", result="1", **kept)])
    before = TaskResult.objects.values().get()
    with configured(ALLOW_EDITS=True):
        assert html(admin.get(detail("a"))).count("<textarea") == 1
        form = FORM | {"task_id": "b", "worker": "w", "traceback": " one\r\ntwo\r\n"}
        assert admin.post(detail("a"), form).status_code == 302
        assert TaskResult.objects.values().get() == before | {"worker": "w"}
        admin.post(detail("a"), form | {"status": "REVOKED"})
    assert TaskResult.objects.get(status="REVOKED").date_done > NOON


def test_adding(admin, sign_in):
    with configured(ALLOW_EDITS=True):
        assert 'name="task_id"' in html(admin.get(f"{TASKS}add/"))
        assert admin.post(f"{TASKS}add/", FORM | {"task_id": "a"}).status_code == 302
        assert "already exists" in text(admin.post(f"{TASKS}add/", FORM | {"task_id": "a"}))
        assert sign_in("view_taskresult").post(detail("a"), FORM).status_code == 403
    assert TaskResult.objects.get().pk == "a"


def test_deleting_returns_to_the_list(admin, orm):
    load(orm, [task("a"), task("b")])
    assert "Are you sure" in text(admin.get(f"{TASKS}a/delete/"))
    assert listed(admin.post(f"{TASKS}a/delete/", {"post": "yes"}, follow=True)) == ["b"]
    assert LogEntry.objects.get().object_id == "a"


def test_editing_in_the_list(admin, orm, monkeypatch):
    monkeypatch.setattr(TaskResultAdmin, "list_editable", ["status"])
    load(orm, [task("a", result="1")])
    with configured(ALLOW_EDITS=True):
        admin.post(TASKS, hidden(admin.get(TASKS)) | {"form-0-status": "REVOKED", "_save": ""})
    assert TaskResult.objects.values_list("status", "result").get() == ("REVOKED", "1")


def test_fields_may_share_a_line(admin, orm, monkeypatch):
    fields = [["status", "date_done"], ("task_args", "traceback")]
    monkeypatch.setattr(TaskResultAdmin, "fieldsets", [(None, {"fields": fields})])
    load(orm, [task("a", traceback="x" * 3_000_000)])
    assert "characters are not shown" in text(admin.get(detail("a")))
    with configured(ALLOW_EDITS=True):
        assert 'name="traceback"' in html(admin.get(f"{TASKS}add/"))


@pytest.mark.parametrize("use_tz", [True, False])
def test_a_task_that_is_due_at_the_end_of_time(admin, app, use_tz):
    id = app.send_task("send", eta=datetime.max.replace(tzinfo=UTC)).id
    with override_settings(USE_TZ=use_tz, TIME_ZONE="Asia/Tokyo"):
        assert listed(admin.get(TASKS)) == [id]
        assert "9999-12-30" in text(admin.get(detail(id)))
