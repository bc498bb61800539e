"""Turning a value of one type into another, as PostgreSQL's CAST does."""

from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from functools import cache
from typing import Any

from ..errors import IllTyped
from .functions import rounded, signatures
from .types import Function, Type

_TRUTH = {
    **dict.fromkeys(("t", "true", "y", "yes", "on", "1"), True),
    **dict.fromkeys(("f", "false", "n", "no", "off", "0"), False),
}


def _truth(value: str) -> bool:
    if (truth := _TRUTH.get(value.strip().lower())) is None:
        raise ValueError(f"{value!r} is neither true nor false")
    return truth


def _clock(value: datetime | time) -> str:
    spelt = str(value.replace(tzinfo=None))
    return spelt.rstrip("0") if value.microsecond else spelt


def _instant_text(value: datetime) -> str:
    offset = value.strftime("%z")
    return _clock(value) + offset[:3] + ("" if offset[3:] == "00" else f":{offset[3:5]}")


def _duration_text(value: timedelta) -> str:
    size, sign = abs(value), "-" * (value.days < 0)
    rest = size - timedelta(days=size.days)
    days = [f"{sign}{size.days} {'day' if value.days == 1 else 'days'}"] if size.days else []
    clock = [sign + _clock((datetime.min + rest).time())] if rest or not days else []
    return " ".join(days + clock)


def _instant(reading: datetime, zone: tzinfo) -> datetime:
    """A reading that the clocks showed twice, or skipped, is taken as the later instant."""
    if reading.tzinfo:
        return reading.astimezone(UTC)
    return max(reading.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))


def _parse(value: str) -> datetime:
    return datetime.fromisoformat(value.strip())


def _conversions(zone: tzinfo) -> dict[tuple[Type, Type], Callable[[Any], Any]]:
    return {
        (Type.BOOLEAN, Type.INTEGER): int,
        (Type.BOOLEAN, Type.TEXT): lambda value: str(value).lower(),
        (Type.INTEGER, Type.BOOLEAN): bool,
        (Type.INTEGER, Type.DECIMAL): Decimal,
        (Type.INTEGER, Type.REAL): float,
        (Type.INTEGER, Type.TEXT): str,
        (Type.DECIMAL, Type.INTEGER): lambda value: int(rounded(value)),
        (Type.DECIMAL, Type.REAL): float,
        (Type.DECIMAL, Type.TEXT): lambda value: f"{value:f}",
        (Type.REAL, Type.INTEGER): lambda value: int(rounded(value)),
        (Type.REAL, Type.DECIMAL): lambda value: Decimal(f"{value:.15g}"),
        (Type.REAL, Type.TEXT): lambda value: repr(value).removesuffix(".0"),
        (Type.TEXT, Type.BOOLEAN): _truth,
        (Type.TEXT, Type.INTEGER): int,
        (Type.TEXT, Type.DECIMAL): Decimal,
        (Type.TEXT, Type.REAL): float,
        (Type.TEXT, Type.TIMESTAMP): lambda value: _instant(_parse(value), zone),
        (Type.TEXT, Type.LOCAL): lambda value: _parse(value).replace(tzinfo=None),
        (Type.TEXT, Type.DATE): lambda value: _parse(value).date(),
        (Type.TEXT, Type.TIME): lambda value: time.fromisoformat(value).replace(tzinfo=None),
        (Type.TIMESTAMP, Type.TEXT): lambda value: _instant_text(value.astimezone(zone)),
        (Type.LOCAL, Type.TIMESTAMP): lambda value: _instant(value, zone),
        (Type.LOCAL, Type.TEXT): _clock,
        (Type.DATE, Type.TIMESTAMP): lambda value: _instant(datetime.combine(value, time()), zone),
        (Type.DATE, Type.LOCAL): lambda value: datetime.combine(value, time()),
        (Type.DATE, Type.TEXT): date.isoformat,
        (Type.TIME, Type.TEXT): _clock,
        (Type.DURATION, Type.TEXT): _duration_text,
    }


@cache
def cast(source: Type, target: Type, zone: tzinfo) -> Function:
    """`zone` is that of clock readings. Taking an instant apart is `ir.Local` and `ir.Extract`."""
    if (apply := _conversions(zone).get((source, target))) is None:
        raise IllTyped(f"There is no cast from {source} to {target}.")
    name = f"{target} in {zone}" if source is Type.TIMESTAMP else str(target)
    return Function(name, signatures((source, target)), apply)
