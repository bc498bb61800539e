"""Truncating dates and taking them apart, as PostgreSQL does."""

from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from enum import Enum
from functools import cache
from typing import Any

from .types import Type

_DATED = (Type.LOCAL, Type.DATE)
_TIMED = (Type.LOCAL, Type.TIME)


class Unit(Enum):
    """The value is the unit's greatest length."""

    SECOND = timedelta(seconds=1)
    MINUTE = timedelta(minutes=1)
    HOUR = timedelta(hours=1)
    DAY = timedelta(days=1)
    WEEK = timedelta(days=7)
    MONTH = timedelta(days=31)
    QUARTER = timedelta(days=92)
    YEAR = timedelta(days=366)

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return _TIMED if self.value < Unit.DAY.value else _DATED


class Part(Enum):
    """The value is a label, and the unit during which the part does not change."""

    YEAR = "year", Unit.YEAR
    ISO_YEAR = "iso_year", Unit.WEEK
    QUARTER = "quarter", Unit.QUARTER
    MONTH = "month", Unit.MONTH
    WEEK = "week", Unit.WEEK
    DAY = "day", Unit.DAY
    WEEK_DAY = "week_day", Unit.DAY  # Sunday is 1
    ISO_WEEK_DAY = "iso_week_day", Unit.DAY  # Monday is 1
    DATE = "date", Unit.DAY
    HOUR = "hour", Unit.HOUR
    MINUTE = "minute", Unit.MINUTE
    SECOND = "second", Unit.SECOND
    TIME = "time", None

    @property
    def unit(self) -> Unit | None:
        unit: Unit | None = self.value[1]
        return unit

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return self.unit.operand_types if self.unit else _TIMED

    @property
    def type(self) -> Type:
        return {Part.DATE: Type.DATE, Part.TIME: Type.TIME}.get(self, Type.INTEGER)


EXTRACTORS: dict[Part, Callable[[Any], Any]] = {
    Part.YEAR: lambda value: value.year,
    Part.ISO_YEAR: lambda value: value.isocalendar().year,
    Part.QUARTER: lambda value: (value.month + 2) // 3,
    Part.MONTH: lambda value: value.month,
    Part.WEEK: lambda value: value.isocalendar().week,
    Part.DAY: lambda value: value.day,
    Part.WEEK_DAY: lambda value: value.isoweekday() % 7 + 1,
    Part.ISO_WEEK_DAY: lambda value: value.isoweekday(),
    Part.DATE: lambda value: date(value.year, value.month, value.day),
    Part.HOUR: lambda value: value.hour,
    Part.MINUTE: lambda value: value.minute,
    Part.SECOND: lambda value: value.second,
    Part.TIME: lambda value: time(value.hour, value.minute, value.second, value.microsecond),
}


def local(instant: datetime, zone: tzinfo) -> datetime:
    return instant.astimezone(zone).replace(tzinfo=None, fold=0)


def trunc(unit: Unit, value: Any) -> Any:
    if unit is Unit.SECOND:
        return value.replace(microsecond=0)
    if unit is Unit.MINUTE:
        return value.replace(second=0, microsecond=0)
    if unit is Unit.HOUR:
        return value.replace(minute=0, second=0, microsecond=0)
    if isinstance(value, datetime):
        value = datetime(value.year, value.month, value.day)
    if unit is Unit.DAY:
        return value
    if unit is Unit.WEEK:
        return value - timedelta(days=value.weekday())
    months = {Unit.MONTH: 1, Unit.QUARTER: 3, Unit.YEAR: 12}[unit]
    return value.replace(month=value.month - (value.month - 1) % months, day=1)


def next_start(unit: Unit, reading: datetime) -> datetime:
    """The clock reading at which the unit after that of `reading` starts."""
    start: datetime = trunc(unit, trunc(unit, reading) + unit.value)
    return start


def instant_of(reading: datetime, zone: tzinfo) -> datetime | None:
    """When the zone's clocks read this, or None if they did so twice or never."""
    first, second = (reading.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
    return first.astimezone(UTC) if first.utcoffset() == second.utcoffset() else None


def run_end(unit: Unit, instant: datetime, zone: tzinfo) -> datetime:
    """An instant until which the zone's clocks stay in the unit that they are in at `instant`.

    That is the start of the next unit, or a change of the zone's offset if one comes first.
    """
    reading = local(instant, zone)
    return _offset_end(instant, instant + (next_start(unit, reading) - reading), zone)


@cache
def offsets(zone: tzinfo, year: int) -> list[tuple[datetime, timedelta]]:
    """The zone's offset at the start of a year, and each change of it during that year."""
    instant, found = datetime(year, 1, 1, tzinfo=UTC), list[tuple[datetime, timedelta]]()
    while instant.year == year:
        offset = instant.astimezone(zone).utcoffset() or timedelta(0)
        if not found or offset != found[-1][1]:
            found.append((instant, offset))
        instant = _offset_end(instant, instant + Unit.DAY.value, zone)
    return found


def _offset_end(same: datetime, end: datetime, zone: tzinfo) -> datetime:
    """When the zone's offset first differs from that at `same`, or else `end`."""
    offset, tick = same.astimezone(zone).utcoffset(), timedelta(microseconds=1)
    if (end - tick).astimezone(zone).utcoffset() == offset:
        return end
    while end - same > tick:
        middle = same + (end - same) // 2
        if middle.astimezone(zone).utcoffset() == offset:
            same = middle
        else:
            end = middle
    return end
