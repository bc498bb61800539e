"""What `dumpdata` and `loaddata` keep of a row besides its fields."""

import io
import json
import time

import pytest
from django.core import serializers
from django.core.management import call_command
from django.test import override_settings

from resultql.django_integration.models import GroupResult, TaskResult
from resultql.storage.changes import Change
from tests.integration.operations.probes import assert_sound, using
from tests.rows import NOON, load, task

pytestmark = pytest.mark.usefixtures("sql")


def dumped(path):
    call_command("dumpdata", "resultql", format=path.suffix[1:], output=path)
    return path


def loaded(path):
    call_command("loaddata", path, stdout=(said := io.StringIO()))
    return said.getvalue()


@pytest.mark.parametrize("use_tz", [True, False])
@pytest.mark.parametrize("format", ["json", "jsonl", "xml"])
def test_each_row_keeps_its_deadline(orm, client, tmp_path, format, use_tz):
    load(orm, [task("soon")], lifetime=500)
    load(orm, [task("late")], lifetime=90_000)
    load(orm, [task("never")])
    group = {"content_type": "a", "content_encoding": "b", "date_created": NOON, "date_done": NOON}
    orm.groups.write(Change("g", group, lifetime=700))
    keys = [*map(orm.tasks.record_key, ("soon", "late", "never")), orm.groups.record_key("g")]
    before = [client.pexpiretime(key) for key in keys]
    with override_settings(USE_TZ=use_tz, TIME_ZONE="Asia/Tokyo"):
        dump = dumped(tmp_path / f"dump.{format}")
        client.flushall()
        time.sleep(0.3)
        loaded(dump)
    assert [client.pexpiretime(key) for key in keys] == pytest.approx(before, abs=150)
    assert (client.ttl(keys[2]), GroupResult.objects.count()) == (-1, 1)
    assert_sound()


def test_a_deadline_from_result_ttl_is_kept_too(orm, options, client, tmp_path):
    with using(options, RESULT_TTL=300):
        TaskResult.objects.create(task_id="a")
    dump = dumped(tmp_path / "dump.json")
    client.flushall()
    loaded(dump)
    assert 280 < client.ttl(orm.tasks.record_key("a")) <= 300


def test_a_fixture_replaces_the_deadline_of_a_stored_row(orm, client, tmp_path):
    load(orm, [task("expiring")], lifetime=500)
    load(orm, [task("lasting")])
    dump = dumped(tmp_path / "dump.json")
    load(orm, [task("expiring"), task("lasting")], lifetime=9000)
    loaded(dump)
    assert 480 < client.ttl(orm.tasks.record_key("expiring")) <= 500
    assert client.ttl(orm.tasks.record_key("lasting")) == -1


def test_a_row_whose_deadline_has_passed_is_not_brought_back(orm, tmp_path):
    load(orm, [task("lasting")])
    load(orm, [task("brief")], lifetime=500)
    rows = json.loads((dump := dumped(tmp_path / "dump.json")).read_text())
    rows[0]["fields"]["_deadline"] = NOON.replace(year=2020).isoformat()
    dump.write_text(json.dumps(rows))
    TaskResult.objects.all().delete()
    assert "Installed 1 object(s) (of 2)" in loaded(dump)
    for each in serializers.deserialize("json", dump.read_text()):
        each.save()
    assert [row.pk for row in TaskResult.objects.all()] == ["lasting"]
    assert_sound()


def test_a_row_that_expires_while_it_is_dumped_does_not_become_permanent(orm, client):
    load(orm, [task("a")], lifetime=500)
    row = TaskResult.objects.get()
    client.pexpireat(orm.tasks.record_key("a"), 1)
    (again,) = serializers.deserialize("json", serializers.serialize("json", [row]))
    time.sleep(0.01)
    again.save()
    assert orm.tasks.get("a") is None


def test_a_fixture_without_deadlines_loads_and_moves_none(orm, client, tmp_path):
    dates = {"date_created": NOON.isoformat(), "date_done": NOON.isoformat()}
    rows = [{"model": "resultql.taskresult", "pk": id, "fields": dates} for id in ("new", "old")]
    (dump := tmp_path / "dump.json").write_text(json.dumps(rows))
    load(orm, [task("old")], lifetime=500)
    assert "Installed 2 object(s)" in loaded(dump)
    assert client.ttl(orm.tasks.record_key("new")) == -1
    assert 480 < client.ttl(orm.tasks.record_key("old")) <= 500


def test_an_exception_that_no_traceback_names_is_kept(orm, client, tmp_path):
    load(orm, [task("a", status="FAILURE", exception="WorkerLostError")])
    dump = dumped(tmp_path / "dump.json")
    client.flushall()
    loaded(dump)
    assert TaskResult.objects.get().exception == "WorkerLostError"


def test_the_deadline_is_not_among_the_models_fields(tasks):
    names = [field.name for field in TaskResult._meta.fields]
    assert "_deadline" not in names
    assert len(tasks.values(*names)) == 6
