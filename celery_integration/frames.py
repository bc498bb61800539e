"""The facts that Celery holds only in local variables of the calls that run a task."""

import sys
import time
from traceback import walk_stack
from typing import Any


def eager_options() -> dict[str, Any]:
    """What the caller gave `Task.apply`, which leaves the masks out of the request."""
    return _local("celery.app.task", "apply", "options") or {}


def trace_began() -> float | None:
    """When the running task began, by the monotonic clock."""
    return _local("celery.app.trace", "trace_task", "time_start")  # type: ignore[no-any-return]


def pool_began(task_id: Any) -> float | None:
    """The same, in a worker's main process as it reports on a task that could not do so itself."""
    job = _local("celery.worker.request", None, "self")
    if job and job.id == task_id and job.time_start:
        return time.monotonic() - max(time.time() - float(job.time_start), 0)
    return None


def _local(module: str, function: str | None, name: str) -> Any:
    for frame, _ in walk_stack(sys._getframe()):
        if function in (None, frame.f_code.co_name) and frame.f_globals.get("__name__") == module:
            return frame.f_locals.get(name)
    return None
