"""Running a task again from its row."""

from typing import Any

from resultql.storage.store import Store

from .payloads import from_json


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
        raise CannotRerun(
            "Its arguments were not captured. That takes result_extended and CAPTURE_ARGUMENTS."
        )
    args, kwargs = from_json(row["task_args"]), from_json(row["task_kwargs"])
    if not (isinstance(args, list) and isinstance(kwargs, dict)):
        raise CannotRerun(
            "Only a description of its arguments was kept: they were masked, too large or not "
            "JSON, or were not captured because CAPTURE_ARGUMENTS was off."
        )
    options = _route(app, row["queue"])
    options["headers"] = {tag: row[tag] for tag in tags if row[tag] is not None}
    return str(app.signature(row["task_name"], args, kwargs).apply_async(**options).id)


def _route(app: Any, routing_key: str | None) -> dict[str, Any]:
    """A row's `queue` is a routing key, which names a queue only on a direct exchange."""
    queues = app.amqp.queues
    direct = all(not queue.exchange or queue.exchange.type == "direct" for queue in queues.values())
    if routing_key and (routing_key in queues or (direct and queues.create_missing)):
        return {"queue": routing_key}
    return {}
