"""The record format: how a field's value is spelt in Redis.

Text is UTF-8 that lets lone surrogates through, so byte order is code-point order. Integers are
decimal, and timestamps are decimal microseconds since the epoch. A null field is absent.
"""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from .errors import BadValue
from .schema import Field, Kind, Role

Row = dict[str, Any]

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
# Scores and Lua's numbers are doubles, which hold integers exactly up to here.
LARGEST = 2**53 - 1


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def to_micros(moment: datetime) -> int:
    return (moment - EPOCH) // MICROSECOND


def from_micros(micros: int) -> datetime:
    return EPOCH + MICROSECOND * micros


def encode(field: Field, value: Any) -> bytes:
    if field.kind is Kind.TEXT and isinstance(value, str):
        return value.encode("utf-8", "surrogatepass")
    if field.kind is Kind.TIMESTAMP and isinstance(value, datetime) and value.tzinfo:
        number, limit = to_micros(value), "between the years 1685 and 2254"
    elif field.kind is Kind.INTEGER and isinstance(value, int):
        number, limit = value, "smaller than 2**53"
    else:
        raise BadValue(f"{field.name} holds {field.kind.name.lower()} values, not {value!r}.")
    if field.role is Role.NUMBER and abs(number) > LARGEST:
        raise BadValue(f"{field.name} must be {limit}, not {value}.")
    return b"%d" % number


DECODERS: dict[Kind, Callable[[bytes], Any]] = {
    Kind.TEXT: to_text,
    Kind.INTEGER: int,
    Kind.TIMESTAMP: lambda data: EPOCH + MICROSECOND * int(data),
}


class Projection:
    """Some of a record's fields: what to ask `HMGET` for, and how to read its reply."""

    def __init__(self, key: str, fields: Sequence[Field]) -> None:
        self._key = key
        self._nulls: Row = dict.fromkeys(field.name for field in fields)
        self._decoders = [(field.name, DECODERS[field.kind]) for field in fields]
        self.aliases = tuple(field.alias.encode() for field in fields)

    def row(self, id: str, reply: Sequence[bytes | None]) -> Row:
        row = self._nulls.copy()
        for (name, decode), data in zip(self._decoders, reply, strict=True):
            if data is not None:
                row[name] = (
                    data.decode("utf-8", "surrogatepass") if decode is to_text else decode(data)
                )
        row[self._key] = id
        return row
