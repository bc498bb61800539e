"""The filters beside the list. Each costs one query for its choices and one for its counts."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.views.main import PAGE_VAR
from django.db.models import Count, Q, QuerySet
from django.http import HttpRequest
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from resultql.storage.schema import READY_STATES

from .spelling import spell

WAITING_STATES = ("PENDING", "RECEIVED", "RETRY")


def _under_other_filters(spec: admin.ListFilter, changelist: Any) -> QuerySet[Any]:
    """The rows that a filter's counts are taken from."""
    rows: QuerySet[Any] = (
        changelist.get_queryset(spec.request, exclude_parameters=spec.expected_parameters())
        if spec.used_parameters
        else changelist.queryset
    )
    return rows.order_by()


class TagFilter(admin.FieldListFilter):
    """The values of a tag, under the URL parameters of Django's filter for a text field.

    Where there are too many to list, a box narrows both the values and the rows.
    """

    template = "resultql/tag_filter.html"
    most_listed = 60

    def expected_parameters(self) -> list[str | None]:
        return [self.field_path, self.is_null, self.contains]

    @property
    def is_null(self) -> str:
        return f"{self.field_path}__isnull"

    @property
    def contains(self) -> str:
        return f"{self.field_path}__icontains"

    @property
    def sought(self) -> str:
        """What is in the box."""
        return str(self._given(self.contains)[-1]).strip() if self._given(self.contains) else ""

    @property
    def other_parameters(self) -> list[tuple[str, str]]:
        """What the box's form must send along."""
        dropped = (*self.expected_parameters(), PAGE_VAR)
        given = self.request.GET.lists()
        return [(name, each) for name, values in given if name not in dropped for each in values]

    def choices(self, changelist: Any) -> Iterator[Any]:
        link, cleared = changelist.get_query_string, dict.fromkeys(self.expected_parameters())
        chosen = {
            *self._given(self.field_path),
            *(None for yes in self._given(self.is_null) if yes),
        }
        counts = self._counts(changelist) if changelist.add_facets else {}
        # The counts of the whole table name every value already.
        complete = changelist.add_facets and not changelist.is_filtered
        values = sorted(counts if complete else self._values(changelist), key=_nulls_last)
        values.sort(key=lambda value: (value not in chosen, -counts.get(value, 0)))
        self.unlisted = len(values[self.most_listed :])
        yield {
            "selected": not self.used_parameters,
            "query_string": link({self.field_path: None}, [f"{self.field_path}__"]),
            "display": _("All"),
        }
        for value in sorted(values[: self.most_listed], key=_nulls_last):
            label = (
                changelist.model_admin.get_empty_value_display() if value is None else spell(value)
            )
            wanted = {self.is_null: "True"} if value is None else {self.field_path: label}
            yield {
                "selected": value in chosen,
                "query_string": link(cleared | wanted),
                "display": f"{label} ({counts.get(value, 0)})" if changelist.add_facets else label,
            }

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any] | None:
        """The box is taken as typed: spaces round the text, or nothing else, do not count."""
        sought = self.sought
        self.used_parameters.pop(self.contains, None)
        if sought:
            self.used_parameters[self.contains] = [sought]
        return super().queryset(request, queryset) if self.used_parameters else queryset

    def _given(self, parameter: str) -> Any:
        return self.used_parameters.get(parameter, ())

    def _values(self, changelist: Any) -> list[str | None]:
        rows = changelist.root_queryset.order_by()
        if self.sought:
            rows = rows.filter(**{self.contains: self.sought})
        return list(rows.values_list(self.field_path, flat=True).distinct())

    def _counts(self, changelist: Any) -> dict[str | None, int]:
        rows = _under_other_filters(self, changelist)
        return dict(rows.values_list(self.field_path).annotate(Count("pk")))


def _nulls_last(value: str | None) -> tuple[bool, str]:
    return value is None, value or ""


class SlowFilter(admin.SimpleListFilter):
    title = _("Duration")
    parameter_name = "slow"
    thresholds = {1: _("Over 1 s"), 10: _("Over 10 s"), 60: _("Over 1 min"), 600: _("Over 10 min")}

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [(str(seconds), label) for seconds, label in self.thresholds.items()]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if not (seconds := self.value()):
            return queryset
        try:
            return queryset.filter(_slower_than(float(seconds)))
        except (ValueError, OverflowError) as error:
            raise IncorrectLookupParameters(error) from error

    def get_facet_queryset(self, changelist: Any) -> Any:
        counts = {
            f"{number}__c": Count("pk", filter=_slower_than(seconds))
            for number, seconds in enumerate(self.thresholds)
        }
        return _under_other_filters(self, changelist).aggregate(**counts)


def _slower_than(seconds: float) -> Q:
    return Q(duration__gt=timedelta(seconds=seconds))


class StuckFilter(admin.SimpleListFilter):
    """Unfinished tasks that have not changed for a while, and are not waiting for an ETA."""

    title = _("Stuck Tasks")
    parameter_name = "stuck"
    after = timedelta(minutes=10)

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        minutes = self.after // timedelta(minutes=1)
        return [
            ("running", _("Running, silent for %d min") % minutes),
            ("waiting", _("Waiting, %d min overdue") % minutes),
        ]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.filter(self._condition(kind)) if (kind := self.value()) else queryset

    def get_facet_queryset(self, changelist: Any) -> Any:
        """Waiting tasks are not counted: that would read the ETA of every one in a backlog."""
        rows = _under_other_filters(self, changelist)
        return {"0__c": rows.filter(self._condition("running")).count()}

    def _condition(self, kind: str) -> Q:
        cutoff = timezone.now() - self.after
        silent, waiting = Q(date_done__lt=cutoff), Q(status__in=WAITING_STATES)
        if kind == "running":
            return silent & ~waiting & ~Q(status__in=sorted(READY_STATES))
        if kind == "waiting":
            return silent & waiting & (Q(eta=None) | Q(eta__lt=cutoff))
        raise IncorrectLookupParameters(f"{self.parameter_name} cannot be {kind!r}.")
