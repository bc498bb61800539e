"""The two facts that Celery holds only in local variables of the calls that run a task."""

import sys
from traceback import walk_stack
from typing import Any


def eager_options() -> dict[str, Any]:
    """What the caller gave `Task.apply`, which leaves the masks out of the request."""
    return _local("celery.app.task", "apply", "options") or {}


def trace_began() -> float | None:
    """When the running task began, by the monotonic clock."""
    return _local("celery.app.trace", "trace_task", "time_start")  # type: ignore[no-any-return]


def _local(module: str, function: str, name: str) -> Any:
    for frame, _ in walk_stack(sys._getframe()):
        if frame.f_code.co_name == function and frame.f_globals["__name__"] == module:
            return frame.f_locals.get(name)
    return None
