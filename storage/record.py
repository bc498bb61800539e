"""The record format: how a field's value is spelt in Redis.

Text is UTF-8 that lets lone surrogates through, so byte order is code-point order. Integers are
decimal, and timestamps are decimal microseconds since the epoch. A null field is absent.
A field's usual value and the empty text swap places, which saves a quarter of a typical record.
"""

from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import msgpack

from .errors import BadValue
from .schema import OWN_ID, Field, Kind, Role

type Row = dict[str, Any]
type Texts = Sequence[str | None]  # some fields of a record, as they are stored

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
# Scores and Lua's numbers are doubles, which hold integers exactly up to here.
LARGEST = 2**53 - 1


def pack(value: object) -> bytes:
    """For Redis's Lua, which knows only the first MessagePack, with one type for text and bytes."""
    packer = msgpack.Packer(use_bin_type=False, unicode_errors="surrogatepass", buf_size=1024)
    return packer.pack(value)  # type: ignore[no-any-return]


def unpack_records(reply: bytes) -> list[Texts | None]:
    """The reply of `lua/fetch.lua`, with None for each id that has no record."""
    return msgpack.unpackb(reply, unicode_errors="surrogatepass")  # type: ignore[no-any-return]


def rows_of(names: Sequence[str], columns: Sequence[Sequence[Any]], count: int) -> list[Row]:
    """It fills one column at a time, which is quicker than making each row in turn."""
    rows: list[Row] = [{} for _ in range(count)]
    for name, column in zip(names, columns, strict=True):
        for row, value in zip(rows, column, strict=True):
            row[name] = value
    return rows


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def to_micros(moment: datetime) -> int:
    return (moment - EPOCH) // MICROSECOND


def from_micros(micros: int) -> datetime:
    return EPOCH + MICROSECOND * micros


def spell(field: Field, value: Any) -> str:
    if isinstance(value, str) and field.kind is Kind.TEXT:
        return value
    if isinstance(value, int) and field.kind is Kind.INTEGER:
        number, limit = value, "smaller than 2**53"
    elif isinstance(value, datetime) and value.tzinfo and field.kind is Kind.TIMESTAMP:
        number, limit = to_micros(value), "between the years 1685 and 2254"
    else:
        raise BadValue(f"{field.name} holds {field.kind.name.lower()} values, not {value!r}.")
    if abs(number) > LARGEST and field.role is Role.NUMBER:
        raise BadValue(f"{field.name} must be {limit}, not {value}.")
    return f"{number:d}"


def swap_usual(values: Row, usuals: Iterable[tuple[str, str]], id: str) -> Row:
    """Abbreviates, in place. Doing it again undoes it."""
    for key, usual in usuals:
        if usual is OWN_ID:
            usual = id
        if (text := values.get(key)) == usual:
            values[key] = ""
        elif text == "":
            values[key] = usual
    return values


_PARSERS: dict[Kind, Callable[[str], Any]] = {
    Kind.INTEGER: int,
    Kind.TIMESTAMP: lambda digits: EPOCH + MICROSECOND * int(digits),
}


class Projection:
    """Some of a record's fields: what to ask Redis for, and how to read the reply."""

    def __init__(self, key: str, fields: Sequence[Field]) -> None:
        self._key, self._names = key, [field.name for field in fields]
        self._parsers = [(x.name, _PARSERS[x.kind]) for x in fields if x.kind is not Kind.TEXT]
        self._usuals = [(field.name, field.usual) for field in fields if field.usual]
        self.aliases = tuple(field.alias.encode() for field in fields)

    def row(self, id: str, reply: Sequence[bytes | None]) -> Row:
        """From the reply of `HMGET`."""
        texts = [data if data is None else data.decode("utf-8", "surrogatepass") for data in reply]
        return self.parsed(id, texts)

    def parsed(self, id: str, texts: Texts) -> Row:
        row: Row = dict(zip(self._names, texts, strict=True))
        for name, parse in self._parsers:
            if (text := row[name]) is not None:
                row[name] = parse(text)
        row[self._key] = id
        return swap_usual(row, self._usuals, id)
