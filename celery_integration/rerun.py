"""Running a task again from its row."""

from typing import Any

from kombu.exceptions import EncodeError

from resultql.storage.store import Store

from .payloads import from_json
from .routes import route_to


class CannotRerun(ValueError):
    """The message is the reason, as a sentence for the operator."""


def rerun(app: Any, store: Store, task_id: str) -> str:
    """Publish a new task with the row's name, arguments, queue and tags, and return its id.

    Only the task itself runs again, not the callbacks, chain or chord that it was part of.
    """
    tags = store.config.tags
    row = store.tasks.get(task_id, ("task_name", "task_args", "task_kwargs", "queue", *tags))
    if row is None:
        raise CannotRerun("The result no longer exists.")
    if not row["task_name"]:
        raise CannotRerun("The name of its task is not known.")
    if row["task_args"] is None or row["task_kwargs"] is None:
        raise CannotRerun("Its arguments were not captured. That takes result_extended.")
    args, kwargs = from_json(row["task_args"]), from_json(row["task_kwargs"])
    if not (isinstance(args, list) and isinstance(kwargs, dict)):
        raise CannotRerun(
            "Only a description of its arguments was kept: they were masked, too large or not "
            "JSON, or were not captured because CAPTURE_ARGUMENTS was off."
        )
    if (options := route_to(app, row["queue"])) is None:
        raise CannotRerun("It was routed by its headers, which are not kept.")
    options["headers"] = {tag: row[tag] for tag in tags if row[tag] is not None}
    try:
        return str(app.signature(row["task_name"], args, kwargs).apply_async(**options).id)
    except (TypeError, EncodeError) as error:
        raise CannotRerun(f"The task no longer takes its arguments: {error}") from error
