"""How values look. The display functions have their fields' names, and so their CSS classes."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from django.contrib import admin
from django.utils import timezone
from django.utils.formats import number_format
from django.utils.html import format_html
from django.utils.translation import gettext as _

from resultql.celery_integration.export import escaped
from resultql.celery_integration.payloads import readable
from resultql.django_integration.models import TaskResult
from resultql.storage.schema import READY_STATES

type Display = Callable[[Any], str]

NOTHING = "-"
MAX_SHOWN = 20_000  # characters of one value
TONES = {
    "SUCCESS": "success",
    "FAILURE": "failure",
    "RETRY": "retry",
    "PENDING": "idle",
    "RECEIVED": "idle",
    "REVOKED": "revoked",
}


def tone(status: str) -> str:
    """The name of a state's colour. A custom state is one of a running task."""
    return TONES.get(status, "active")


def local(when: datetime) -> datetime:
    """In the active time zone. Without USE_TZ it is there already."""
    return timezone.localtime(when) if when.tzinfo else when


def moment(when: datetime, timespec: str = "seconds") -> str:
    return local(when).replace(tzinfo=None).isoformat(" ", timespec)


def number(count: int) -> str:
    """In the user's language: where 1,234 is a fraction, it must not stand for a count."""
    return number_format(count, force_grouping=True)


def span(length: timedelta) -> str:
    """To about three figures: 12 ms, 3.4 s, 5 min 6 s, 7 h 8 min."""
    seconds = length.total_seconds()
    if seconds < 0:  # the clocks of two machines disagree
        return f"-{span(-length)}"
    if seconds < 0.9995:
        return f"{seconds * 1000:.3g} ms"
    if seconds < 59.95:
        return f"{seconds:.3g} s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {seconds} s"


def block(text: str) -> str:
    """Preformatted text. Of a huge value the two ends are shown: a traceback's point is last."""
    if (left_out := len(text) - MAX_SHOWN) > 0:
        return format_html(
            '{}<p class="rql-cut">{}</p>{}',
            block(text[: MAX_SHOWN // 2]),
            _("%s characters are not shown. An export has the whole value.") % number(left_out),
            block(text[-MAX_SHOWN // 2 :]),
        )
    return format_html('<pre class="rql-value">{}</pre>', escaped(text))


def _display(name: str, show: Display) -> Display:
    show.__name__ = name
    label = TaskResult._meta.get_field(name).verbose_name  # type: ignore[union-attr]
    return admin.display(show, description=label, ordering=name)


def _status(row: Any) -> str:
    return format_html('<span class="rql-badge rql-{}">{}</span>', tone(row.status), row.status)


def _date_done(row: Any) -> str:
    if not isinstance(row, TaskResult) or row.status in READY_STATES:
        return moment(row.date_done)
    hint = _("Not finished. This is its last change.")
    return format_html('<i class="quiet" title="{}">{}</i>', hint, moment(row.date_done))


def _duration(row: Any) -> str:
    return NOTHING if (length := row.duration) is None else span(length)


def _payload(name: str, encoded: bool = True) -> Display:
    def show(row: Any) -> str:
        if (text := getattr(row, name)) is None:
            return NOTHING
        return block(readable(text, row.content_type, row.content_encoding) if encoded else text)

    return _display(name, show)


COLUMNS: dict[Any, Display] = {
    "status": _display("status", _status),
    "date_done": _display("date_done", _date_done),
    "duration": _display("duration", _duration),
}
DETAILS: dict[Any, Display] = {
    **COLUMNS,
    **{name: _payload(name) for name in ("task_args", "task_kwargs", "result", "meta")},
    "traceback": _payload("traceback", encoded=False),
}
