"""Expressions that see a date only through the calendar, and so are constant over runs of time."""

from datetime import tzinfo
from typing import NamedTuple

from resultql.storage.record import from_micros, to_micros

from .. import ir
from . import calendar
from .calendar import Unit


class Runs(NamedTuple):
    """An expression over `column` has one value within each `unit` of the zone's calendar."""

    column: ir.Column
    unit: Unit
    zone: tzinfo

    def end(self, micros: int) -> int:
        """The start of the run after the one that holds this instant."""
        return to_micros(calendar.run_end(self.unit, from_micros(micros), self.zone))

    def between(self, low: int, high: int) -> float:
        return max(high - low, 0) / (self.unit.value.total_seconds() * 1e6) + 1


def runs_of(expr: ir.Expr) -> Runs | None:
    found = _uses(expr)
    if not found or len({(each.column, each.zone) for each in found}) > 1:
        return None
    units = {each.unit for each in found}
    if Unit.WEEK in units and len(units) > 1:  # weeks straddle the larger units
        units.add(Unit.DAY)
    return found[0]._replace(unit=min(units, key=lambda unit: unit.value))


def _uses(expr: ir.Expr) -> list[Runs] | None:
    """None if a column is read in any other way."""
    match expr:
        case ir.Trunc(unit, ir.Local(ir.Column() as column, zone)):
            return [Runs(column, unit, zone)]
        case ir.Extract(part, ir.Local(ir.Column() as column, zone)) if part.unit:
            return [Runs(column, part.unit, zone)]
        case ir.Column():
            return None
        case ir.Call(function) if function.volatile:
            return None
    found: list[Runs] = []
    for child in expr.children():
        assert isinstance(child, ir.Expr)
        if (uses := _uses(child)) is None:
            return None
        found += uses
    return found
