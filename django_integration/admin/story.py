"""What the detail page adds to a task's fields: when things happened, and its relatives."""

from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from django.contrib.admin.utils import quote
from django.http import HttpRequest
from django.urls import reverse
from django.utils.http import urlencode
from django.utils.translation import gettext as _

from resultql.django_integration.models import GroupResult
from resultql.storage.schema import READY_STATES

from . import formats
from .changelist import without_payloads
from .spelling import spell, unspell

if TYPE_CHECKING:
    from .base import ResultAdmin

MAX_CHILDREN = 20


@dataclass(frozen=True)
class Event:
    name: str
    time: str
    after: str | None  # how long after the event before it


@dataclass(frozen=True)
class Link:
    text: str
    url: str | None = None
    badge: str | None = None
    note: str | None = None


def timeline(task: Any) -> list[Event]:
    last = _("Finished") if task.status in READY_STATES else _("Last change")
    named = [
        (_("Created"), task.date_created),
        (_("Due"), task.eta),
        (_("Started"), task.date_started),
        (last, task.date_done),
    ]
    known = sorted((event for event in named if event[1]), key=lambda event: event[1].timestamp())
    gaps = (formats.span(b - a) for (_a, a), (_b, b) in pairwise(known))
    return [
        Event(name, formats.moment(when, "milliseconds"), after)
        for (name, when), after in zip(known, (None, *gaps), strict=True)
    ]


def relatives(admin: ResultAdmin, request: HttpRequest, task: Any) -> dict[str, list[Link]]:
    """By relation. Only tasks that this admin would show the user get a link."""
    visible, own_id = without_payloads(admin.get_queryset(request)), unspell(task.pk)

    def link(row: Any) -> Link:
        url = admin.url("change", quote(spell(row.pk)))
        return Link(spell(row.pk), url, formats.COLUMNS["status"](row), row.task_name)

    def listed(text: str, **filters: str) -> Link:
        return Link(text, f"{admin.url('changelist')}?{urlencode(filters)}")

    found = {}
    for relation, id in ((_("Root"), task.root_id), (_("Parent"), task.parent_id)):
        if id not in (None, own_id) and (relation == _("Parent") or id != task.parent_id):
            row = visible.filter(pk=id).first()
            found[relation] = [link(row) if row else Link(spell(id), note=_("no result"))]
    if children := list(visible.filter(parent_id=own_id)[: MAX_CHILDREN + 1]):
        found[_("Children")] = [link(row) for row in children[:MAX_CHILDREN]]
        if len(children) > MAX_CHILDREN:
            found[_("Children")].append(listed(_("All children"), parent_id=task.pk))
    if task.group_id is not None:
        group = spell(task.group_id)
        found[_("Group")] = [listed(_("The tasks of %s") % group, group_id=group)]
        site = admin.admin_site
        if (
            site.is_registered(GroupResult)
            and GroupResult.objects.filter(pk=task.group_id).exists()
        ):
            url = reverse(
                "admin:resultql_groupresult_change", args=[quote(group)], current_app=site.name
            )
            found[_("Group")].append(Link(_("Its saved result"), url))
    return found
