"""From a state change to a write, and from a row to the dict that Celery calls a task's meta."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from celery import states
from celery.utils.serialization import UnpickleableExceptionWrapper, ensure_serializable
from kombu.exceptions import ContentDisallowed, DecodeError, EncodeError

from resultql.storage.changes import Earliest, IfAbsent, Now
from resultql.storage.record import Row, to_bytes, to_text

from .arguments import without_arguments
from .payloads import JSON, UTF8, Codec, Payload, from_json
from .requests import Attempt, stamps_of

type Meta = dict[str, Any]

NOW = Now()
WRITTEN: dict[str, Any] = {"date_created": IfAbsent(NOW), "date_done": NOW}
QUEUED = {**WRITTEN, "status": states.PENDING, "content_type": JSON, "content_encoding": UTF8}

FIELDS = (
    *("status", "result", "content_type", "content_encoding", "meta", "traceback", "date_done"),
    *("task_name", "worker", "queue", "retries", "task_args", "task_kwargs"),
    *("parent_id", "group_id", "periodic_task_name"),
)
MAX_TRACEBACK = 2**20

# A message is a state, followed for a small unfinished one by its payload. No UTF-8 holds 255.
SEPARATOR, MAX_ANNOUNCED = b"\xff", 16384


def dates(state: str, attempt: Attempt | None) -> dict[str, Any]:
    """All by Redis's clock, so that created <= started <= done whatever the hosts' clocks say."""
    if attempt is None:
        return {**WRITTEN, "date_started": NOW} if state == states.STARTED else {**WRITTEN}
    start = Now(int((time.monotonic() - attempt["began"]) * 1e6))
    if "state" in attempt:
        return {"date_created": IfAbsent(start), "date_started": IfAbsent(start), "date_done": NOW}
    return {"date_created": Earliest(start.ago), "date_started": start, "date_done": NOW}


def dump_meta(codec: Codec, request: Any) -> str:
    """`request.meta`, the stamps and the children. None of them may cost a task its result."""
    own = getattr(request, "meta", None)
    meta = stamps_of(request)
    if own and isinstance(own, Mapping):
        meta.update(own)
    children = getattr(request, "children", None)
    if not (meta or children):
        return codec.childless
    meta["children"] = [child.as_tuple() for child in children or ()]
    try:
        return codec.dump(meta).text
    except EncodeError:
        safe = ensure_serializable(meta.values(), codec.dump)
        return codec.dump(dict(zip(map(str, meta), safe, strict=True))).text


def is_exception(value: Any) -> bool:
    """Whether it is an exception, as it was raised or as Celery serializes it."""
    if isinstance(value, dict):
        module = value.get("exc_module")
        return isinstance(value.get("exc_type"), str) and isinstance(module, str | None)
    return isinstance(value, BaseException)


def exception_name(prepared: Any) -> str | None:
    """The class of an exception that Celery has made ready for serializing."""
    if isinstance(prepared, BaseException):
        return getattr(prepared, "exc_cls_name", type(prepared).__name__)
    if isinstance(prepared, dict) and (name := prepared.get("exc_type")):
        if name == UnpickleableExceptionWrapper.__name__:
            name = prepared["exc_message"][1]  # after the module
        return str(name).rpartition(".")[2]
    return None


def bounded(traceback: Any) -> str:
    text, half = without_arguments(str(traceback)), MAX_TRACEBACK // 2
    if len(text) <= MAX_TRACEBACK:
        return text
    return f"{text[:half]}\n[{len(text) - MAX_TRACEBACK:,} characters cut]\n{text[-half:]}"


def announcement(state: str, payload: Payload) -> bytes:
    """Progress travels in the message, since the next write may replace it before it is read."""
    if state in states.READY_STATES or len(payload.text) > MAX_ANNOUNCED:
        return to_bytes(state)
    return SEPARATOR.join(map(to_bytes, (state, *payload)))


def announced_row(task_id: str, message: bytes) -> Row | None:
    """As much of the row as a message holds, or None if the row must be read."""
    parts = message.split(SEPARATOR)
    if len(parts) != 4:
        return None
    given = zip(("status", "result", "content_type", "content_encoding"), parts, strict=True)
    return {**dict.fromkeys(FIELDS), "task_id": task_id, **{k: to_text(v) for k, v in given}}


def to_meta(codec: Codec, row: Row) -> Meta:
    """Exceptions are left as they were serialized."""
    state, spelling = row["status"], (row["content_type"], row["content_encoding"])
    args, kwargs = from_json(row["task_args"]), from_json(row["task_kwargs"])
    meta = {
        "children": [],
        "name": row["task_name"],
        "args": args,
        "kwargs": kwargs,
        "worker": row["worker"],
        "retries": row["retries"],
        "queue": row["queue"],
        # django-celery-results' names
        "task_name": row["task_name"],
        "task_args": args,
        "task_kwargs": kwargs,
    }
    for name in ("parent_id", "group_id", "periodic_task_name"):
        if row[name] is not None:
            meta[name] = row[name]
    if (text := row["meta"]) and text != codec.childless:
        # A write without a request keeps `meta`, perhaps from a writer with another serializer.
        with suppress(DecodeError, ContentDisallowed, TypeError, ValueError):
            meta.update(from_json(text) if text[0] == "{" else codec.load(text, *spelling))
    meta["task_id"] = row["task_id"]
    meta["status"] = state
    meta["result"] = codec.load(row["result"], *spelling)
    meta["traceback"] = row["traceback"]
    meta["date_done"] = row["date_done"] if state in states.READY_STATES else None
    return meta
