"""Creating the row of a task that has just been sent.

On django-celery-results a task has no row until it ends, so programs create one after `delay()`.
Here Celery has written one already. The first insert claims that row: it adds its own values, and
keeps the state if that is further on. Any later insert is a duplicate.

A row can be claimed while it is as its publisher wrote it. A quick worker may have moved it on, so
the process that sent the task can claim it in any state, for a short while.
"""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import takewhile
from typing import Any

from celery import signals, states

from resultql.storage.changes import Change, if_version
from resultql.storage.record import Row
from resultql.storage.schema import VERSION
from resultql.storage.table import INSERTED, Table

JUST_SENT_SECONDS, JUST_SENT_TASKS = 60, 10_000

# The fields that describe one state, and so are taken or left together.
OF_A_STATE = frozenset(
    (
        *("status", "result", "content_type", "content_encoding", "traceback", "exception"),
        *("meta", "date_started", "date_done"),
    )
)
_DECIDING = ("status", "date_created", "date_done", INSERTED.name)

_sent: deque[tuple[float, str]] = deque(maxlen=JUST_SENT_TASKS)


def _note_sent(body: Any, headers: Any, **_: Any) -> None:
    message = body if isinstance(body, dict) else headers  # a dict in protocol 1
    _sent.append((time.monotonic(), str(message.get("id"))))


signals.after_task_publish.connect(_note_sent)


def is_queued(values: Mapping[str, Any]) -> bool:
    return bool(values.get("status") == states.PENDING)


def _is_placeholder(row: Row) -> bool:
    """Whether only its publisher has written the row. It gives both dates the same value."""
    return is_queued(row) and row["date_created"] == row["date_done"]


def _can_be_claimed(rows: Iterable[Row], key: str) -> Iterator[tuple[Row, bool]]:
    just_sent = None
    for row in rows:
        if row[INSERTED.name]:
            yield row, False
        elif _is_placeholder(row):
            yield row, True
        else:
            just_sent = _just_sent() if just_sent is None else just_sent
            yield row, row[key] in just_sent


def _just_sent() -> set[str]:
    since = time.monotonic() - JUST_SENT_SECONDS
    return {id for _, id in takewhile(lambda each: each[0] > since, reversed(_sent.copy()))}


def _has_states(table: Table) -> bool:
    """Groups have no state, and no row until one is saved."""
    return "status" in table.schema.by_name


def claimable(table: Table, ids: Iterable[str]) -> dict[str, bool]:
    """For each of the ids that has a row, whether an insert would claim it."""
    key = table.schema.key
    if not _has_states(table):
        return {row[key]: False for row in table.read(ids, ())}
    return {row[key]: free for row, free in _can_be_claimed(table.read(ids, _DECIDING), key)}


def claim(table: Table, inserts: Mapping[str, Change]) -> dict[str, Row]:
    """Make the inserts whose rows can be claimed. Returns the rows as they then are, by id."""
    key, claimed = table.schema.key, dict[str, Row]()
    fields = (*(field.name for field in table.schema.fields), INSERTED.name)
    pending = list(inserts) if _has_states(table) else []
    while pending:  # again for the rows that a worker wrote to in between
        gone: list[str] = []
        rows = table.read(pending, fields, on_missing=gone.extend)
        stored = {row[key]: row for row, free in _can_be_claimed(rows, key) if free}
        changes = [inserts[id] for id in gone] + [
            Change(id, _additions(row, inserts[id].values), if_version(row[VERSION.name]))
            for id, row in stored.items()
        ]
        pending = []
        for change, done in zip(changes, table.write_many(changes), strict=True):
            if done:
                claimed[change.id] = {**stored.get(change.id, {}), **change.values}
            else:
                pending.append(change.id)
    return claimed


def _additions(row: Row, given: Mapping[str, Any]) -> dict[str, Any]:
    """What a worker has written stays, as it would have overwritten the insert."""
    values = {name: value for name, value in given.items() if value not in (None, "")}
    del values["date_created"]
    if is_queued(row):
        return values
    further = given["status"] in states.READY_STATES and row["status"] not in states.READY_STATES
    if further:
        values.setdefault("result", None)  # the progress of the state that it ends
    return {
        name: value
        for name, value in values.items()
        if (further if name in OF_A_STATE else row[name] is None)
    }
