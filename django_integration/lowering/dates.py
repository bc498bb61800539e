"""Now, Trunc and Extract, in the time zone that is active when the query runs."""

from datetime import datetime
from typing import Any

from django.conf import settings
from django.db.models import functions as django

from resultql.compiler import ir
from resultql.compiler.semantics import functions
from resultql.compiler.semantics.calendar import Part, Unit
from resultql.compiler.semantics.casts import cast
from resultql.compiler.semantics.types import Type
from resultql.storage.record import EPOCH

from ..errors import refusal
from ..zones import active_zone
from .coercion import convert
from .scope import Scope, lowers

DURATION_PARTS = {
    "day": functions.DAYS,
    "hour": functions.HOURS,
    "minute": functions.MINUTES,
    "second": functions.SECONDS,
    "epoch": functions.TOTAL_SECONDS,
}


def _family(prefix: str) -> list[type]:
    return [getattr(django, name) for name in django.__all__ if name.startswith(prefix)]


@lowers(django.Now)
def _now(scope: Scope, node: Any) -> ir.Expr:
    return ir.Literal(scope.now)


def _reading(scope: Scope, node: Any) -> ir.Expr:
    """The operand as the clocks show it."""
    operand, zone = scope.lower(node.lhs), active_zone(node.tzinfo)
    if operand.type is Type.TIMESTAMP:
        return ir.Local(operand, zone)
    if operand.type is Type.NULL:
        return ir.Literal(None, Type.LOCAL)
    if node.lhs.output_field.get_internal_type() != "DateTimeField":
        if node.tzinfo is not None:
            raise ValueError("tzinfo can only be used with DateTimeField.")
    elif operand.type is Type.LOCAL and settings.USE_TZ:
        # Django applies AT TIME ZONE again, which turns a reading back into an instant.
        return convert(ir.Call(cast(Type.LOCAL, Type.TIMESTAMP, zone), (operand,)), Type.LOCAL)
    return operand


@lowers(*_family("Trunc"))
def _trunc(scope: Scope, node: Any) -> ir.Expr:
    reading, kind = _reading(scope, node), node.kind.upper()
    if kind in ("DATE", "TIME"):
        return convert(reading, Type[kind])
    if kind not in Unit.__members__:
        raise refusal(f"Trunc to {node.kind!r}", f"Use {_names(Unit)}.")
    start: ir.Expr = ir.Trunc(Unit[kind], reading)
    if not settings.USE_TZ and _can_repeat(Unit[kind], reading):
        # Without USE_TZ, PostgreSQL truncates the instant, so a repeated hour stays two hours.
        past = ir.Call(functions.SUBTRACT, (reading, start))
        start = ir.Call(functions.SUBTRACT, (scope.lower(node.lhs), past))
    as_time = node.output_field.get_internal_type() == "TimeField"
    return convert(start, Type.TIME) if as_time else start


def _can_repeat(unit: Unit, reading: ir.Expr) -> bool:
    changing = isinstance(reading, ir.Local) and reading.zone.utcoffset(None) is None
    return changing and unit.value < Unit.DAY.value


@lowers(*_family("Extract"))
def _extract(scope: Scope, node: Any) -> ir.Expr:
    reading, name = _reading(scope, node), node.lookup_name.lower()
    if name == "epoch" and reading.type is not Type.DURATION:
        since = reading if settings.USE_TZ else convert(scope.lower(node.lhs), Type.TIMESTAMP)
        start: datetime = EPOCH if since.type is Type.TIMESTAMP else EPOCH.replace(tzinfo=None)
        reading = ir.Call(functions.SUBTRACT, (since, convert(ir.Literal(start), since.type)))
    if reading.type is Type.DURATION and name in DURATION_PARTS:
        return ir.Call(DURATION_PARTS[name], (reading,))
    if name.upper() not in Part.__members__:
        raise refusal(f"Extract of {name!r}", f"Use epoch, {_names(Part)}.")
    return ir.Extract(Part[name.upper()], reading)


def _names(choices: type[Unit | Part]) -> str:
    return ", ".join(choices.__members__).lower()
