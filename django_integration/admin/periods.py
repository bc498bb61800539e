"""The periods that a chart over time is divided into."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from django.conf import settings
from django.db.models.functions import Trunc
from django.utils import dateformat
from django.utils.translation import gettext_lazy as _

from .formats import local

MAX_BARS = 130


@dataclass(frozen=True)
class Period:
    kind: str
    name: Any
    longest: timedelta
    format: str

    def start_of(self, field: str) -> Trunc:
        """Minutes and hours are cut in UTC, so that the hour that a clock repeats has two bars."""
        in_utc = settings.USE_TZ and self.longest < timedelta(days=1)
        return Trunc(field, self.kind, tzinfo=UTC if in_utc else None)

    def following(self, start: datetime) -> datetime:
        later = start + self.longest
        return later.replace(day=1) if self.kind in ("month", "year") else later

    def starts(self, first: datetime, last: datetime) -> Iterator[datetime]:
        while first <= last:
            yield first
            first = self.following(first)

    def label(self, start: datetime) -> str:
        return dateformat.format(local(start), self.format)


PERIODS = (
    Period("minute", _("minute"), timedelta(minutes=1), "M j, H:i"),
    Period("hour", _("hour"), timedelta(hours=1), "M j, H:i"),
    Period("day", _("day"), timedelta(days=1), "M j, Y"),
    Period("week", _("week"), timedelta(weeks=1), "M j, Y"),
    Period("month", _("month"), timedelta(days=31), "M Y"),
    Period("year", _("year"), timedelta(days=366), "Y"),
)


def period_for(length: timedelta) -> Period:
    """The shortest that gives few enough bars."""
    return next((each for each in PERIODS if length < each.longest * MAX_BARS), PERIODS[-1])
