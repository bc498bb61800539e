"""What only Celery's signals can tell: that a task is being published, has begun, or has ended.

The PENDING row is written after the broker has taken the message, so a failed publish leaves none.
"""

import logging
import time
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

from celery import signals, states
from celery._state import get_current_task
from celery.app.task import Context
from celery.exceptions import NotRegistered
from kombu.exceptions import ContentDisallowed, DecodeError

from resultql.storage.changes import Change
from resultql.storage.errors import StoreError
from resultql.storage.store import Store

from . import calls, compat, lifecycle, masks, recording
from .canvas import chords_awaiting, names_by_id
from .chords import Chord
from .lifecycle import Event, Report
from .payloads import to_json
from .requests import attempt_of, begin_attempt, describe, parse_eta, stamps_of, successors_of
from .results import QUEUED
from .waiting import patience_of

if TYPE_CHECKING:
    from .backend import ResultQLBackend

logger = logging.getLogger("resultql.backend")

REST_AFTER_FAULT = 5.0  # seconds without tracking, so that an outage delays few publishes
# A chord lasts for days, so a member that is due sooner than this is not worth a round trip.
FAR_AHEAD = timedelta(hours=1)

# Options that reach a worker only as headers: AMQP drops properties that it does not know.
OPTIONS_AS_HEADERS = ("periodic_task_name", "argsrepr", "kwargsrepr")


class Publish(NamedTuple):
    backend: ResultQLBackend
    task_id: str
    began: float  # by the monotonic clock


_publishing: ContextVar[Publish | None] = ContextVar("publishing", default=None)
_resting_until: WeakKeyDictionary[Store, float] = WeakKeyDictionary()


def expect_publish(backend: ResultQLBackend, task_id: str) -> None:
    """The signals do not name the app, but its backend is told first unless it stores nothing."""
    _publishing.set(Publish(backend, task_id, time.monotonic()))


def expect_later(backend: ResultQLBackend, task_ids: Iterable[str]) -> None:
    """A new call will use these ids, and a waiter may read their rows before it writes to them."""
    if task := get_current_task():  # what the running task leads to is no new call
        known = successors_of(task.request)
        task_ids = [id for id in task_ids if id not in known and id != task.request.id]
    _briefly(backend.store, partial(lifecycle.forget_outcomes, backend.store, task_ids))


def _briefly(store: Store, step: Callable[[], object]) -> None:
    """Take a step that a publish can do without. It is neither retried nor allowed to raise."""
    if time.monotonic() < _resting_until.get(store, 0):
        return
    try:
        with patience_of(0):
            step()
    except StoreError as error:
        _resting_until[store] = time.monotonic() + REST_AFTER_FAULT
        logger.warning("Queued tasks go unrecorded for %g s: %s", REST_AFTER_FAULT, error)


def _as_request(body: Any, headers: dict[str, Any]) -> Any:
    """A message in the shape that a worker's request has."""
    request = SimpleNamespace(
        id=None, retries=0, eta=None, group=None, chord=None, chain=None, replaced_task_nesting=0
    )
    if isinstance(body, dict):  # protocol 1
        vars(request).update({**body, **headers}, headers=headers)
    else:
        vars(request).update(headers, args=body[0], kwargs=body[1], headers=headers)
        vars(request).update(body[2] or {})
    return request


def _expected(message: Any) -> Publish | None:
    publish = _publishing.get()
    return publish if publish and publish.task_id == str(message.id) else None


def _backend_of(owner: Any) -> ResultQLBackend | None:
    """The backend of a task or an app, if it is ours."""
    from .backend import ResultQLBackend  # it imports this module

    return owner.backend if isinstance(owner.backend, ResultQLBackend) else None


def _before_publish(body: Any, headers: Any, properties: Any, **_: Any) -> None:
    for name in OPTIONS_AS_HEADERS:
        if properties.get(name) is not None:
            headers.setdefault(name, properties[name])
    message, task = _as_request(body, headers), get_current_task()
    if task and task.request.id and _continue_call(task, message, properties):
        return
    if message.retries and calls.HEADER in headers:
        return  # a worker's main process is retrying a task whose process it lost
    headers[calls.HEADER] = calls.new_token()
    publish = _expected(message)
    if publish and publish.backend.extended:
        masks.mark_call(publish.backend.app, message, properties)
    elif message.chain or message.chord or getattr(message, "callbacks", None):
        masks.mark_chain(message)  # a worker may store arguments, though this process does not
    if publish:
        backend = publish.backend
        if not backend.store.config.track_pending:
            expect_later(backend, [publish.task_id])
        if message.chain:
            expect_later(backend, names_by_id(message.chain))


def _continue_call(task: Any, message: Any, options: Any) -> bool:
    """Pass the token and the masks on to a retry, a replacement or a successor of a running task.

    Returns False if the message is none of these, but a call of its own.
    """
    running, token = task.request, calls.token_of(task.request)
    replaces = compat.is_replacing()
    again = message.id == running.id and not replaces
    if not (again or replaces or str(message.id) in successors_of(running)):
        return False

    if again and message.retries:
        if token:
            message.headers[calls.HEADER] = token
        if attempt := attempt_of(running):
            attempt["next_eta"] = message.eta
    else:
        message.headers[calls.HEADER] = calls.token_after(token) if token else calls.new_token()

    if again:
        masks.mark_retry(task.app, message, options, running)
    else:
        masks.mark_successor(task.app, message, options, running, replaces)
    return True


def _after_publish(body: Any, headers: Any, exchange: Any, routing_key: Any, **_: Any) -> None:
    message = _as_request(body, headers)
    if not (publish := _expected(message)):
        return
    _publishing.set(None)
    backend = publish.backend
    if message.eta and (message.chord or message.chain):
        _prolong_chords(backend, message)
    if not backend.store.config.track_pending:
        return
    if task := backend.app._tasks.get(message.task):
        ignored = task.ignore_result and getattr(message, "ignore_result", None) is None
        if ignored or getattr(task.backend, "store", None) is not backend.store:
            return
    message.delivery_info = {"exchange": exchange, "routing_key": routing_key}
    _record_published(publish, message)


def _prolong_chords(backend: ResultQLBackend, message: Any) -> None:
    eta = parse_eta(backend.app, message.eta)
    if eta and eta > datetime.now(UTC) + FAR_AHEAD:
        options = {"chord": message.chord, "group_id": message.group, "chain": message.chain}
        for group_id in chords_awaiting(options):
            chord = Chord(backend.store, group_id, backend.expiry.chord_lifetime(eta))
            _briefly(backend.store, chord.prolong)


def _record_published(publish: Publish, message: Any) -> None:
    backend, store = publish.backend, publish.backend.store
    values = {**describe(backend.app, message, store.config, backend.extended), **QUEUED}
    if message.retries and (task := get_current_task()) and task.request.id == message.id:
        # The run that sends its own retry has yet to store RETRY. If this write makes the row, that
        # must not look as though the next attempt had overtaken it.
        values["retries"] = task.request.retries
    if stamps := stamps_of(message):
        values["meta"] = to_json(stamps, default=repr)
    lifetime = backend.expiry.lifetime(states.PENDING, values.get("eta"))
    change = Change(publish.task_id, values, lifetime=lifetime, message=b"PENDING")
    report = Report(
        Event.PUBLISHED, change, calls.token_of(message), message.retries, publish.began
    )
    _briefly(store, partial(lifecycle.apply, store, report))


def _before_run(task: Any, **_: Any) -> None:
    begin_attempt(task.request, time.monotonic())


def _after_run(task: Any, state: str | None = None, retval: Any = None, **_: Any) -> None:
    if state not in states.READY_STATES and (backend := _backend_of(task)):
        recording.record_end(backend, task, state, retval)


def _after_refusal(sender: Any, message: Any, exc: Any = None, **_: Any) -> None:
    """A worker has dropped a message that it cannot accept, such as one in a barred serializer."""
    headers = message.headers or {}
    if exc and headers.get("id") and (backend := _backend_of(sender.app)):
        known = {name: headers.get(name) for name in ("id", "task", calls.HEADER)}
        request, stored = Context(known | _canvas_of(message)), not headers.get("ignore_result")
        backend.mark_as_failure(headers["id"], exc, request=request, store_result=stored)


def _after_unknown_task(sender: Any, message: Any, exc: Any, id: str, **_: Any) -> None:
    """A worker that lacks a task fails it, but does not look for the tasks that wait for it."""
    if backend := _backend_of(sender.app):
        request = Context(_canvas_of(message), id=id)
        stored = not (message.headers or {}).get("ignore_result")
        backend.end_followers(request, NotRegistered(*exc.args), states.FAILURE, stored)


def _canvas_of(message: Any) -> dict[str, Any]:
    """The chain and the chord of a message that no task has received, if its body can be read."""
    try:
        request = _as_request(message.decode(), message.headers or {})
    except ContentDisallowed, DecodeError, LookupError, TypeError, ValueError:
        return {}
    names = ("chain", "chord", "group", "group_index")
    return {name: getattr(request, name, None) for name in names}


# Celery logs what a receiver raises, and carries on.
signals.before_task_publish.connect(_before_publish)
signals.after_task_publish.connect(_after_publish)
signals.task_prerun.connect(_before_run)
signals.task_postrun.connect(_after_run)
signals.task_rejected.connect(_after_refusal)
signals.task_unknown.connect(_after_unknown_task)
