"""What a request says about its task.

A request may be a worker's `Context`, the headers of a message being published, or one of the
stand-ins that Celery makes for a task that never ran, so any attribute may be missing.
"""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, TypedDict

from celery.utils.time import maybe_make_aware

from resultql.storage.changes import IfAbsent
from resultql.storage.config import Config

from .arguments import stored_arguments
from .canvas import names_by_id
from .compat import trace_began
from .routes import queue_of

ATTEMPT = "_resultql_attempt"

# An ETA such as `datetime.max` must be a date in every time zone.
_EARLIEST, _LATEST = datetime(1, 1, 3, tzinfo=UTC), datetime(9999, 12, 30, tzinfo=UTC)

_ATTRIBUTES = (
    ("task_name", "task"),
    ("worker", "hostname"),
    ("parent_id", "parent_id"),
    ("root_id", "root_id"),
    ("group_id", "group"),
)


class Attempt(TypedDict, total=False):
    """One run of a task, noted on its request. Plain data, as people log requests as JSON."""

    began: float  # by the monotonic clock
    call: str  # the token of an eager call
    state: str  # the last one that this run has written
    success: list[str]  # the payload of a SUCCESS that the task has reported ahead of returning
    ended: bool  # the task has returned or raised
    next_eta: str | None  # of the retry that it has published
    successors: dict[str, str]  # the names, by id, of the tasks that Celery sends when it returns


def begin_attempt(request: Any, began: float) -> None:
    setattr(request, ATTEMPT, Attempt(began=began))


def attempt_of(request: Any) -> Attempt | None:
    """None unless the task is running in this process."""
    noted = getattr(request, "__dict__", {})
    # A quiet worker loads its backend during its first task, too late to hear that one begin.
    if ATTEMPT not in noted and noted.get("called_directly") is False and (began := trace_began()):
        begin_attempt(request, began)
    return noted.get(ATTEMPT)


def successors_of(request: Any) -> dict[str, str]:
    """The names, by id, of the tasks in a running task's chain, chord body and callbacks."""
    if (attempt := attempt_of(request)) is None:
        return {}
    if "successors" not in attempt:
        following = (*(request.chain or ()), *(request.callbacks or ()), request.chord)
        attempt["successors"] = names_by_id(following)
    return attempt["successors"]


def describe(app: Any, request: Any, config: Config, extended: bool) -> dict[str, Any]:
    """Values for the fields that the request knows. The row keeps what it has in the others."""
    values: dict[str, Any] = {}
    for field, attribute in _ATTRIBUTES:
        if value := getattr(request, attribute, None):
            values[field] = str(value)
    if "parent_id" in values and values["parent_id"] == str(request.id):
        del values["parent_id"]  # Celery says so of a retry or a replacement, as the task sends it
    if "task_name" not in values and (name := getattr(request, "name", None)):
        values["task_name"] = str(name)  # a task that the worker does not know
    if (route := getattr(request, "delivery_info", None)) and (queue := queue_of(app, route)):
        values["queue"] = queue
    if type(retries := vars(request).get("retries")) is int:  # not a stand-in's default
        values["retries"] = retries
    if eta := parse_eta(app, getattr(request, "eta", None)):
        values["eta"] = eta
    if schedule := getattr(request, "periodic_task_name", None):
        values["periodic_task_name"] = str(schedule)
    else:
        values.update(_carried(request, ("periodic_task_name",)))
    if config.tags:
        values.update(_carried(request, config.tags))
    # A signature standing in for the rest of a failed chain has only some of its arguments.
    if extended and not hasattr(request, "subtask_type"):
        for field, text in stored_arguments(app, request, config.capture_arguments).items():
            # The row keeps the arguments of the call, whatever its retries were given.
            values[field] = IfAbsent(text) if retries else text
    return values


def stamps_of(request: Any) -> dict[str, Any]:
    """Each stamp, and their names as `stamped_headers`, as Celery's own backends report them."""
    if not (names := getattr(request, "stamped_headers", None)):
        return {}
    stamps = getattr(request, "stamps", None) or vars(request)
    return {"stamped_headers": names, **{name: stamps[name] for name in names if name in stamps}}


def parse_eta(app: Any, eta: Any) -> datetime | None:
    """None for one that cannot be read: the worker reports those."""
    if not eta:
        return None
    try:
        moment = eta if isinstance(eta, datetime) else datetime.fromisoformat(eta)
        aware: datetime = maybe_make_aware(moment, app.timezone)
        return min(max(aware, _EARLIEST), _LATEST).astimezone(UTC)
    except TypeError, ValueError, OverflowError:
        return None


def _carried(request: Any, names: Iterable[str]) -> dict[str, str]:
    """Those of the names that the message has a value for. A stamp wins over a header."""
    found = {}
    for source in (
        getattr(request, "properties", None),
        getattr(request, "headers", None),
        stamps_of(request),
    ):
        for name in names if source else ():
            if (value := source.get(name)) is not None:  # type: ignore[union-attr]
                found[name] = _text(value)
    return found


def _text(value: Any) -> str:
    """Celery makes a list of a stamp that several levels of a canvas set."""
    if isinstance(value, list | tuple | set):
        return ",".join(sorted(set(map(_text, value))))
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
