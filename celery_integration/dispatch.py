"""Finishing a chord: give the body the members' results, or fail it."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from celery import states
from celery.exceptions import ChordError
from celery.result import ResultSet, allow_join_result

from .canvas import names_by_id
from .chords import Chord, Part, Shape

if TYPE_CHECKING:
    from .backend import ResultQLBackend

logger = logging.getLogger("resultql.backend")

unpublished: ContextVar[Mapping[str, str]] = ContextVar("unpublished")  # names by id


def shape_of(result: Any) -> Shape:
    if isinstance(result, ResultSet):
        return [shape_of(member) for member in result.results]
    return str(result.id)


def dispatch(backend: ResultQLBackend, chord: Chord, body: Any) -> None:
    parts, shape = chord.parts(), chord.shape()
    if not chord.renew():
        return  # the claim lapsed, so what was read may be a part of the chord only
    try:
        _send(backend.app, body, _join(backend, parts, shape))
    except ChordError as error:
        logger.exception("The chord before %s failed: %r", body.id, error)
        backend.chord_error_from_stack(body, error)


def fail_lost(backend: ResultQLBackend, group_id: str, body: Any) -> None:
    """Fail the body of a chord whose state has gone, unless it has evidently run already."""
    if body.id and backend.get_state(body.id) != states.PENDING:
        return
    try:
        raise ChordError(
            f"The state of chord {group_id} is gone, and its members' results with it. It outlived "
            "result_chord_expires, or Redis evicted or lost it."
        )
    except ChordError as error:  # Celery takes the traceback from the error being handled
        logger.exception("The chord before %s failed: %r", body.id, error)
        backend.chord_error_from_stack(body, error)


@contextmanager
def naming(body: Any) -> Iterator[None]:
    """While a chord's body is failed. Celery does that by ids alone, which were never published."""
    token = unpublished.set(names_by_id([body]))
    try:
        yield
    finally:
        unpublished.reset(token)


def _join(backend: ResultQLBackend, parts: list[Part], shape: list[Shape] | None) -> list[Any]:
    try:
        values = [(part.task_id, _value(backend, part)) for part in parts]
        if shape is None:
            return [value for _, value in values]
        known, placed = dict(values), set()

        def fill(node: Shape) -> Any:
            if isinstance(node, list):
                return [fill(member) for member in node]
            placed.add(node)
            return known[node] if node in known else _stored(backend, node)

        # What `add_to_chord` added is not in the shape.
        return [*fill(shape), *(value for id, value in values if id not in placed)]
    except ChordError:
        raise
    except Exception as error:
        raise ChordError(f"Join error: {error!r}") from error


def _value(backend: ResultQLBackend, part: Part) -> Any:
    value = backend.codec.load(*part.payload)
    if part.state in states.EXCEPTION_STATES:
        value = backend.exception_to_python(value)
    if part.state in states.PROPAGATE_STATES:
        cause = value if isinstance(value, BaseException) else None
        raise ChordError(f"Dependency {part.task_id} raised {value!r}") from cause
    return value


def _stored(backend: ResultQLBackend, task_id: str) -> Any:
    """The result of a header's entry that reported under another id."""
    with allow_join_result():
        result = backend.app.AsyncResult(task_id, backend=backend)
        return result.get(timeout=backend.app.conf.result_chord_join_timeout)


def _send(app: Any, body: Any, values: list[Any]) -> None:
    try:
        app.amqp._retry_publish(body.delay, values)
    except Exception as error:
        raise ChordError(f"Callback error: {error!r}") from error
