"""The dashboard of a filtered list, from four aggregates that read no record.

Every mark carries the URL of the rows that it counts.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.contrib.admin.views.main import ChangeList
from django.db.models import Count, Max, Min, Q
from django.utils import timezone
from django.utils.duration import duration_string
from django.utils.translation import gettext_lazy as _

from resultql.django_integration.aggregates import Percentile
from resultql.storage.record import MICROSECOND

from . import formats
from .formats import number
from .periods import period_for
from .spelling import spell

MAX_TASKS, MAX_EXCEPTIONS, MAX_LABELS = 20, 10, 5
PERCENTILES = {"p50": 0.5, "p95": 0.95, "p99": 0.99}
WINDOWS = (
    (_("Last hour"), timedelta(hours=1)),
    (_("Last 24 hours"), timedelta(days=1)),
    (_("Last 7 days"), timedelta(days=7)),
)
SINCE, UNTIL = "date_done__gte", "date_done__lt"


@dataclass(frozen=True)
class Mark:
    text: Any
    url: str | None = None
    share: float = 0  # of the largest mark beside it, in percent


@dataclass(frozen=True)
class Bar:
    """Lengths are in percent of the chart, from its top left corner."""

    x: float
    y: float
    width: float
    height: float
    tone: str
    mark: Mark


@dataclass(frozen=True)
class Chart:
    bars: list[Bar]
    peak: str
    labels: list[tuple[float, str]]


class Dashboard:
    def __init__(self, changelist: ChangeList, list_url: str) -> None:
        self._changelist, self._list_url = changelist, list_url
        self._rows = changelist.queryset.order_by()
        self.list_url = self._url()
        self.windows = self._windows()
        extent = self._rows.aggregate(first=Min("date_done"), last=Max("date_done"))
        self._first, self._last = extent["first"], extent["last"]
        self._counts: Counter[tuple[datetime, str]] = Counter()
        if self._first:
            self.period = period_for(self._last - self._first)
            by_period = self._rows.annotate(start=self.period.start_of("date_done"))
            for start, status, count in by_period.values_list("start", "status").annotate(
                Count("pk")
            ):
                self._counts[start, status] += count  # without USE_TZ, a start can come twice
        self.empty = not self._counts
        if not self.empty:
            self.totals = self._totals()
            self.throughput = self._chart(("FAILURE", "REVOKED", "SUCCESS"))
            self.failures = self._chart(("FAILURE",))
            self.tasks, self.unlisted_tasks = self._tasks()
            self.exceptions = self._exceptions()

    def _url(self, **filters: Any) -> str:
        """A mark's rows are among the filter's, so its parameters can replace the filter's own."""
        return self._list_url + self._changelist.get_query_string(filters)

    def _windows(self) -> list[Mark]:
        now = timezone.now().replace(second=0, microsecond=0)
        link = self._changelist.get_query_string
        return [
            *(
                Mark(name, link({SINCE: str(formats.local(now - ago))}, ["date_done__"]))
                for name, ago in WINDOWS
            ),
            Mark(_("All dates"), link(remove=["date_done__"])),
        ]

    def _totals(self) -> list[tuple[str, str, Mark]]:
        """A label, a tone and a count: for all rows, then for each state."""
        by_status: Counter[str] = Counter()
        for (_start, status), count in self._counts.items():
            by_status[status] += count
        total = by_status.total()
        return [
            (str(_("Results")), "all", Mark(number(total), self._url())),
            *(
                (
                    f"{status} · {count / total:.1%}",
                    formats.tone(status),
                    Mark(number(count), self._url(status=spell(status))),
                )
                for status, count in by_status.most_common(7)
            ),
        ]

    def _chart(self, stacked: Sequence[str]) -> Chart:
        known = [start for start, _status in self._counts]
        starts = list(self.period.starts(min(known), max(known)))
        peak = max(sum(self._counts[start, status] for status in stacked) for start in starts)
        slot = 100 / max(len(starts), 12)
        bars = []
        for place, start in enumerate(starts):
            top, label, dates = 100.0, self.period.label(start), self._dates(start)
            for status in stacked:
                if count := self._counts[start, status]:
                    height = 100 * count / peak
                    top -= height
                    mark = Mark(
                        f"{label}: {number(count)} {status}", self._url(status=status, **dates)
                    )
                    bars.append(
                        Bar(place * slot, top, slot * 0.85, height, formats.tone(status), mark)
                    )
        every = -(-max(len(starts), 12) // MAX_LABELS)
        labelled = [at for at in range(0, len(starts), every) if at * slot < 88]
        return Chart(
            bars, number(peak), [(at * slot, self.period.label(starts[at])) for at in labelled]
        )

    def _dates(self, start: datetime) -> dict[str, str]:
        """A period at either end may reach outside the filter's dates, and its link must not."""
        since, until = start, self.period.following(start)
        if SINCE in self._changelist.params:
            since = max(since, self._first)
        if UNTIL in self._changelist.params:
            until = min(until, self._last + MICROSECOND)
        return {SINCE: str(since), UNTIL: str(until)}

    def _tasks(self) -> tuple[list[list[Mark]], int]:
        """For the busiest tasks: name, results, failures and each percentile. And how many more."""
        measures = {name: Percentile("duration", at) for name, at in PERCENTILES.items()}
        groups = sorted(
            self._rows.values("task_name").annotate(
                results=Count("pk"), failures=Count("pk", filter=Q(status="FAILURE")), **measures
            ),
            key=lambda group: (-group["results"], group["task_name"] or ""),
        )
        table = []
        for group in groups[:MAX_TASKS]:
            name, results, failures = group["task_name"], group["results"], group["failures"]
            named = {"task_name__isnull": True} if name is None else {"task_name": spell(name)}
            table.append(
                [
                    Mark(named.get("task_name", formats.NOTHING), self._url(**named)),
                    Mark(number(results), self._url(**named), 100 * results / groups[0]["results"]),
                    Mark(
                        number(failures), self._url(**named, status="FAILURE") if failures else None
                    ),
                    *(self._percentile(group[measure], named) for measure in PERCENTILES),
                ]
            )
        return table, len(groups) - len(table)

    def _percentile(self, length: timedelta | None, named: dict[str, Any]) -> Mark:
        if length is None:
            return Mark(formats.NOTHING)
        return Mark(formats.span(length), self._url(**named, duration__gte=duration_string(length)))

    def _exceptions(self) -> list[list[Mark]]:
        raised = self._rows.filter(exception__isnull=False).values_list("exception")
        commonest = list(
            raised.annotate(n=Count("pk")).order_by("-n", "exception")[:MAX_EXCEPTIONS]
        )
        table = []
        for name, count in commonest:
            url, share = self._url(exception=spell(name)), 100 * count / commonest[0][1]
            table.append([Mark(spell(name), url), Mark(number(count), url, share)])
        return table
