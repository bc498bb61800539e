"""From what Celery says about a run to a report for the state machine in `lifecycle.py`."""

import logging
import sys
from traceback import format_exception
from typing import TYPE_CHECKING, Any

from celery import states
from celery._state import get_current_task
from celery.app.trace import get_actual_ignore_result
from celery.exceptions import TaskError

from resultql.storage.changes import Change, IfAbsent
from resultql.storage.errors import StoreError

from . import calls, compat, lifecycle, results
from .dispatch import unpublished
from .lifecycle import Event, Report
from .payloads import Payload
from .requests import Attempt, attempt_of, describe, parse_eta

if TYPE_CHECKING:
    from .backend import ResultQLBackend

logger = logging.getLogger("resultql.backend")

REPLACED = "Replaced by new task"  # why `Task.replace` raises `Ignore`; the id lives on


def record_state(
    backend: ResultQLBackend,
    task_id: str,
    state: str,
    payload: Payload,
    request: Any,
    traceback: Any = None,
    exception: str | None = None,
) -> None:
    """`request` is the task's own, a stand-in for it, or None."""
    store, attempt = backend.store, attempt_of(request)
    if attempt and "ended" not in attempt:
        attempt.pop("success", None)
        if state == states.SUCCESS:
            # A success is final, and the task has yet to return. This one counts only if the run
            # ends without an outcome to store, and until then it is progress.
            attempt["success"], state = list(payload), states.STARTED

    values = results.dates(state, attempt)
    values["status"] = state
    values["result"], values["content_type"], values["content_encoding"] = payload
    values["traceback"] = results.bounded(traceback) if traceback else None
    if exception:
        values["exception"] = exception
    meta = results.dump_meta(backend.codec, request)
    if request is None:
        values["meta"] = IfAbsent(meta)
    else:
        values.update(describe(backend.app, request, store.config, backend.extended), meta=meta)
    if "task_name" not in values and (name := unpublished.get({}).get(task_id)):
        values["task_name"] = IfAbsent(name)

    report = Report(Event.DECLARED, Change(task_id, values), retries=values.get("retries"))
    report.call = _call_of(request, attempt)
    if attempt:
        report.event = Event.RAN
        if attempt.get("state") not in states.READY_STATES:  # a run may revise its own outcome
            report.began = attempt["began"]
        if state == states.RETRY and "next_eta" in attempt:
            values["eta"] = parse_eta(backend.app, attempt["next_eta"])
    elif state == states.REVOKED and request is None:
        report.event = Event.REVOKED_BY_ID
    elif state == states.REVOKED and report.retries is not None:
        # A worker has discarded the message, so the attempt that it stands for never ran.
        values["retries"], values["date_started"] = max(report.retries - 1, 0), None
    report.change.lifetime = backend.expiry.lifetime(state, values.get("eta"))
    report.change.message = results.announcement(state, payload)
    if lifecycle.apply(store, report) and attempt:
        attempt["state"] = state


def record_unstored(backend: ResultQLBackend, task_id: str, request: Any, state: str) -> None:
    """A call has reached `state`, and Celery does not store that, as the result is ignored."""
    attempt = attempt_of(request)
    if state == states.SUCCESS and attempt and "success" in attempt:
        record_state(backend, task_id, state, Payload(*attempt["success"]), request)
    else:
        _withdraw(backend, Event.UNSTORED, task_id, request)


def record_end(backend: ResultQLBackend, task: Any, state: str | None, outcome: Any) -> None:
    """A run is over. This sees to the endings of which Celery tells the backend nothing."""
    request = task.request
    task_id, attempt = str(request.id), attempt_of(request)
    if attempt is None:
        return
    attempt["ended"] = True
    match state:
        case states.IGNORED if str(outcome) == REPLACED or "next_eta" in attempt:
            _requeue(backend, request, attempt)
        case states.IGNORED if "success" in attempt:
            record_state(backend, task_id, states.SUCCESS, Payload(*attempt["success"]), request)
        case states.IGNORED if attempt.get("state") in (None, states.STARTED):
            _withdraw(backend, Event.IGNORED, task_id, request)
        case states.IGNORED if attempt["state"] in states.PROPAGATE_STATES:
            _end_followers(backend, task, attempt["state"])
        case states.RETRY if not _stores_errors(task):
            _withdraw(backend, Event.UNSTORED, task_id, request)
        case states.REJECTED | None if request.is_eager:
            # No worker reports these. The state is None when the error goes to the caller.
            error = outcome or sys.exception()
            if _stores_errors(task):
                traceback = "".join(format_exception(error))
                backend.store_result(task_id, error, states.FAILURE, traceback, request)
            else:
                _withdraw(backend, Event.UNSTORED, task_id, request)
        case states.REJECTED if outcome.requeue:
            _requeue(backend, request, attempt)


def _end_followers(backend: ResultQLBackend, task: Any, state: str) -> None:
    """The task has declared itself failed or revoked, and its row has the reason."""
    request = task.request
    if request.chord or request.chain:
        reason = backend.get_task_meta(request.id, cache=False)["result"]
        error = reason if isinstance(reason, BaseException) else TaskError()
        backend.end_followers(request, error, state, _stores_errors(task))


def _stores_errors(task: Any) -> bool:
    """As Celery decides it."""
    if get_actual_ignore_result(task, task.request):
        return bool(task.store_errors_even_if_ignored)
    return bool(task.store_eager_result or not task.request.is_eager)


def _requeue(backend: ResultQLBackend, request: Any, attempt: Attempt) -> None:
    if "state" in attempt:  # otherwise the row still says that the task is waiting
        values = {**results.QUEUED, "result": None, "traceback": None, "date_started": None}
        lifetime = backend.expiry.lifetime(states.PENDING)
        change = Change(str(request.id), values, lifetime=lifetime, message=b"PENDING")
        report = Report(Event.REQUEUED, change, _call_of(request, attempt), request.retries)
        lifecycle.apply(backend.store, report)


def _withdraw(backend: ResultQLBackend, event: Event, task_id: str, request: Any) -> None:
    attempt = attempt_of(request)
    if attempt and "state" not in attempt and _has_no_row(request):
        return  # so an ignored result costs no round trip
    report = Report(event, Change(task_id, {}), _call_of(request, attempt))
    report.retries = getattr(request, "__dict__", {}).get("retries")
    report.replaces = bool(getattr(request, "replaced_task_nesting", 0))
    try:
        lifecycle.apply(backend.store, report)
    except StoreError as error:  # no reason to fail a task that wants nothing stored
        logger.warning("Task %s may stay listed as queued: %s", task_id, error)


def _has_no_row(request: Any) -> bool:
    """Whether a run that has written nothing can be sure, without asking, that nobody else has."""
    if request.called_directly:
        return False  # this is a worker's main process, which does not know what the run wrote
    if request.is_eager:
        # An earlier attempt has removed what it wrote, unless it stored its RETRY.
        return not (request.retries and _stores_errors(get_current_task()))
    return bool(request.ignore_result and not request.retries and not request.replaced_task_nesting)


def _call_of(request: Any, attempt: Attempt | None) -> str | None:
    if attempt and getattr(request, "is_eager", False):
        # Nothing was published, so the first attempt is where a new call begins.
        return None if request.retries else attempt.setdefault("call", calls.new_token())
    if request is not None and not hasattr(request, "id"):
        return compat.unknown_task_headers().get(calls.HEADER)
    return calls.token_of(request)
