import json
import shutil
from datetime import datetime
from pathlib import Path

import pytest
from django.core.management import CommandError
from django.db import OperationalError

from resultql.cli.local_server import LocalServer
from resultql.django_integration.models import GroupResult, TaskResult
from resultql.storage.audit import audit
from resultql.storage.errors import NewerFormat
from resultql.storage.layout import FORMAT
from resultql.storage.store import Store
from tests.integration.operations.probes import assert_sound, many, rebuild_index, using
from tests.rows import load
from tests.workers import make_app

FORMATS = Path(__file__).with_name("formats")


def with_dates(row):
    dates = (name for name in ("date_created", "date_started", "date_done", "eta") if row.get(name))
    return row | {name: datetime.fromisoformat(row[name]) for name in dates}


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_store_of_each_format_opens_whole(server_program, number):
    expected = json.loads((FORMATS / f"{number}.json").read_text(), object_hook=with_dates)
    rows = sorted(expected["rows"], key=lambda row: row["date_done"])
    server = LocalServer(program=server_program)
    shutil.copy(FORMATS / f"{number}.rdb", server.folder / "dump.rdb")
    with server:
        for settings in expected["stores"]:
            with using(options := {**settings, "URL": server.url}) as store:
                assert [x for table in store.tables.values() for x in audit(table)] == []
                found = store.tasks.get_many([row["task_id"] for row in rows])
                assert [{x: found[row["task_id"]][x] for x in row} for row in rows] == rows
                listed = TaskResult.objects.order_by("date_done").values_list("pk", flat=True)
                assert [*listed] == [*(x["task_id"] for x in rows), "celery-done", "celery-failed"]
                assert TaskResult.objects.filter(status="FAILURE", queue="mail").count() == 35
                for name in ("result", "meta", "root_id", "traceback"):
                    stored = [row for row in rows if "1" in (row[name] or "")]
                    matching = TaskResult.objects.filter(**{f"{name}__contains": "1"})
                    assert matching.exclude(pk__startswith="celery-").count() == len(stored)
                assert GroupResult.objects.get().group_id == "celery-group"

                app = make_app("memory://", options)
                assert app.GroupResult.restore("celery-group", app=app).get(5) == [{"answer": 42}]
                assert repr(app.AsyncResult("celery-failed").result) == "KeyError('lost')"

                assert TaskResult.objects.filter(task_name="job.1").update(status="RETRY") == 28
                assert TaskResult.objects.filter(task_name="job.2").delete()[0] == 28
                load(store, many(130, "new"))
                assert_sound()
                assert rebuild_index("--check") == "Tasks: no drift.\nGroups: no drift.\n"


@pytest.fixture
def newer(orm, client):
    """A store that a later release has converted while this process was using it."""
    load(orm, many(3))
    for table in orm.tables.values():
        client.set(table.partitions[0].layout, json.dumps({"format": FORMAT + 1, "indexes": [7]}))
    before = {key: client.dump(key) for key in client.scan_iter()}
    yield orm
    assert {key: client.dump(key) for key in client.scan_iter()} == before


@pytest.mark.parametrize(
    "use",
    [
        lambda store: load(store, many(1)),
        lambda store: store.tasks.remove(["t0"]),
        lambda store: store.tasks.get("moved"),
        lambda store: store.tasks.get_many(["t0", "moved"]),
        lambda store: Store(store.config).tasks.get("t0"),
        lambda store: TaskResult.objects.count(),
        lambda store: list(TaskResult.objects.filter(status="FAILURE").iterator()),
        lambda store: GroupResult.objects.count(),
        lambda store: rebuild_index(),
        lambda store: rebuild_index("--check"),
    ],
)
def test_a_newer_format_is_refused(newer, use):
    with pytest.raises((NewerFormat, OperationalError, CommandError), match="Upgrade ResultQL"):
        use(newer)


def test_after_one_refusal_reads_by_id_are_refused_too(newer):
    for use in lambda: load(newer, many(1)), lambda: newer.tasks.get("t0"):
        with pytest.raises(NewerFormat, match=f"format {FORMAT + 1}.*up to format {FORMAT}"):
            use()
