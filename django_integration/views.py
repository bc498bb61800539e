"""JSON status views, with the answers of django-celery-results' views."""

from typing import Any

from celery import states
from celery.result import AsyncResult, GroupResult
from django.core.serializers.json import DjangoJSONEncoder
from django.http import HttpRequest, JsonResponse
from kombu.utils.encoding import safe_repr


class _Encoder(DjangoJSONEncoder):
    """What JSON cannot hold, such as an exception, is given as its repr."""

    def default(self, o: Any) -> Any:
        try:
            return super().default(o)
        except TypeError, ValueError:
            return safe_repr(o)


def _answer(kind: str, id: str, **details: Any) -> JsonResponse:
    return JsonResponse({kind: {"id": id, **details}}, encoder=_Encoder)


def _meta(task: Any) -> Any:
    """One read, so that the state and the result belong together."""
    return task.backend.get_task_meta(task.id)


def _tasks(group: Any) -> list[Any]:
    """The tasks of a group and of the groups within it. An unknown group has none."""
    return [
        task
        for member in (group.results if group else ())
        for task in (_tasks(member) if isinstance(member, GroupResult) else [member])
    ]


def is_task_successful(request: HttpRequest, task_id: str) -> JsonResponse:
    return _answer("task", task_id, executed=AsyncResult(task_id).successful())


def task_status(request: HttpRequest, task_id: str) -> JsonResponse:
    meta = _meta(AsyncResult(task_id))
    details = {"status": meta["status"], "result": meta["result"]}
    if meta["status"] in states.EXCEPTION_STATES:
        kind = type(meta["result"])
        details["result"] = safe_repr(meta["result"])
        details["exc"] = f"{kind.__module__}.{kind.__name__}"
        details["traceback"] = meta["traceback"]
    return _answer("task", task_id, **details)


def is_group_successful(request: HttpRequest, group_id: str) -> JsonResponse:
    members = getattr(GroupResult.restore(group_id), "results", ())
    results = [{"id": each.id, "executed": each.successful()} for each in members]
    return _answer("group", group_id, results=results)


def group_status(request: HttpRequest, group_id: str) -> JsonResponse:
    metas = map(_meta, _tasks(GroupResult.restore(group_id)))
    results = [{"result": meta["result"], "status": meta["status"]} for meta in metas]
    return _answer("group", group_id, results=results)
