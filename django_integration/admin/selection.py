"""The rows that an action applies to, and the page that asks before it does."""

from typing import TYPE_CHECKING, Any

from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.contrib.admin.utils import model_ngettext
from django.core.exceptions import BadRequest
from django.db.models import Count, Max, QuerySet
from django.http import HttpRequest
from django.template.response import TemplateResponse
from django.utils.dateparse import parse_datetime

from resultql.django_integration.zones import to_instant

from .changelist import without_payloads
from .formats import number
from .spelling import spell, spelt_row

if TYPE_CHECKING:
    from .base import ResultAdmin

SAMPLE = 20


class Selection:
    """The confirmation page repeats the request, not every id, so it costs the same at any size.

    "Select all" is a filter, and workers go on writing while the page is read. So the page notes
    the selection's latest date in the field `pinned_by`, and later rows are left alone.
    """

    def __init__(
        self,
        admin: ResultAdmin,
        request: HttpRequest,
        rows: QuerySet[Any],
        pinned_by: str = "date_done",
    ) -> None:
        self.admin, self.request, self.pinned_by = admin, request, pinned_by
        self.confirmed = bool(request.POST.get("post"))
        self.rows = rows
        if until := request.POST.get("until"):
            try:
                self.rows = rows.filter(**{f"{pinned_by}__lte": parse_datetime(until)})
            except ValueError:
                raise BadRequest("`until` must be a date and time.") from None

    def first(self, count: int) -> list[Any]:
        return [spelt_row(row) for row in without_payloads(self.rows)[:count]]

    def ask(self, title: str, question: Any, **context: Any) -> TemplateResponse:
        """`question` may hold `%(count)s` and `%(items)s`, and be plural by "number"."""
        admin, request = self.admin, self.request
        found = self.rows.aggregate(count=Count("pk"), latest=Max(self.pinned_by))
        count, sample = found["count"], self.first(SAMPLE)
        repeated = [
            ("action", request.POST.getlist("action")[_pressed(request)]),
            *(
                (ACTION_CHECKBOX_NAME, spell(id))
                for id in request.POST.getlist(ACTION_CHECKBOX_NAME)
            ),
        ]
        if count and request.POST.get("select_across", "0").lower() not in ("", "0", "false"):
            repeated += [("select_across", "1"), ("until", to_instant(found["latest"]).isoformat())]
        request.current_app = admin.admin_site.name
        words = {
            "number": count,
            "count": number(count),
            "items": model_ngettext(admin.opts, count),
        }
        context = {
            **admin.admin_site.each_context(request),
            "title": title,
            "question": question % words,
            "opts": admin.opts,
            "media": admin.media,
            "back": request.get_full_path(),
            "count": count,
            "sample": sample,
            "unlisted": max(count - len(sample), 0),
            "repeated": repeated,
            **context,
        }
        return TemplateResponse(request, "resultql/confirmation.html", context)


def _pressed(request: HttpRequest) -> int:
    """Which of the page's action bars was used, as Django reads it."""
    index = request.POST.get("index", "")
    usable = index.isdecimal() and int(index) < len(request.POST.getlist("action"))
    return int(index) if usable else 0
