"""Whether a call's arguments may be stored.

A caller masks them with `argsrepr` or `kwargsrepr`. A worker cannot always tell a mask from the
repr that Celery makes, and Celery drops masks when a task retries or is replaced. So the publisher
judges each message and adds its verdict as a header. Where there is no verdict and the message
itself leaves any doubt, the arguments are not stored.
"""

from contextlib import suppress
from enum import Enum
from typing import Any
from zlib import crc32

from celery.utils.saferepr import saferepr

from resultql.storage.record import to_bytes

from . import calls, compat

type Reprs = dict[str, Any]  # by "args" and "kwargs"; None where the message has none

HIDDEN: Reprs = {"args": "(...)", "kwargs": "{...}"}

_BRACKETS = str.maketrans("()", "[]")


class Verdict(Enum):
    """Each value is the name of the header that carries it."""

    UNMASKED = "resultql_unmasked"  # the arguments themselves may be stored
    MASKED = "resultql_masked"  # only the reprs may be stored
    INHERITED = "resultql_inherited"  # the same, and the tasks that follow this one are masked too
    UNKNOWN = ""  # the reprs may show what a lost mask hid, so nothing may be stored


_SENT = (Verdict.UNMASKED, Verdict.MASKED, Verdict.INHERITED)


def judge(app: Any, request: Any) -> tuple[Verdict, Reprs]:
    """The verdict on a request, and the reprs that stand for its arguments."""
    if getattr(request, "is_eager", False):
        return _judge_eager(request)
    reprs, headers = _reprs_of(request), getattr(request, "headers", None) or {}
    fingerprint = _fingerprint(request, reprs)
    for verdict in _SENT:
        if headers.get(verdict.value) == fingerprint:
            return verdict, reprs
    resent = getattr(request, "retries", 0) or getattr(request, "replaced_task_nesting", 0)
    # Protocol 1 has no language and no place for masks, unless our publisher made one.
    unmaskable = getattr(request, "lang", "") is None and not calls.token_of(request)
    if resent or unmaskable:
        return Verdict.UNKNOWN, reprs
    plain = _are_celerys(app, request, reprs) and not _are_cut(reprs)
    return Verdict.UNMASKED if plain else Verdict.MASKED, reprs


def mark_call(app: Any, message: Any, options: Any) -> None:
    """Add the verdict to a message that is being published with these options."""
    reprs = _reprs_of(message)
    masked = (
        _masks_among(options)
        or _masks_among(compat.given_headers())
        or not _are_celerys(app, message, reprs)
        # Another receiver could mask a value beyond the cut, which leaves the repr as it was.
        or (_are_cut(reprs) and compat.others_edit_messages())
    )
    _mark(message, Verdict.MASKED if masked else Verdict.UNMASKED)
    if masked:
        mark_chain(message)


def mark_chain(message: Any) -> None:
    """A caller who masks a whole chain may mean each step, though Celery masks only the first."""
    options = compat.chain_options()
    if _masks_among(options) or _masks_among(options.get("headers")):
        _mark(message, Verdict.INHERITED)


def mark_retry(app: Any, message: Any, options: Any, running: Any) -> None:
    """The same for a task's next attempt, which keeps the masks of the running one."""
    verdict, reprs = judge(app, running)
    if verdict is Verdict.UNMASKED:
        mark_call(app, message, options)
        return
    same = (list(message.args), message.kwargs) == (list(running.args), running.kwargs)
    _mask(message, options, reprs if same and verdict is not Verdict.UNKNOWN else HIDDEN)
    _mark(message, Verdict.INHERITED if verdict is Verdict.INHERITED else Verdict.MASKED)


def mark_successor(app: Any, message: Any, options: Any, running: Any, replaces: bool) -> None:
    """The same for a task that replaces or follows the running one.

    The tasks that stand in for a masked one may have been given its secrets, so all are masked.
    """
    verdict, _ = judge(app, running)
    stands_in = replaces or (verdict is Verdict.UNKNOWN and running.replaced_task_nesting)
    if verdict is Verdict.INHERITED or (stands_in and verdict is not Verdict.UNMASKED):
        _mask(message, options, HIDDEN)
        _mark(message, Verdict.INHERITED)
    else:
        mark_call(app, message, options)


def default_repr(app: Any, name: str, value: Any) -> str:
    longest = getattr(app.amqp, f"{name}repr_maxsize")
    return str(saferepr(value, longest, maxlevels=app.conf.task_repr_maxlevels))


def _mask(message: Any, options: Any, reprs: Reprs) -> None:
    """A mask that the caller gave this very message stays."""
    for name, text in (reprs | _masks_among(options)).items():
        if text is not None:
            message.headers[f"{name}repr"] = text


def _mark(message: Any, verdict: Verdict) -> None:
    for earlier in _SENT:
        message.headers.pop(earlier.value, None)
    message.headers[verdict.value] = _fingerprint(message, _reprs_of(message))


def _fingerprint(request: Any, reprs: Reprs) -> str:
    """The value of a verdict's header. It stops matching if the reprs are changed or made anew."""
    given = (getattr(request, "id", None), *reprs.values())
    return f"{crc32(to_bytes(' '.join(map(str, given)))):x}"


def _judge_eager(request: Any) -> tuple[Verdict, Reprs]:
    """An eager request has no reprs, so the masks come from the options of the calls around it."""
    own = _masks_among(request.headers)
    replaces = False
    for options in compat.eager_options():
        if options is None:
            replaces = True
        elif given := _masks_among(options.get("headers")) | _masks_among(options):
            own = (HIDDEN if replaces else given) | own
    return Verdict.MASKED if own else Verdict.UNMASKED, dict.fromkeys(HIDDEN) | own


def _reprs_of(request: Any) -> Reprs:
    """Only protocol 2 has a place for them. Otherwise they are among the headers or properties."""
    reprs = {name: getattr(request, f"{name}repr", None) for name in HIDDEN}
    for source in ("headers", "properties"):
        reprs |= _masks_among(getattr(request, source, None))
    return reprs


def _masks_among(options: Any) -> Reprs:
    if not options:
        return {}
    return {name: text for name in HIDDEN if (text := options.get(f"{name}repr")) is not None}


def _are_celerys(app: Any, request: Any, reprs: Reprs) -> bool:
    return all(
        text is None or _is_celerys(app, name, getattr(request, name, None), _shape(str(text)))
        for name, text in reprs.items()
    )


def _is_celerys(app: Any, name: str, value: Any, shape: str) -> bool:
    """Python's own repr hides nothing either. It is mostly the same, and far quicker to make."""
    with suppress(Exception):  # An argument's `__repr__` may raise anything.
        if "..." not in shape and _shape(repr(value)) == shape:
            return True
    return _shape(default_repr(app, name, value)) == shape


def _are_cut(reprs: Reprs) -> bool:
    return any("..." in str(text) for text in reprs.values())


def _shape(text: str) -> str:
    """Tuples reach a worker as lists."""
    return text.translate(_BRACKETS).replace(",]", "]")
