"""The list of results: what it reads, in which order, and how it links."""

from functools import cached_property
from typing import Any
from urllib.parse import quote as url_quote

from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.utils import quote
from django.contrib.admin.views.main import PAGE_VAR, ChangeList
from django.db.models import F, QuerySet
from django.http import HttpRequest
from django.utils.dateparse import parse_duration
from django.utils.http import RFC3986_SUBDELIMS

from .pages import EXPLAIN
from .spelling import spelt_row, unspell

PAYLOADS = ("result", "traceback", "meta", "task_args", "task_kwargs")
DURATION_LOOKUPS = ("duration", "duration__gt", "duration__gte", "duration__lt", "duration__lte")


def without_payloads(rows: QuerySet[Any], but: Any = ()) -> QuerySet[Any]:
    fields = (field.name for field in rows.model._meta.fields)
    return rows.defer(*(name for name in fields if name in PAYLOADS and name not in but))


def _read(lookup: str, text: str) -> Any:
    """A value in the URL. Django's lookups parse dates and numbers, but not durations."""
    length = parse_duration(text) if lookup in DURATION_LOOKUPS else None
    return unspell(text) if length is None else length


class ResultChangeList(ChangeList):
    @property
    def is_filtered(self) -> bool:
        return bool(self.queryset.query.where != self.root_queryset.query.where)

    @property
    def explain_url(self) -> str:
        return self.get_query_string({PAGE_VAR: self.page_num, EXPLAIN: 1})

    def get_queryset(self, request: HttpRequest, *args: Any, **kwargs: Any) -> QuerySet[Any]:
        rows = super().get_queryset(request, *args, **kwargs)
        self.search_error = getattr(request, "search_error", None)
        return rows

    def get_filters_params(self, params: Any = None) -> dict[str, Any]:
        given = super().get_filters_params(params)
        return {name: [_read(name, text) for text in texts] for name, texts in given.items()}

    def get_filters(self, request: HttpRequest) -> Any:
        try:
            filters: Any = super().get_filters(request)
        except (ValueError, OverflowError) as error:  # a date at the end of the calendar
            raise IncorrectLookupParameters(error) from error
        if any(name.endswith("__range") for name in filters[2]):  # those that no filter took
            raise IncorrectLookupParameters("A URL cannot hold a range. Use __gte and __lte.")
        return filters

    def get_ordering(self, request: HttpRequest, queryset: QuerySet[Any]) -> list[Any]:
        """Ties go by `-date_done`, then `-pk`, which is the order that the sorted sets hold."""
        chosen = [key for key in super().get_ordering(request, queryset) if key != "-pk"]
        keys: dict[Any, Any] = {}
        for key in (*chosen, "-date_done", "-pk"):
            name = key.removeprefix("-") if isinstance(key, str) else key
            keys.setdefault("pk" if name == self.opts.pk.name else name, key)
        if keys.get("duration") == "-duration":  # the slowest first, not those with no duration
            keys["duration"] = F("duration").desc(nulls_last=True)
        return list(keys.values())

    def get_results(self, request: HttpRequest) -> None:
        super().get_results(request)
        if self.model_admin.show_full_result_count is None:
            total = self.root_queryset.count() if self.is_filtered else self.result_count
            self.show_full_result_count, self.full_result_count = True, total
            self.show_admin_actions = bool(total)
        self.result_list = without_payloads(self.result_list, but=self.list_display)
        for row in self.result_list:
            spelt_row(row)

    def url_for_result(self, result: Any) -> str:
        """As `reverse` gives it, which is too slow to call for every row."""
        before, after = self._url_around_key
        return before + url_quote(quote(result.pk), safe=f"{RFC3986_SUBDELIMS}/~:@") + after

    @cached_property
    def _url_around_key(self) -> tuple[str, str]:
        before, _, after = super().url_for_result(self.model(pk="KEY")).rpartition("KEY")
        return before, after


class FilterOnly(ResultChangeList):
    """The filters and the search of a list, for a page that shows no rows."""

    def get_results(self, request: HttpRequest) -> None:
        self.result_count = self.full_result_count = 0  # equal, so the search box shows neither
