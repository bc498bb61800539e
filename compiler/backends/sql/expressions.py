"""Expressions of the IR as SQL, by the table in `dialect.py`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import tzinfo

from resultql.storage.ledger import Window
from resultql.storage.record import MICROSECOND, from_micros, to_micros

from ... import ir
from ...errors import EvaluationError
from ...optimizer.rewrites import is_volatile
from ...semantics import calendar
from ...semantics.functions import UPPER
from ...semantics.scalars import meaning
from ...semantics.text import lower, upper
from ...semantics.types import Type, common_type, types_of
from . import dialect, patterns
from .terms import Parameters, Term, Untranslatable, encoding

YEAR = 366 * dialect.DAY
LONGEST = 100_000  # A template may repeat its arguments, so nesting can make SQL explode.


@dataclass(frozen=True)
class Translator:
    columns: Mapping[str, Term]
    parameters: Parameters
    dates: Window  # A date with no bounds of its own is expected within a year of these.

    def term(self, expr: ir.Expr) -> Term:
        if isinstance(expr, ir.Column):
            return self.columns[expr.name]
        if len(expr.columns) == 1:
            (column,) = expr.columns
            codes, values, *_ = self.columns[column.name]
            if values is not None and not is_volatile(expr):
                with suppress(EvaluationError):  # perhaps on a value that the filter rules out
                    evaluate = meaning(expr)
                    return Term(codes, [evaluate({column.name: value}) for value in values])
        if len(sql := self._sql(expr)) > LONGEST:
            raise Untranslatable
        return Term(f"({sql})")

    def plain(self, expr: ir.Expr) -> str:
        return self.parameters.plain(self.term(expr), expr.type)

    def ranked(self, expr: ir.Expr) -> Term:
        """A term that is good for grouping."""
        return self.parameters.ranked(self.term(expr))

    def sort_key(self, key: ir.SortKey) -> str:
        direction = " DESC" * key.descending + (
            " NULLS FIRST" if key.nulls_first else " NULLS LAST"
        )
        return _with_nulls(self.ranked(key.expr)) + direction

    def measure(self, measure: ir.Measure, select: Callable[[str], str]) -> Term:
        """`select` adds an aggregate to the select list, and tells its name there."""
        fold, picks = measure.fold, (ir.Fold.MIN, ir.Fold.MAX, ir.Fold.PERCENTILE)
        by_rank = fold is ir.Fold.COUNT or fold in picks
        term = self.ranked(measure.argument) if by_rank else Term(self.plain(measure.argument))
        argument = _with_nulls(term)
        if measure.argument == ir.TRUE and measure.where == ir.TRUE and fold is ir.Fold.COUNT:
            argument = "TRUE" if measure.distinct else "*"
        if measure.where != ir.TRUE:
            argument = f"CASE WHEN {self.plain(measure.where)} THEN {argument} END"
        mean_duration = fold is ir.Fold.AVG and measure.type is Type.DURATION
        folding = dialect.MEAN_DURATION if mean_duration else dialect.FOLDS[fold]
        fraction = self.parameters.value(measure.fraction, Type.REAL)
        argument = "DISTINCT " * measure.distinct + argument
        parts = [select(each.format(argument, fraction)) for each in folding.aggregates]
        sql = folding.result.format(*parts, fraction)
        if fold in picks and term.values:
            return Term(f"coalesce({sql}, {len(term.values) - 1})", term.values)
        kind = encoding(measure.type).sql_type
        return Term(f"({sql})::{kind}" if fold is ir.Fold.SUM else f"({sql})")

    def _sql(self, expr: ir.Expr) -> str:
        plain, parameters = self.plain, self.parameters
        match expr:
            case ir.Literal(None | bool() as value):
                return "NULL" if value is None else str(value).upper()
            case ir.Literal(value):
                return parameters.value(value, expr.type)
            case ir.Compare(op, left, right):
                return f"{plain(left)} {op.value} {plain(right)}"
            case ir.In(operand, values):
                kind = common_type(operand.type, *types_of(values))
                test = parameters.among(plain(operand), list(values - {None}), kind)
                return f"CASE WHEN {test} THEN TRUE END" if None in values else test
            case ir.IsNull(operand):
                return f"{plain(operand)} IS NULL"
            case ir.Not(operand):
                return f"NOT {plain(operand)}"
            case ir.Junction(operands):
                word, empty = (" AND ", "TRUE") if isinstance(expr, ir.And) else (" OR ", "FALSE")
                return word.join(map(plain, operands)) or empty
            case ir.Case(branches, default):
                whens = (f"WHEN {plain(test)} THEN {plain(value)}" for test, value in branches)
                return f"CASE {' '.join(whens)} ELSE {plain(default)} END"
            case ir.Match():
                return self._match(expr)
            case ir.Call(function, arguments):
                types = [argument.type for argument in arguments]
                general = None if Type.TIME in types else dialect.FUNCTIONS.get(function.name)
                template = dialect.FUNCTIONS.get(
                    " ".join([function.name, *map(str, types)]), general
                )
                if template is None or Type.NULL in types:
                    raise Untranslatable
                return f"({self._filled(template, *arguments)})::{encoding(expr.type).sql_type}"
            case ir.Local(operand, zone):
                return self._local(operand, zone)
            case ir.Trunc(unit, operand):
                return self._filled(dialect.TRUNCATIONS[unit], operand)
            case ir.Extract(part, operand):
                return self._filled(dialect.EXTRACTIONS[part], operand)
        raise Untranslatable

    def _filled(self, template: str, *arguments: ir.Expr) -> str:
        each = [self.plain(argument) for argument in arguments]
        return template.format(*each, all=", ".join(each))

    def _match(self, test: ir.Match) -> str:
        how, operand, pattern = test.how, test.operand, test.pattern
        text = pattern.value if isinstance(pattern, ir.Literal) else None
        caseless = test.ignore_case and (text is None or upper(text) != lower(text))
        if text is not None and (caseless or how is ir.Pattern.REGEX):
            regex = patterns.translate(how, text, test.ignore_case)
            parameter = self.parameters.deferred(regex, "VARCHAR")
            return f"regexp_matches({self.plain(operand)}, {parameter})"
        if how is ir.Pattern.REGEX:
            raise Untranslatable
        if caseless:
            operand, pattern = ir.Call(UPPER, (operand,)), ir.Call(UPPER, (pattern,))
        return self._filled(dialect.MATCHES[how], operand, pattern)

    def _local(self, operand: ir.Expr, zone: tzinfo) -> str:
        """Adds the zone's offset. Python's rules give it, as DuckDB's own may be of another age."""
        instant = self.plain(operand)
        if (fixed := zone.utcoffset(None)) is not None:
            return f"{instant} + {fixed // MICROSECOND}"
        low, high = self.term(operand).span or (self.dates[0] - YEAR, self.dates[1] + YEAR)
        spans: list[tuple[int, int]] = []
        for year in range(from_micros(low).year, from_micros(high).year + 1):
            for start, offset in calendar.offsets(zone, year):
                span = (to_micros(start), offset // MICROSECOND)
                if span[0] <= low:
                    spans = [span]
                elif span[0] <= high and span[1] != spans[-1][1]:
                    spans.append(span)
        beyond = f"{instant} NOT BETWEEN {low} AND {high}"
        return f"{instant} + {dialect.unless(beyond, _search(instant, spans))}"


def _search(instant: str, spans: Sequence[tuple[int, int]]) -> str:
    """A binary search for the span of time that holds an instant. Each has a start and a result."""
    if len(spans) == 1:
        return f"{spans[0][1]}::BIGINT"
    middle = len(spans) // 2
    before, after = _search(instant, spans[:middle]), _search(instant, spans[middle:])
    return f"CASE WHEN {instant} < {spans[middle][0]} THEN {before} ELSE {after} END"


def _with_nulls(ranked: Term) -> str:
    return f"nullif({ranked.sql}, {len(ranked.values) - 1})" if ranked.values else ranked.sql
