"""What Celery offers no public way to learn or to set.

Some facts exist only in the local variables of the calls that send or run a task.
"""

import re
import sys
import time
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any

from celery import signals
from celery.app import utils


def eager_options() -> Iterator[Mapping[str, Any] | None]:
    """The options of the running eager task, and then those of the calls that it is a part of.

    Those are its earlier attempts and the canvases around it. If it replaces a task, None comes
    next, followed by the options of that task.
    """
    traces_left = 1
    for frame in _stack():
        match frame.f_globals.get("__name__"), frame.f_code.co_name:
            case "celery.app.trace", "trace_task":
                if not traces_left:
                    return  # a task that merely called this one
                traces_left -= 1
            case "celery.app.task", "replace":
                traces_left += 1
                yield None
            case "celery.app.task", "apply":
                yield frame.f_locals["options"]
            case "celery.canvas", "apply" | "apply_async":
                yield frame.f_locals["options"]
                yield frame.f_locals["self"].options


def is_replacing() -> bool:
    """Whether the running task is within a call of `Task.replace`."""
    return _local("celery.app.task", "replace", "sig") is not None


def given_headers() -> Mapping[str, Any]:
    """The option `headers` of the call that is being published."""
    return _local("celery.app.amqp", "send_task_message", "headers") or {}


def chain_options() -> Mapping[str, Any]:
    """The options of the chain whose first step is being published. Celery gives it these alone."""
    for frame in _stack():
        match frame.f_globals.get("__name__"), frame.f_code.co_qualname:
            case "celery.canvas", "_chain.run":
                return frame.f_locals["options"]  # type: ignore[no-any-return]
            case "celery.app.trace", _:
                break  # a chain further out has not sent this message
    return {}


def others_edit_messages() -> bool:
    """Whether `before_task_publish` has a receiver besides ours."""
    return len(signals.before_task_publish.receivers) > 1


def unknown_task_headers() -> Mapping[str, Any]:
    """The headers of the message that a worker is failing because it lacks the task."""
    message = _local("celery.worker.consumer.consumer", "on_unknown_task", "message")
    return (message and message.headers) or {}


def trace_began() -> float | None:
    """When the running task began, by the monotonic clock."""
    return _local("celery.app.trace", "trace_task", "time_start")  # type: ignore[no-any-return]


def pool_began(task_id: Any) -> float | None:
    """The same, in a worker's main process as it reports on a task that could not do so itself."""
    job = _local("celery.worker.request", None, "self")
    if job and job.id == task_id and job.time_start:
        return time.monotonic() - max(time.time() - float(job.time_start), 0)
    return None


def hide_urls_in_reports() -> None:
    """Have `celery report` and `celery inspect conf` hide the key `URL`, as they do `PASSWORD`.

    The broker often has the same password, and Celery masks its URL only outside a namespace.
    """
    hidden = utils.HIDDEN_SETTINGS
    if not hidden.search("URL"):
        pattern = f"{hidden.pattern}|^URL$|_BROKER_(READ_|WRITE_)?URL$"
        utils.HIDDEN_SETTINGS = re.compile(pattern, hidden.flags)


def _local(module: str, function: str | None, name: str) -> Any:
    for frame in _stack():
        if function in (None, frame.f_code.co_name) and frame.f_globals.get("__name__") == module:
            return frame.f_locals.get(name)
    return None


def _stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back
