"""Reading a value as a number, a length of time or a period of the calendar."""

import re
from datetime import UTC, datetime, timedelta, tzinfo

from ..semantics import calendar
from ..semantics.calendar import Unit
from .errors import cite
from .syntax import Value

_UNITS = {
    name: timedelta(**{unit: 1})
    for unit, short in {
        "microseconds": "us µs μs microsec microsecs",
        "milliseconds": "ms millisec millisecs",
        "seconds": "s sec secs",
        "minutes": "m min mins",
        "hours": "h hr hrs",
        "days": "d",
        "weeks": "w",
    }.items()
    for name in (unit, unit.removesuffix("s"), *short.split())
}
_AMOUNT = re.compile(r"(\d+(?:\.\d*)?|\.\d+)\s*([a-zµμ]+)\s*")
_DATE = re.compile(r"(\d{4})(?:[-/](\d\d?)(?:[-/](\d\d?)(?:(?:t|\s+)(.+))?)?)?")
_TIME = re.compile(r"(\d\d?):(\d\d)(?::(\d\d)(?:\.(\d{1,6}))?)?\s*(z|[+-]\d\d(?::?\d\d)?)?")
_DAYS_AGO = {"today": 0, "yesterday": 1, "tomorrow": -1}
_TICK = timedelta(microseconds=1)

type Period = tuple[datetime, datetime]  # from its start up to, but without, its end


def number(value: Value) -> int:
    if not re.fullmatch(r"[+-]?\d{1,15}", text := value.text.strip()):
        raise value.error(f"{cite(text)} is not a whole number", "Write up to 15 digits.")
    return int(text)


def span(value: Value) -> timedelta:
    text = value.text.strip().lower()
    if text == "0":
        return timedelta()
    if re.fullmatch(r"\d{1,15}(\.\d{1,6})?", text):
        raise value.error(f"{cite(text)} has no unit", f"Write {text}s, {text}m or {text}h.")
    total, at = timedelta(), 0
    while (amount := _AMOUNT.match(text, at)) and amount[2] in _UNITS:
        total, at = total + float(amount[1]) * _UNITS[amount[2]], amount.end()
    if not text or at < len(text):
        fix = "Write it like 250ms, 5s, 1h30m, 7d or 2w."
        raise value.error(f"{cite(value.text)} is not a length of time", fix)
    return total


def period(value: Value, zone: tzinfo, now: datetime) -> Period:
    """All that the value covers: `2026-03` is a month, and `12:30` is a minute of today."""
    text, today = value.text.strip().lower(), calendar.trunc(Unit.DAY, calendar.local(now, zone))
    if text == "now":
        return now, now + _TICK
    if text in _DAYS_AGO:
        return _whole(Unit.DAY, today - timedelta(days=_DAYS_AGO[text]), zone)
    try:
        day, clock = today, text
        if date := _DATE.fullmatch(text):
            day, clock = datetime(int(date[1]), int(date[2] or 1), int(date[3] or 1)), date[4]
            if not clock:
                return _whole(
                    Unit.DAY if date[3] else Unit.MONTH if date[2] else Unit.YEAR, day, zone
                )
        start, length = _time_of(day, clock, zone)
    except ValueError:
        fix = "Write it like 2026-03-02, 2026-03-02 14:30, 14:30 or yesterday."
        raise value.error(f"{cite(value.text)} is not a date or time", fix) from None
    if start is None:
        problem = f"The clocks of {zone} skipped or repeated {cite(value.text)}"
        raise value.error(problem, "Add the offset from UTC that you mean, like +01:00.")
    return start, start + length


def _whole(unit: Unit, start: datetime, zone: tzinfo) -> Period:
    end = calendar.next_start(unit, start)
    return start.replace(tzinfo=zone).astimezone(UTC), end.replace(tzinfo=zone).astimezone(UTC)


def _time_of(day: datetime, clock: str, zone: tzinfo) -> tuple[datetime | None, timedelta]:
    """The instant, if the zone has exactly one such, and how precisely it was given."""
    if not (parts := _TIME.fullmatch(clock)):
        raise ValueError(clock)
    hour, minute, second, fraction, offset = parts.groups("")
    reading = day.replace(
        hour=int(hour),
        minute=int(minute),
        second=int(second or 0),
        microsecond=int(fraction.ljust(6, "0")),
    )
    length = _TICK * 10 ** (6 - len(fraction)) if second else Unit.MINUTE.value
    if offset:
        return datetime.fromisoformat(reading.isoformat() + offset.upper()), length
    return calendar.instant_of(reading, zone), length
