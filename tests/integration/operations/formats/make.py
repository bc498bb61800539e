"""Writes the fixture of a new stored format: `python -m tests.integration.operations.formats.make`.

Run it once for each format, on the oldest supported Redis. No test runs it, and a fixture that has
been released never changes, so that later code really opens old bytes.
"""

import json
import shutil
from datetime import datetime
from pathlib import Path

from celery.result import AsyncResult, GroupResult

from resultql.cli.local_server import LocalServer
from resultql.storage.config import Config
from resultql.storage.layout import FORMAT
from resultql.storage.store import Store
from tests.integration.operations.deployments import connect
from tests.rows import NOON, load, task
from tests.workers import make_app

CENTURY = 100 * 365 * 86_400
STATES = ("SUCCESS", "FAILURE", "SUCCESS", "STARTED")

STORES = [
    {"KEY_PREFIX": "indexed", "TAGS": ["tenant"]},
    {"KEY_PREFIX": "partitioned", "TAGS": ["tenant"], "PARTITIONS": 3},
    {"KEY_PREFIX": "raw", "TAGS": ["tenant"], "DRIVER": "raw"},
    {"KEY_PREFIX": "keyed", "TAGS": ["tenant"], "DRIVER": "keyed"},
]


def many(size, stem="t"):
    return [
        task(f"{stem}{n}", n, status=STATES[n % 4], task_name=f"job.{n % 5}", queue="mail")
        for n in range(size)
    ]


def rows():
    texts = ("periodic_task_name", "worker", "queue", "tenant", "parent_id", "root_id", "group_id")
    whole = task(
        "every field: {é}*\n\ud800",
        -1,
        **{name: f"{name} ✓" for name in texts},
        status="FAILURE",
        task_name="a-b:c",
        task_args=json.dumps(["x" * 5000]),
        task_kwargs="{}",
        traceback="KeyError: 1",
        exception="KeyError",
        meta='{"children": []}',
        result="",
        retries=3,
        eta=NOON,
        date_started=NOON.replace(year=1969, microsecond=1),
    )
    return [{"tenant": None, **row} for row in (whole, *many(140))]


def fill(settings):
    store = Store(Config.parse(settings))
    load(store, many(10, "removed"))
    load(store, rows()[:100])
    load(store, rows()[100:], lifetime=CENTURY)
    store.tasks.remove(row["task_id"] for row in many(10, "removed"))
    app = make_app("memory://", settings, result_expires=0)
    app.backend.mark_as_done("celery-done", {"answer": 42})
    app.backend.mark_as_failure("celery-failed", KeyError("lost"))
    GroupResult("celery-group", [AsyncResult("celery-done", app=app)], app=app).save()


if __name__ == "__main__":
    stem = Path(__file__).with_name(str(FORMAT))
    with stem.with_suffix(".json").open("x") as file, LocalServer() as server:
        for settings in STORES:
            fill({**settings, "URL": server.url})
        connect(server).save()
        shutil.copy(server.folder / "dump.rdb", stem.with_suffix(".rdb"))
        json.dump({"stores": STORES, "rows": rows()}, file, default=datetime.isoformat)
