"""What only Celery's signals can tell: that a task was queued, and when it began.

The PENDING row is written after the broker has taken the message, so a failed publish leaves none.
A quick worker may get there first, which is why that write only ever creates a row.
"""

import logging
import time
from contextlib import suppress
from contextvars import ContextVar
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from celery import signals, states
from celery._state import get_current_task

from resultql.storage.changes import Change, if_new_without, if_version
from resultql.storage.errors import StoreError
from resultql.storage.record import to_bytes
from resultql.storage.schema import VERSION
from resultql.storage.scripts import command
from resultql.storage.store import Store

from . import listeners
from .arguments import UNMASKED, fingerprint, masks
from .payloads import to_json
from .requests import attempt_of, begin_attempt, describe, stamps_of
from .results import QUEUED
from .waiting import patience_of

if TYPE_CHECKING:
    from .backend import ResultQLBackend

logger = logging.getLogger("resultql.backend")

REST_AFTER_FAULT = 5.0  # seconds without tracking, so that an outage delays few publishes
WITHDRAWN_FOR = 60  # seconds; far longer than a publisher's write can be late

REPLACED = "Replaced by new task"  # why `Task.replace` raises `Ignore`; the id lives on

# Options that reach a worker only as headers: AMQP drops properties that it does not know.
OPTIONS_AS_HEADERS = ("periodic_task_name", "argsrepr", "kwargsrepr")

# The signals do not name the app, but its backend is called first unless the result is ignored.
publishing: ContextVar[tuple[ResultQLBackend, str] | None] = ContextVar("publishing", default=None)
_resting_until: WeakKeyDictionary[Store, float] = WeakKeyDictionary()


def withdraw(store: Store, task_id: str) -> None:
    """Remove the waiting row of a task that will store no result, even if it is yet to come."""
    try:
        row = store.tasks.get(task_id, ("status",))
        if row is None and store.config.track_pending:
            store.server.call(command("SET", _withdrawn(store, task_id), 1, "EX", WITHDRAWN_FOR))
            row = store.tasks.get(task_id, ("status",))
        if row and row["status"] in (states.PENDING, states.RETRY):
            store.tasks.remove_versions({task_id: row[VERSION.name]})
    except StoreError as error:  # no reason to fail a task that wants nothing stored
        logger.warning("Task %s may stay listed as queued: %s", task_id, error)


def _withdrawn(store: Store, task_id: str) -> bytes:
    """A key in the record's slot."""
    return to_bytes(f"{store.config.key_prefix}:withdrawn:") + store.tasks.record_key(task_id)


def _as_request(body: Any, headers: dict[str, Any]) -> Any:
    request = SimpleNamespace(id=None, retries=0, eta=None)
    if isinstance(body, dict):  # protocol 1
        vars(request).update({**body, **headers}, headers=headers)
    else:
        vars(request).update(headers, args=body[0], kwargs=body[1], headers=headers)
    return request


def _expecting(request: Any) -> ResultQLBackend | None:
    expected = publishing.get()
    return expected[0] if expected and expected[1] == str(request.id) else None


def _before_publish(body: Any, headers: Any, properties: Any, **_: Any) -> None:
    for name in OPTIONS_AS_HEADERS:
        if properties.get(name) is not None:
            headers.setdefault(name, properties[name])
    request, task = _as_request(body, headers), get_current_task()
    if request.retries and task and task.request.id == request.id:
        if hasattr(task.backend, "discard_pending"):
            _before_retry(task.backend, task.request, request)
    elif backend := _expecting(request):
        capturing = backend.extended and backend.store.config.capture_arguments
        if capturing and not masks(backend.app, request):
            headers[UNMASKED] = fingerprint(request)


def _before_retry(backend: ResultQLBackend, running: Any, retry: Any) -> None:
    if attempt := attempt_of(running):
        attempt["next_eta"] = retry.eta
    if backend.extended:  # Celery drops the caller's masks
        retry.headers.update(masks(backend.app, running) | masks(backend.app, retry))
    if not running.retries:
        _count_afresh(backend.store, str(running.id))


def _count_afresh(store: Store, task_id: str) -> None:
    """The retries of an earlier task with this id would make this one's RETRY look late."""
    with suppress(StoreError), patience_of(0):
        row = store.tasks.get(task_id, ("status", "retries"))
        if row and row["retries"] and row["status"] != states.SUCCESS:
            store.tasks.write(Change(task_id, {"retries": 0}, if_version(row[VERSION.name])))


def _after_publish(body: Any, headers: Any, exchange: Any, routing_key: Any, **_: Any) -> None:
    request = _as_request(body, headers)
    if not (backend := _expecting(request)):
        return
    publishing.set(None)
    if not backend.store.config.track_pending:
        return
    if task := backend.app._tasks.get(request.task):
        ignored = task.ignore_result and getattr(request, "ignore_result", None) is None
        if ignored or getattr(task.backend, "store", None) is not backend.store:
            return
    request.delivery_info = {"exchange": exchange, "routing_key": routing_key}
    _record(backend, request)


def _record(backend: ResultQLBackend, request: Any) -> None:
    store, task_id = backend.store, str(request.id)
    if time.monotonic() < _resting_until.get(store, 0):
        return
    values = {**describe(backend.app, request, store.config, backend.extended), **QUEUED}
    if stamps := stamps_of(request):
        values["meta"] = to_json(stamps, default=repr)
    lifetime = backend.expiry.lifetime(states.PENDING, values.get("eta"))
    try:
        with patience_of(0):
            guard = if_new_without(_withdrawn(store, task_id))
            change = Change(task_id, values, guard, lifetime, to_bytes(states.PENDING))
            outcome = store.tasks.write(change)
    except StoreError as error:
        _resting_until[store] = time.monotonic() + REST_AFTER_FAULT
        logger.warning("Queued tasks go unrecorded for %g s: %s", REST_AFTER_FAULT, error)
    else:
        listeners.saved(store.tasks, change, outcome)


def _before_run(task: Any, **_: Any) -> None:
    begin_attempt(task.request, time.monotonic())


def _after_run(task: Any, state: str | None = None, retval: Any = None, **_: Any) -> None:
    """`mark_as_done` and `mark_as_failure` see to the runs that end in a result."""
    if state == states.IGNORED:
        abandoned = str(retval) != REPLACED and "recorded" not in (attempt_of(task.request) or ())
    else:
        silent = task.ignore_result and not task.store_errors_even_if_ignored
        abandoned = state == states.RETRY and silent
    if abandoned and (discard := getattr(task.backend, "discard_pending", None)):
        discard(task.request.id, task.request)


# Celery logs what a receiver raises, and carries on.
signals.before_task_publish.connect(_before_publish)
signals.after_task_publish.connect(_after_publish)
signals.task_prerun.connect(_before_run)
signals.task_postrun.connect(_after_run)
