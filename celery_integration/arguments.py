"""What a row keeps of a task's arguments.

`task_args` and `task_kwargs` hold JSON. A string is Celery's repr, which may be cut or masked. A
list and an object are the arguments themselves, and only those can be run again.
"""

import re
from typing import Any
from zlib import crc32

from celery.utils.saferepr import saferepr

from resultql.storage.record import to_bytes

from .frames import eager_options
from .payloads import from_json, to_json

# A header by which a publisher tells the worker that a message's reprs hide nothing. The worker
# cannot always tell, as serializing can change a value's repr.
UNMASKED = "resultql_unmasked"
MAX_CAPTURED = 2**20

_BRACKETS = str.maketrans("()", "[]")
# Not the template itself, which newer Pythons quote among a traceback's lines of source.
_EXHAUSTED = re.compile(r"(Can't retry (?!\{).{1,999}?\]) args:(?s:.*?)(?=\n\n|\n?\Z)")


def stored_arguments(app: Any, request: Any, capture: bool) -> dict[str, str]:
    if capture and not masks(app, request) and (whole := _captured(request)):
        return whole
    shown = {}
    for name, text in _given_reprs(request).items():
        if text is None and (value := getattr(request, name, None)) is not None:
            text = _repr(app, name, value)
        if text is not None:
            shown[f"task_{name}"] = to_json(str(text))
    return shown


def masks(app: Any, request: Any) -> dict[str, Any]:
    """By header, the reprs that are not those of the arguments."""
    if getattr(request, UNMASKED, None) == fingerprint(request):
        return {}
    return {
        f"{name}repr": given
        for name, given in _given_reprs(request).items()
        if given is not None
        and _shape(str(given)) != _shape(_repr(app, name, getattr(request, name, None)))
    }


def fingerprint(request: Any) -> str:
    """The value of `UNMASKED`. It stops matching if a signal's receiver masks the message later."""
    given = (getattr(request, "id", None), *_given_reprs(request).values())
    return f"{crc32(to_bytes(' '.join(map(str, given)))):x}"


def _given_reprs(request: Any) -> dict[str, Any]:
    """Only protocol 2 has a place for masks. Otherwise they are among the caller's options."""
    eager = getattr(request, "is_eager", False)
    options = eager_options() if eager else getattr(request, "properties", None)
    given = {
        "args": getattr(request, "argsrepr", None),
        "kwargs": getattr(request, "kwargsrepr", None),
    }
    for source in (getattr(request, "headers", None), options):
        for name in given if source else ():
            if (mask := source.get(f"{name}repr")) is not None:  # type: ignore[union-attr]
                given[name] = mask
    return given


def _repr(app: Any, name: str, value: Any) -> str:
    longest = getattr(app.amqp, f"{name}repr_maxsize")
    return str(saferepr(value, longest, maxlevels=app.conf.get("task_repr_maxlevels", 3)))


def _shape(text: str) -> str:
    """Tuples reach a worker as lists."""
    return text.translate(_BRACKETS).replace(",]", "]")


def _captured(request: Any) -> dict[str, str] | None:
    """Both fields, if JSON holds the arguments exactly."""
    args, kwargs = getattr(request, "args", None), getattr(request, "kwargs", None)
    values = {"task_args": list(args or ()), "task_kwargs": dict(kwargs or {})}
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
