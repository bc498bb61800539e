"""Actions on a selection. Each has its own permission, and asks first."""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import TYPE_CHECKING, Any

from asgiref.sync import sync_to_async
from django.contrib import admin, messages
from django.contrib.admin.models import CHANGE, DELETION, LogEntry
from django.contrib.admin.options import get_content_type_for_model
from django.contrib.admin.utils import model_ngettext
from django.core.exceptions import PermissionDenied
from django.core.handlers.asgi import ASGIRequest
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponseBase, StreamingHttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext, ngettext_lazy
from kombu.exceptions import OperationalError as BrokerError

from resultql.celery_integration.export import csv_lines, json_lines
from resultql.celery_integration.rerun import CannotRerun, rerun
from resultql.django_integration.conf import get_store
from resultql.storage.batches import bounded
from resultql.storage.schema import READY_STATES

from .changelist import without_payloads
from .selection import Selection
from .spelling import unspell

if TYPE_CHECKING:
    from .base import ResultAdmin
    from .tasks import TaskResultAdmin

type Rows = QuerySet[Any]
type Reply = HttpResponseBase | None

MAX_SENT = 10_000  # tasks revoked or run again in one request
MAX_LOGGED = 1_000  # deleted rows that get an entry each in the admin's log
EXPORT_STEP = 100


@admin.action(
    permissions=["bulk_delete"], description=gettext_lazy("Delete selected %(verbose_name_plural)s")
)
def delete_selected(model_admin: ResultAdmin, request: HttpRequest, rows: Rows) -> Reply:
    """In place of Django's action, which loads every row."""
    selection = Selection(model_admin, request, rows)
    if type(model_admin).has_delete_permission is not admin.ModelAdmin.has_delete_permission:
        each = without_payloads(selection.rows).iterator()
        if not all(model_admin.has_delete_permission(request, row) for row in each):
            raise PermissionDenied
    if not selection.confirmed:
        question = _("Delete %(count)s %(items)s? This cannot be undone.")
        return selection.ask(_("Delete"), question, destructive=True)
    count = selection.rows.count()
    items = model_ngettext(model_admin.opts, count)
    if count <= MAX_LOGGED:
        model_admin.log_deletions(request, selection.first(MAX_LOGGED))  # type: ignore[arg-type]
    else:
        LogEntry.objects.create(
            user_id=request.user.pk,
            content_type=get_content_type_for_model(model_admin.model),
            object_repr=f"{count} {items}",
            action_flag=DELETION,
            change_message=request.GET.urlencode(),
        )
    model_admin.delete_queryset(request, selection.rows)
    done = _("Successfully deleted %(count)d %(items)s.") % {"count": count, "items": items}
    model_admin.message_user(request, done, messages.SUCCESS)
    return None


@admin.action(permissions=["revoke"], description=gettext_lazy("Revoke selected tasks"))
def revoke_selected(model_admin: TaskResultAdmin, request: HttpRequest, rows: Rows) -> Reply:
    """The workers record the new state: only they know whether the order came in time."""
    unfinished = rows.exclude(status__in=sorted(READY_STATES))
    # A task that reports progress keeps changing, and is still the one that was chosen.
    selection = Selection(model_admin, request, unfinished, pinned_by="date_created")
    if not (tasks := _confirmed_tasks(selection)):
        return selection.ask(
            _("Revoke"),
            ngettext_lazy(
                "Revoke %(count)s unfinished task?", "Revoke %(count)s unfinished tasks?", "number"
            ),
            nothing=_("The selected tasks have all finished."),
            most=MAX_SENT,
            destructive=True,
            offer_terminate=True,
        )
    try:
        control = _connected_app(model_admin, request).control
        control.revoke([unspell(task.pk) for task in tasks], terminate="terminate" in request.POST)
    except BrokerError as error:
        _report_broker(model_admin, request, error)
        return None
    _log(request, tasks, "Revoked.")
    done = ngettext(
        "Told the workers to revoke %d task.", "Told the workers to revoke %d tasks.", len(tasks)
    )
    model_admin.message_user(request, done % len(tasks), messages.SUCCESS)
    return None


@admin.action(permissions=["rerun"], description=gettext_lazy("Run selected tasks again"))
def rerun_selected(model_admin: TaskResultAdmin, request: HttpRequest, rows: Rows) -> Reply:
    selection = Selection(model_admin, request, rows)
    if not (tasks := _confirmed_tasks(selection)):
        question = ngettext_lazy(
            "Run %(count)s task again, under a new id?",
            "Run %(count)s tasks again, under new ids?",
            "number",
        )
        return selection.ask(_("Run again"), question, most=MAX_SENT)
    sent = []
    refused: dict[str, list[str]] = {}
    try:
        app = _connected_app(model_admin, request)
        for task in tasks:
            try:
                rerun(app, get_store(), unspell(task.pk))
            except CannotRerun as error:
                refused.setdefault(str(error), []).append(task.pk)
            else:
                sent.append(task)
    except BrokerError as error:
        _report_broker(model_admin, request, error)
    finally:  # what was sent must be known, whatever stopped the rest
        if sent:
            _log(request, sent, "Run again.")
            done = ngettext("Sent %d task again.", "Sent %d tasks again.", len(sent))
            model_admin.message_user(request, done % len(sent), messages.SUCCESS)
    for reason, ids in refused.items():
        warning = ngettext(
            "%(count)d task was not sent: %(id)s. %(reason)s",
            "%(count)d tasks were not sent, such as %(id)s. %(reason)s",
            len(ids),
        )
        words = {"count": len(ids), "id": ids[0], "reason": reason}
        model_admin.message_user(request, warning % words, messages.WARNING)
    return None


def _confirmed_tasks(selection: Selection) -> list[Any]:
    """None of them, unless the user has agreed and they are few enough."""
    tasks = selection.first(MAX_SENT + 1) if selection.confirmed else []
    return tasks if len(tasks) <= MAX_SENT else []


def _connected_app(model_admin: TaskResultAdmin, request: HttpRequest) -> Any:
    """Tries the broker first, since Celery would retry a control message without end."""
    app = model_admin.get_celery_app(request)
    with app.connection_for_write() as connection:
        connection.ensure_connection(max_retries=len(connection.alt), interval_start=0)
    return app


def _log(request: HttpRequest, tasks: list[Any], what: str) -> None:
    LogEntry.objects.log_actions(request.user.pk, tasks, CHANGE, what)  # type: ignore[arg-type]


def _report_broker(model_admin: ResultAdmin, request: HttpRequest, error: Exception) -> None:
    model_admin.message_user(request, _("The broker is unavailable: %s") % error, messages.ERROR)


@admin.action(permissions=["export"], description=gettext_lazy("Export selected as CSV"))
def export_csv(model_admin: ResultAdmin, request: HttpRequest, rows: Rows) -> Reply:
    return _export(Selection(model_admin, request, rows), csv_lines, "csv", "text/csv")


@admin.action(permissions=["export"], description=gettext_lazy("Export selected as JSON Lines"))
def export_json_lines(model_admin: ResultAdmin, request: HttpRequest, rows: Rows) -> Reply:
    return _export(Selection(model_admin, request, rows), json_lines, "jsonl", "application/jsonl")


def _export(
    selection: Selection, write: Callable[..., Iterator[str]], extension: str, content_type: str
) -> Reply:
    opts = selection.admin.opts
    name = f"{opts.model_name}s.{extension}"
    if not selection.confirmed:
        question = _("Download %(count)s %(items)s, with arguments, results and tracebacks?")
        return selection.ask(_("Export"), question)
    columns = [field.name for field in opts.fields]
    lines = write(selection.rows.values(*columns).iterator(), columns)
    chunks = ("".join(some).encode() for some in bounded(lines, EXPORT_STEP, len))
    return StreamingHttpResponse(
        _asynchronous(chunks) if isinstance(selection.request, ASGIRequest) else chunks,
        content_type=f"{content_type}; charset=utf-8",
        headers={"Content-Disposition": f'attachment; filename="{name}"'},
    )


async def _asynchronous(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    """Under ASGI, Django would read an ordinary iterator to its end before sending any of it."""
    while chunk := await sync_to_async(lambda: next(chunks, b""))():
        yield chunk
