"""The single tasks within chains, groups and chords. A signature may be a plain dict here."""

from collections.abc import Iterable, Iterator
from typing import Any


def tasks_in(signatures: Iterable[Any] | None) -> Iterator[Any]:
    """The signature of each task that these would send, directly or later."""
    for signature in filter(None, signatures or ()):
        inner = signature.get("kwargs")
        match signature.get("subtask_type"):
            case "chord":
                yield from map(_out_of_chord, tasks_in(_members(inner["header"])))
                yield from tasks_in([inner["body"]])
            case "chain" | "group":
                yield from tasks_in(_members(inner["tasks"]))
            case _:
                yield signature
        yield from tasks_in(signature["options"].get("chain"))


def names_by_id(signatures: Iterable[Any] | None) -> dict[str, str]:
    """The names of those tasks. One that has not been given an id yet is left out."""
    return {
        str(task_id): task["task"]
        for task in tasks_in(signatures)
        if (task_id := task["options"].get("task_id"))
    }


def chords_awaiting(options: Any) -> Iterator[str]:
    """The id of each chord that cannot finish before a task with these options has."""
    if body := options.get("chord"):
        if group_id := options.get("group_id"):
            yield str(group_id)
        yield from chords_awaiting(body["options"])
    if chain := options.get("chain"):
        yield from chords_awaiting(chain[0]["options"])  # Celery lists a chain's last step first


def leave_errbacks_to_outer_chord(body: Any) -> None:
    """Celery copies the errbacks of an outer chord to this body, so they would be called twice."""
    tasks = list(tasks_in([body]))
    outer_bodies = [task["options"].get("chord") for task in tasks]
    shared = [errback for outer in filter(None, outer_bodies) for errback in _errbacks(outer)]
    for signature in (body, *tasks) if shared else ():
        signature["options"]["link_error"] = [x for x in _errbacks(signature) if x not in shared]


def _errbacks(signature: Any) -> list[Any]:
    return list(_members(signature["options"].get("link_error") or ()))


def _members(tasks: Any) -> Iterable[Any]:
    """Celery holds these as a list, or as one signature."""
    return [tasks] if isinstance(tasks, dict) else tasks


def _out_of_chord(task: Any) -> Any:
    """A chord that has not been sent expects no reports, so its members are given without it."""
    options = {name: value for name, value in task["options"].items() if name != "chord"}
    return {**task, "options": options}
