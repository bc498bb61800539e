"""What a row keeps of a task's arguments.

`task_args` and `task_kwargs` hold JSON. A string is Celery's repr, which may be cut or masked. A
list and an object are the arguments themselves, and only those can be run again.
"""

import re
from typing import Any

from .masks import Verdict, default_repr, judge
from .payloads import from_json, to_json

MAX_CAPTURED = 2**20

# Not the template itself, which Python quotes among a traceback's lines of source.
_EXHAUSTED = re.compile(r"(Can't retry (?!\{).{1,999}?\]) args:(?s:.*?)(?=\n\n|\n?\Z)")


def stored_arguments(app: Any, request: Any, capture: bool) -> dict[str, str]:
    """A field is left out if the request does not know it, or it might give a secret away."""
    verdict, reprs = judge(app, request)
    if verdict is Verdict.UNKNOWN:
        return {}
    if capture and verdict is Verdict.UNMASKED and (whole := _captured(request)):
        return whole
    shown = {}
    for name, text in reprs.items():
        if text is None and (value := getattr(request, name, None)) is not None:
            text = default_repr(app, name, value)
        if text is not None:
            shown[f"task_{name}"] = to_json(str(text))
    return shown


def _captured(request: Any) -> dict[str, str] | None:
    """Both fields, if the request knows the arguments and JSON holds them exactly."""
    args, kwargs = getattr(request, "args", None), getattr(request, "kwargs", None)
    if args is None or kwargs is None:
        return None
    values = {"task_args": list(args), "task_kwargs": dict(kwargs)}
    try:
        texts = {name: to_json(value) for name, value in values.items()}
        exact = sum(map(len, texts.values())) <= MAX_CAPTURED and all(
            from_json(texts[name]) == value for name, value in values.items()
        )
    except TypeError, ValueError, RecursionError:
        return None
    return texts if exact else None


def without_arguments(text: str) -> str:
    """Celery puts the real arguments into the error of a task that has run out of retries."""
    return _EXHAUSTED.sub(r"\1", text)
