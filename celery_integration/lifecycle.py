"""The life of a task's row, as one state machine. Every write that Celery causes goes through it.

                 ┌── requeued or replaced ──┐
                 ▼                          │
    no row ─▶ PENDING ─▶ STARTED, or a state of the task's own ─▶ SUCCESS, FAILURE or REVOKED
                                   ▲        │
                                   └ RETRY ◀┘

A row may skip any state. An unfinished row is removed when its call ends without an outcome to
store. A row describes one call, the latest under its id, and a new call starts it afresh.

`transition` decides what a report does to a row. The usual report finds no row or an unfinished
one of its own call, and is written in one round trip under a guard that says so. If the guard
refuses it, the row is read, `transition` decides, and the write is made on that version of the row.
"""

import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from typing import Any

from celery.states import PENDING, READY_STATES, RETRY, STARTED, SUCCESS

from resultql.storage.changes import (
    Change,
    Earliest,
    Guard,
    IfAbsent,
    Now,
    Rising,
    Same,
    if_new_without,
    if_version,
    unless,
)
from resultql.storage.record import Row, to_bytes, to_micros
from resultql.storage.schema import CALL, EARLIER_CALLS, TASKS, VERSION, Role
from resultql.storage.scripts import Command, command
from resultql.storage.store import Store

from . import listeners

REMEMBERED_CALLS = 16
WITHDRAWN_FOR = 60  # seconds; far longer than a write can be late

_DECIDING = ("status", "retries", "date_done", CALL.name, EARLIER_CALLS.name)
_UNFINISHED = unless(TASKS, "status", *READY_STATES)
_STORED_AND_UNFINISHED = unless(TASKS, "status", None, *READY_STATES)
_UNFINISHED_AND_NOT_RETRYING = unless(TASKS, "status", RETRY, *READY_STATES)
# A task that is replaced hands its id on to a new call, which keeps these and the custom tags.
_HANDED_ON = ("date_created", "parent_id", "periodic_task_name")
_RANDOM_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")


class Event(Enum):
    PUBLISHED = auto()  # the broker has taken the message
    RAN = auto()  # a run has reached a state
    REQUEUED = auto()  # a run has ended, and has left the call to a message in the broker
    DECLARED = auto()  # a state is set from outside any run, as for a message that has expired
    REVOKED_BY_ID = auto()  # a worker has heard of a revoke, and may know nothing of the task
    IGNORED = auto()  # a run has raised `Ignore` without choosing a state
    UNSTORED = auto()  # the call has an outcome that is not to be stored


class Step(Enum):
    KEEP = auto()  # the row stays as it is
    UPDATE = auto()  # it takes the report's values, and keeps its others
    RESTART = auto()  # it takes the report's values, and loses those of the earlier call
    REMOVE = auto()


@dataclass(slots=True)
class Report:
    event: Event
    change: Change  # what to write. For an event that only removes, it gives just the id.
    call: str | None = None  # the call's token, if it is known
    retries: int | None = None  # of the attempt that the report is about
    began: float | None = None  # when the publish or the run began, by the monotonic clock
    replaces: bool = False  # the call has taken over the id of a task that was replaced

    @property
    def state(self) -> str | None:
        return self.change.values.get("status")

    @property
    def removes(self) -> bool:
        return self.event in (Event.IGNORED, Event.UNSTORED)


def transition(row: Row, report: Report, is_older: Callable[[], bool]) -> Step:
    """`is_older` tells whether the row was last written before the report's `began`."""
    event, state, new_state = report.event, row["status"], report.state
    finished, removes = state in READY_STATES, report.removes

    def is_late() -> bool:
        return new_state not in READY_STATES and report.began is not None and not is_older()

    if report.call and report.call != row[CALL.name]:
        if report.call in _earlier_calls(row):
            return Step.KEEP
        if removes:
            if row[CALL.name] and not report.replaces:
                return Step.KEEP
        elif row[CALL.name]:
            return Step.RESTART
        elif finished:
            # A writer that knows no tokens may have finished this very call already.
            return Step.KEEP if is_late() else Step.RESTART

    # From here on, the row and the report are of one call.
    if state == SUCCESS or event is Event.PUBLISHED:
        return Step.KEEP
    # A run publishes its retry first, so the next attempt may have reported already.
    overtaken = report.retries is not None and (row["retries"] or 0) > report.retries
    if overtaken and (removes or event is Event.REQUEUED or new_state == RETRY):
        return Step.KEEP
    if not finished:
        if event is Event.IGNORED and state not in (PENDING, STARTED, RETRY):
            return Step.KEEP
        return Step.REMOVE if removes else Step.UPDATE

    # FAILURE and REVOKED give way to another outcome or a later run, but not to the last progress
    # of the run that they ended.
    if event is Event.RAN:
        return Step.KEEP if is_late() else Step.UPDATE
    return Step.UPDATE if event is Event.DECLARED else Step.KEEP


def apply(store: Store, report: Report) -> bool:
    """Bring the row up to date with a report. Returns whether the report has taken effect."""
    if report.call and report.state:
        report.change.values = {**report.change.values, CALL.name: report.call}
    while True:
        if (usual := _usual_change(store, report)) and _write(store, usual):
            return True
        if report.event is Event.PUBLISHED and report.retries:
            return False  # a retry is no new call, so the row that is there stays
        row = store.tasks.get(report.change.id, _DECIDING)
        settled = _apply_to_row(store, row, report) if row else _apply_to_no_row(store, report)
        if settled is not None:
            return settled


def _apply_to_row(store: Store, row: Row, report: Report) -> bool | None:
    """None if another write came between, so that the report must be considered again."""
    task_id, version = report.change.id, row[VERSION.name]
    match transition(row, report, partial(_is_older, store, row, report)):
        case Step.KEEP:
            if report.removes and report.call not in (None, row[CALL.name], *_earlier_calls(row)):
                # The call has ended before its publisher could restart the row, which now must not.
                barred = {EARLIER_CALLS.name: _remembering(report.call, row)}
                if not store.tasks.write(Change(task_id, barred, if_version(version))):
                    return None
            return False
        case Step.REMOVE:
            # The last attempt's RETRY may be yet to come. So may the publisher's PENDING, if the
            # run was quick enough to make the row itself.
            outran = store.config.track_pending and report.call and row["status"] != PENDING
            if report.retries or outran:
                _mark_withdrawn(store, report)
            return bool(store.tasks.remove_versions({task_id: version})) or None
        case Step.RESTART:
            values = _restarted(store, row, report)
        case Step.UPDATE:
            values = _updated(row, report)
    return _write(store, replace(report.change, values=values, guard=if_version(version))) or None


def _apply_to_no_row(store: Store, report: Report) -> bool | None:
    """A call that leaves no row may end before its PENDING or RETRY is written, and bars those.

    None if the row has come or gone meanwhile.
    """
    if report.removes:
        if not (store.config.track_pending or report.retries):
            return False
        _mark_withdrawn(store, report)
    elif report.state == RETRY:
        if _write(store, replace(report.change, guard=_if_new_and_not_withdrawn(store, report))):
            return True
    elif report.event in (Event.PUBLISHED, Event.REQUEUED):
        return False
    else:
        return None  # the row that refused the usual write has gone since
    return None if store.tasks.get(report.change.id, ()) else False


def forget_outcomes(store: Store, task_ids: Iterable[str]) -> None:
    """Remove the finished rows of ids that a new call will use, but will not write to at once.

    Otherwise `get()` would return the earlier outcome. Celery's random ids are taken to be new.
    """
    if chosen := [task_id for task_id in task_ids if not _RANDOM_ID.fullmatch(task_id)]:
        rows = store.tasks.get_many(chosen, ("status",))
        finished = {id: x[VERSION.name] for id, x in rows.items() if x["status"] in READY_STATES}
        store.tasks.remove_versions(finished)


def _usual_change(store: Store, report: Report) -> Change | None:
    """The report's change, under a guard that passes only where `transition` would update."""
    change, values = report.change, {**report.change.values}
    match report.event:
        case Event.PUBLISHED:
            guard = _if_new_and_not_withdrawn(store, report)
        case Event.RAN | Event.DECLARED if report.state == RETRY:
            guard = _STORED_AND_UNFINISHED
        case Event.RAN:
            guard = _UNFINISHED
        case Event.DECLARED | Event.REVOKED_BY_ID:
            guard = _UNFINISHED_AND_NOT_RETRYING
        case _:
            return None
    if report.call:
        values[CALL.name] = Same(report.call)
    if report.state == RETRY and report.retries is not None:
        values["retries"] = Rising(report.retries)
    return Change(change.id, values, guard, change.lifetime, change.message)


def _updated(row: Row, report: Report) -> dict[str, Any]:
    values = {**report.change.values}
    if report.event is not Event.RAN and row["status"] == RETRY and report.state in READY_STATES:
        values["date_started"] = None  # the wait for an attempt that never began is no duration
    return values


def _restarted(store: Store, row: Row, report: Report) -> dict[str, Any]:
    fields = store.tasks.schema.fields
    values: dict[str, Any] = {x.name: None for x in fields if x.nullable and x.role is not Role.KEY}
    for name, value in report.change.values.items():
        if isinstance(value, IfAbsent):
            value = value.value
        values[name] = Now(value.ago) if isinstance(value, Earliest) else value
    if row["status"] not in READY_STATES:
        for name in (*_HANDED_ON, *store.config.tags):
            if name == "date_created" or values[name] is None:
                del values[name]
    if values["exception"] is None:
        del values["exception"]  # so that it is derived from the traceback
    values[EARLIER_CALLS.name] = _remembering(row[CALL.name], row)
    return values


def _write(store: Store, change: Change) -> bool:
    outcome = store.tasks.write(change)
    listeners.saved(store.tasks, change, outcome)
    return bool(outcome)


def _mark_withdrawn(store: Store, report: Report) -> None:
    key = _withdrawn_key(store, report.change.id, report.call)
    store.server.call(command("SET", key, 1, "EX", WITHDRAWN_FOR))


def _if_new_and_not_withdrawn(store: Store, report: Report) -> Guard:
    """A worker that does not know the call's token withdraws it by its id alone."""
    calls = (report.call, None)
    return if_new_without(*(_withdrawn_key(store, report.change.id, call) for call in calls))


def _withdrawn_key(store: Store, task_id: str, call: str | None) -> bytes:
    """A key in the record's slot."""
    prefix = to_bytes(f"{store.config.key_prefix}:withdrawn:{call or ''}")
    return prefix + store.tasks.record_key(task_id)


def _earlier_calls(row: Row) -> list[str]:
    return str(row[EARLIER_CALLS.name] or "").split()


def _remembering(call: str | None, row: Row) -> str | None:
    return " ".join(filter(None, [call, *_earlier_calls(row)][:REMEMBERED_CALLS])) or None


def _is_older(store: Store, row: Row, report: Report) -> bool:
    """By Redis's clock. The time that its reply takes counts against the row being older."""
    key = store.tasks.record_key(report.change.id)
    seconds, micros = store.server.call(Command(key, ("TIME",)))
    elapsed = time.monotonic() - (report.began or 0)
    return to_micros(row["date_done"]) < int(seconds) * 10**6 + int(micros) - elapsed * 1e6
