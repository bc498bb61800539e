"""How values stand in SQL: their types, their parameters, and the codes that stand for tags."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, date, datetime, time
from typing import Any, NamedTuple

from resultql.storage.ledger import Window
from resultql.storage.record import MICROSECOND, from_micros, to_micros

from ...semantics.types import Type

FEW_VALUES = 12  # Past this many, a list is one parameter and is searched by hashing.
_EPOCH = datetime(1970, 1, 1)


class Untranslatable(Exception):
    """SQL cannot say this exactly."""


class Encoding(NamedTuple):
    sql_type: str
    encode: Callable[[Any], Any] = lambda value: value
    decode: Callable[[Any], Any] | None = None


def _micros(reading: datetime) -> int:
    return to_micros(reading.replace(tzinfo=UTC))


def _reading(micros: int) -> datetime:
    return _EPOCH + MICROSECOND * micros


# Every moment and length of time is a number of microseconds, so arithmetic on them is exact.
ENCODINGS = {
    Type.BOOLEAN: Encoding("BOOLEAN"),
    Type.INTEGER: Encoding("BIGINT"),
    Type.REAL: Encoding("DOUBLE", float),
    Type.TEXT: Encoding("VARCHAR"),
    Type.TIMESTAMP: Encoding("BIGINT", to_micros, from_micros),
    Type.LOCAL: Encoding("BIGINT", _micros, _reading),
    Type.DATE: Encoding(
        "BIGINT", lambda x: _micros(datetime.combine(x, time())), lambda x: _reading(x).date()
    ),
    Type.TIME: Encoding(
        "BIGINT",
        lambda x: _micros(datetime.combine(date(1970, 1, 1), x)),
        lambda x: _reading(x).time(),
    ),
    Type.DURATION: Encoding("BIGINT", lambda x: x // MICROSECOND, MICROSECOND.__mul__),
}


def encoding(kind: Type) -> Encoding:
    """DuckDB's decimals have a fixed scale and ours do not, so they have none."""
    if kind not in ENCODINGS:
        raise Untranslatable
    return ENCODINGS[kind]


class Term(NamedTuple):
    """An expression in SQL."""

    sql: str
    # If given, the SQL is a code that is never null, and the value is `values[code]`. Any function
    # of such a term is worked out by the evaluator, once for each value.
    values: Sequence[Any] | None = None
    # If given, the SQL is only a reference, and this turns references into values after the query.
    resolve: Callable[[Sequence[int]], Sequence[Any]] | None = None
    span: Window | None = None  # bounds on a date, where they are known

    def decoded(self, kind: Type, column: Sequence[Any]) -> Sequence[Any]:
        """The values for a column of DuckDB's answer."""
        if self.resolve:
            return self.resolve(column)
        if self.values is not None:
            return list(map(self.values.__getitem__, column))
        if kind is Type.NULL or not (decode := encoding(kind).decode):
            return column
        return [None if value is None else decode(value) for value in column]


class Parameters:
    """Every value of a query reaches DuckDB through here, and never as SQL text."""

    def __init__(self) -> None:
        self._values: list[Callable[[], Any]] = []

    def deferred(self, value: Callable[[], Any], sql_type: str) -> str:
        """A parameter whose value is worked out only if the statement runs."""
        self._values.append(value)
        return f"$p{len(self._values)}::{sql_type}"

    def value(self, value: Any, kind: Type) -> str:
        (encoded,) = _encoded([value], kind)
        return self.deferred(lambda: encoded, encoding(kind).sql_type)

    def array(self, values: Iterable[Any], kind: Type) -> str:
        encoded = _encoded(values, kind)
        return self.deferred(lambda: encoded, f"{encoding(kind).sql_type}[]")

    def among(self, sql: str, values: Sequence[Any], kind: Type) -> str:
        if len(values) > FEW_VALUES or not values:
            return f"({sql} IN (SELECT unnest({self.array(values, kind)})))"
        return f"({sql} IN ({', '.join(self.value(value, kind) for value in values)}))"

    def of(self, statement: str) -> dict[str, Any]:
        return {f"p{n}": self._values[int(n) - 1]() for n in {*re.findall(r"\$p(\d+)", statement)}}

    def plain(self, term: Term, kind: Type) -> str:
        """The term's value itself."""
        if term.resolve:
            raise Untranslatable
        if term.values is None:
            return term.sql
        if kind is Type.BOOLEAN and len(true := _codes(term.values, True)) <= FEW_VALUES:
            test = f"({term.sql} IN ({', '.join(true) or -1}))"
            if len(null := _codes(term.values, None)) <= 1:
                return f"(CASE WHEN {term.sql} <> {null[0]} THEN {test} END)" if null else test
        return f"({self.array(term.values, kind)})[{term.sql} + 1]"

    def ranked(self, term: Term) -> Term:
        """A coded term whose codes are equal and ordered as its values are, with null the last."""
        if term.resolve:
            raise Untranslatable
        if term.values is None:
            return term
        ordered = [*sorted({*term.values} - {None}), None]
        ranks = {value: rank for rank, value in enumerate(ordered)}
        codes = Term(term.sql, [ranks[value] for value in term.values])
        same = codes.values == list(range(len(term.values)))
        return Term(term.sql if same else self.plain(codes, Type.INTEGER), ordered)


def _codes(values: Sequence[Any], wanted: bool | None) -> list[str]:
    return [str(code) for code, value in enumerate(values) if value is wanted]


def _encoded(values: Iterable[Any], kind: Type) -> list[Any]:
    encode = encoding(kind).encode
    try:
        encoded = [None if value is None else encode(value) for value in values]
        if kind is Type.TEXT:
            "".join(filter(None, encoded)).encode()  # DuckDB cannot hold a lone surrogate.
        if kind is Type.REAL and not all(map(math.isfinite, filter(None, encoded))):
            raise Untranslatable  # DuckDB orders NaN above every number, and Python does not.
    except UnicodeEncodeError, OverflowError:
        raise Untranslatable from None
    return encoded
