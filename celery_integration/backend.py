"""The result backend: Celery's interface, each part of it handed to the module that knows how."""

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from celery import maybe_signature, states
from celery._state import get_current_task
from celery.app.task import Context
from celery.backends.base import Backend
from celery.exceptions import MaxRetriesExceededError, TaskError, TaskRevokedError
from celery.result import ResultSet, result_from_tuple
from celery.utils.functional import _regen
from kombu.exceptions import EncodeError

from resultql.storage.census import SWEEP
from resultql.storage.changes import Change
from resultql.storage.errors import Unavailable
from resultql.storage.record import Row, to_text
from resultql.storage.store import Store
from resultql.storage.topology import masked

from . import listeners, recording, results, tracking
from .arguments import without_arguments
from .callbacks import Callbacks, callbacks_for, give_way
from .canvas import leave_errbacks_to_outer_chord, names_by_id, tasks_in
from .chords import Chord, Claim, Part
from .compat import hide_urls_in_reports, pool_began
from .dispatch import dispatch, fail_lost, naming, shape_of
from .expiry import Expiry
from .payloads import Codec, Payload, check_size
from .requests import attempt_of, begin_attempt
from .results import Meta
from .settings import locator
from .waiting import follow

hide_urls_in_reports()


class ResultQLBackend(Backend):  # type: ignore[misc]
    """Holds no connection and no waiter's state, so it is cheap, and safe to share and to fork."""

    is_async = True
    supports_autoexpire = True
    supports_failure_expires = True
    supports_native_join = True
    supports_result_compression = True

    def __init__(self, app: Any, url: str | None = None, **options: Any) -> None:
        super().__init__(app, url=url, **options)
        self._locate = locator(app, url)
        self.codec = Codec(self.serializer, app.conf.result_compression, self.accept)
        self.expiry = Expiry.of(app.conf, self.expires)
        self._assigned, self._extended = app.conf.changes, app.conf.result_extended

    @property
    def store(self) -> Store:
        return self._locate()

    @property
    def extended(self) -> bool:
        """A full look-up is slow for every write, so only a later assignment is followed."""
        return bool(self._assigned.get("result_extended", self._extended))

    def as_uri(self, include_password: bool = False) -> str:
        url = self.store.config.url
        return f"resultql+{url if include_password else masked(url)}"

    def exception_safe_to_retry(self, exc: BaseException) -> bool:
        return isinstance(exc, Unavailable)

    def __reduce__(self, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        own = {"url": self.url, "expires": self.expires, "serializer": self.serializer}
        return super().__reduce__(args, {**(kwargs or {}), **own})

    # Writing states

    def store_result(
        self,
        task_id: Any,
        result: Any,
        state: str | None,
        traceback: str | None = None,
        request: Any = None,
        **options: Any,
    ) -> Any:
        """Celery's own adds only a retry loop, which takes time to set up even when it is off."""
        if self.always_retry:
            return super().store_result(task_id, result, state, traceback, request, **options)
        prepared = self.encode_result(result, state)
        return self._store_result(task_id, prepared, state, traceback, request)

    def _store_result(
        self,
        task_id: Any,
        result: Any,
        state: str | None,
        traceback: str | None = None,
        request: Any = None,
        **_: Any,
    ) -> Any:
        task_id, state = _id(task_id), state or states.STARTED
        state = state if isinstance(state, str) else str(state)
        payload = self._dump(result, state, self._locate())
        raised = results.exception_name(result) if state in (states.FAILURE, states.RETRY) else None
        request = _own(task_id, request)
        recording.record_state(self, task_id, state, payload, request, traceback, raised)
        return result

    def _dump(self, prepared: Any, state: str, store: Store) -> Payload:
        """An error here fails the task. If it has failed already, the error is its result."""
        try:
            payload = self.codec.dump(prepared)
            check_size(payload, store.config.max_result_bytes)
        except EncodeError as error:
            if state not in states.EXCEPTION_STATES:
                raise
            return self.codec.dump(self.prepare_exception(type(error)(str(error))))
        return payload

    def on_task_call(self, producer: Any, task_id: Any) -> dict[str, Any]:
        self._cache.pop(task_id, None)  # the outcome of an earlier call under this id
        tracking.expect_publish(self, str(task_id))
        return {}

    def mark_as_done(
        self,
        task_id: Any,
        result: Any,
        request: Any = None,
        store_result: bool = True,
        *more: Any,
        **options: Any,
    ) -> None:
        _end_attempt(task_id, request)
        if not store_result:
            recording.record_unstored(self, _id(task_id), request, states.SUCCESS)
        super().mark_as_done(task_id, result, request, store_result, *more, **options)

    def prepare_exception(self, exc: Any, serializer: str | None = None) -> Any:
        if isinstance(exc, MaxRetriesExceededError):
            exc = type(exc)(without_arguments(str(exc)))
        return super().prepare_exception(exc, serializer)

    def mark_as_failure(
        self,
        task_id: Any,
        exc: Any,
        traceback: str | None = None,
        request: Any = None,
        store_result: bool = True,
        *more: Any,
        **options: Any,
    ) -> None:
        _end_attempt(task_id, request)
        if not store_result:
            recording.record_unstored(self, _id(task_id), request, states.FAILURE)
        super().mark_as_failure(task_id, exc, traceback, request, store_result, *more, **options)

    def mark_as_revoked(
        self,
        task_id: Any,
        reason: str = "",
        request: Any = None,
        store_result: bool = True,
        state: str = states.REVOKED,
    ) -> None:
        _end_attempt(task_id, request)
        if not store_result:
            recording.record_unstored(self, _id(task_id), request, state)
        super().mark_as_revoked(task_id, reason, request, store_result, state)
        chain = getattr(request, "chain", None)
        self._fail_chain(chain, TaskRevokedError(reason), store_result=store_result, state=state)

    def end_followers(self, request: Any, exc: Any, state: str, store_result: bool = True) -> None:
        """Tell a task's chord and chain of a failure or a revoke that Celery keeps from them."""
        if request.chord:
            self.on_chord_part_return(request, state, exc)
        self._fail_chain(request.chain, exc, store_result=store_result, state=state)

    def _fail_chain(
        self,
        chain: Any,
        exc: Any,
        traceback: str | None = None,
        store_result: bool = True,
        state: str = states.FAILURE,
    ) -> None:
        """End every task that will now never be sent. Celery's own does not look into groups."""
        for task in tasks_in(chain):
            stored = store_result or not self._ignores_result(task)
            super()._fail_chain([task], exc, traceback, stored, state)

    def _ignores_result(self, signature: Any) -> bool:
        default = getattr(self.app.tasks.get(signature["task"]), "ignore_result", True)
        return bool(signature["options"].get("ignore_result", default))

    def _forget(self, task_id: Any) -> None:
        self.store.tasks.remove([_id(task_id)])
        self.result_consumer.forget(_id(task_id))

    def cleanup(self) -> None:
        """Free the index entries of the rows that have expired. Redis has freed their records."""
        for table in self.store.tables.values():
            for partition in table.partitions:
                while self.store.server.call(SWEEP(partition.script_keys)):
                    pass

    # Reading states

    def _get_task_meta_for(self, task_id: Any) -> Meta:
        row = self._locate().tasks.get(_id(task_id), results.FIELDS)
        return self.meta_of(row) if row else {"status": states.PENDING, "result": None}

    def meta_of(self, row: Row) -> Meta:
        return self.meta_from_decoded(results.to_meta(self.codec, row))

    def meta_from_decoded(self, meta: Meta) -> Meta:
        """`update_state` can give FAILURE, REVOKED or RETRY any value in place of an exception."""
        state, value = meta["status"], meta["result"]
        if state in states.EXCEPTION_STATES:
            if results.is_exception(value):
                meta["result"] = self.exception_to_python(value)
            elif state in states.PROPAGATE_STATES:  # `get()` must have something to raise
                meta["result"] = TaskError() if value is None else TaskError(value)
        return meta

    def task_result_exists(self, task_id: Any) -> bool:
        return self.store.tasks.get(_id(task_id), ()) is not None

    # Waiting

    def get_many(
        self,
        task_ids: Iterable[Any],
        timeout: float | None = None,
        interval: float | None = 0.5,
        no_ack: bool = True,
        on_message: Callable[[Meta], Any] | None = None,
        on_interval: Callable[[], Any] | None = None,
        max_iterations: int | None = None,
        READY_STATES: frozenset[str] = states.READY_STATES,
    ) -> Iterator[tuple[str, Meta]]:
        ids = set(map(_id, task_ids))
        for row in follow(
            self.store, ids, timeout, interval, on_interval, max_iterations, READY_STATES
        ):
            if (ready := row["status"] in READY_STATES) or on_message:
                meta = self.meta_of(row)
                if on_message:
                    on_message(meta)
                if ready:
                    yield row["task_id"], meta

    def wait_for(self, task_id: Any, *args: Any, **options: Any) -> Meta:
        [(_, meta)] = self.get_many([task_id], *args, **options)
        return meta

    def wait_for_pending(
        self, result: Any, callback: Any = None, propagate: bool = True, **options: Any
    ) -> Any:
        self._ensure_not_eager()
        meta = result._maybe_set_cache(self.wait_for(result.id, **options))
        if meta["status"] in states.PROPAGATE_STATES and (check := options.get("on_interval")):
            check()  # raises the error of a parent, as `get()` would if it were called only now
        return result.maybe_throw(callback=callback, propagate=propagate)

    def iter_native(self, result: Any, **options: Any) -> Iterator[tuple[str, Any]]:
        """Each member as it finishes. Groups among them come last, as lists of their results."""
        self._ensure_not_eager()
        direct = {id(member) for member in result.results}
        waiting: dict[str, list[Any]] = {}
        for leaf in _leaves(result):
            if not leaf._cache:
                waiting.setdefault(_id(leaf.id), []).append(leaf)
            elif id(leaf) in direct:
                yield leaf.id, leaf._cache
        for task_id, meta in self.get_many(waiting, **options):
            for leaf in waiting[task_id]:
                leaf._maybe_set_cache(meta)
                if id(leaf) in direct:
                    yield leaf.id, meta
        for member in result.results:
            if isinstance(member, ResultSet):
                yield member.id, member.results

    @property
    def result_consumer(self) -> Callbacks:
        return callbacks_for(self._locate())

    def add_pending_result(self, result: Any, weak: bool = False, **_: Any) -> Any:
        # `get()` comes here too, on its way to `wait_for_pending`, and needs no thread.
        if not result._cache and sys._getframe(1).f_code.co_name != "get":
            self.result_consumer.add(result, weak)
        return result

    def remove_pending_result(self, result: Any) -> Any:
        give_way(result)
        return result

    # Groups

    def _save_group(self, group_id: Any, result: Any) -> Any:
        values = {**results.WRITTEN}
        payload = self._dump(result.as_tuple(), states.SUCCESS, self.store)
        values["result"], values["content_type"], values["content_encoding"] = payload
        change = Change(_id(group_id), values, lifetime=self.expiry.lifetime(states.SUCCESS))
        listeners.saved(self.store.groups, change, self.store.groups.write(change))
        return result

    def _restore_group(self, group_id: Any) -> Meta | None:
        if (row := self.store.groups.get(_id(group_id))) is None:
            return None
        members = self.codec.load(row["result"], row["content_type"], row["content_encoding"])
        result = result_from_tuple(members, self.app) if members else None
        return {"group_id": row["group_id"], "result": result, "date_done": row["date_done"]}

    def _delete_group(self, group_id: Any) -> None:
        self.store.groups.remove([_id(group_id)])

    # Chords

    def _chord(self, group_id: Any) -> Chord:
        return Chord(self.store, _id(group_id), self.expiry.chord_lifetime())

    def apply_chord(self, header_result_args: Any, body: Any, **_: Any) -> None:
        group_id, header = header_result_args
        lazy = isinstance(header, _regen | Iterator)
        nested = not lazy and any(isinstance(member, ResultSet) for member in header)
        self._chord(group_id).open([shape_of(member) for member in header] if nested else None)
        tracking.expect_later(self, names_by_id([body]))

    def set_chord_size(self, group_id: Any, chord_size: int) -> None:
        self._chord(group_id).set_size(chord_size)

    def add_to_chord(self, group_id: Any, result: Any) -> None:
        self._chord(group_id).add(result and str(result.id))

    def chord_error_from_stack(self, callback: Any, exc: Any = None) -> Any:
        if not self.app.conf.task_allow_error_cb_on_chord_header:
            leave_errbacks_to_outer_chord(callback)
        with naming(callback):
            error = exc or sys.exception()
            info = super().chord_error_from_stack(callback, exc)
            # Celery fails only the top level of a body, and tells no chord around it.
            for task in tasks_in([callback]):
                self._fail_body_task(task, error)
            return info

    def _fail_body_task(self, task: Any, error: Any) -> None:
        options = task["options"]
        if not (task_id := options.get("task_id")):
            return
        if self.get_state(task_id) not in states.READY_STATES:
            self.store_result(task_id, error, states.FAILURE)
        if options.get("chord"):
            member = Context(options, id=task_id, group=options.get("group_id"))
            self.on_chord_part_return(member, states.FAILURE, error)

    def on_chord_part_return(self, request: Any, state: str, result: Any, **_: Any) -> None:
        if not (request.id and request.group):
            return
        chord = self._chord(request.group)
        payload = self._dump(self.encode_result(result, state), state, self.store)
        if claim := chord.report(Part(_id(request.id), request.group_index, state, payload)):
            body = maybe_signature(request.chord, app=self.app)
            with chord.claimed():
                if claim is Claim.LOST:
                    fail_lost(self, _id(request.group), body)
                else:
                    dispatch(self, chord, body)


def _id(given: Any) -> str:
    if not given:
        raise ValueError(f"An id cannot be {given!r}.")
    return to_text(given) if isinstance(given, bytes) else str(given)


def _own(task_id: str, request: Any) -> Any:
    """The task's request, if at hand. `update_state(other_id)` passes that of the caller."""
    if request is None:
        request = getattr(get_current_task(), "request", None)
        return request if request and request.id == task_id else None
    given = getattr(request, "id", None)
    return request if not given or _id(given) == task_id else None


def _end_attempt(task_id: Any, request: Any) -> None:
    """A worker's main process reports on a run that was killed, and knows when that began."""
    if request and not attempt_of(request) and (began := pool_began(task_id)):
        begin_attempt(request, began)
    if attempt := attempt_of(request):
        attempt["ended"] = True


def _leaves(result: Any) -> Iterator[Any]:
    for member in result.results:
        if isinstance(member, ResultSet):
            yield from _leaves(member)
        else:
            yield member
