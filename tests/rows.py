"""Rows for tests that write to the store directly."""

from datetime import UTC, datetime, timedelta

from resultql.storage.changes import Change
from resultql.storage.schema import TASKS

NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)


def task(task_id, seconds=0, **values):
    """A whole row, done `seconds` after noon."""
    done = NOON + timedelta(seconds=seconds)
    return {
        **dict.fromkeys(field.name for field in TASKS.fields),
        "task_id": task_id,
        "status": "SUCCESS",
        "content_type": "application/json",
        "content_encoding": "utf-8",
        "date_created": done,
        "date_done": done,
        **values,
    }


def change(row, **options):
    values = {name: value for name, value in row.items() if name != "task_id"}
    return Change(row["task_id"], values, **options)


def load(store, rows, **options):
    store.tasks.write_many([change(row, **options) for row in rows])
