"""Rows as CSV or JSON Lines, one line at a time. Every line can be encoded as UTF-8.

Times are ISO 8601 with their offset, and durations are seconds.
"""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, timedelta
from typing import Any

type Rows = Iterable[Mapping[str, Any]]

# All that a terminal might obey or UTF-8 cannot hold, apart from tab and the two line ends.
_UNSAFE = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
# Spreadsheets skip blanks before a formula, and in many locales start a new cell at a semicolon.
_FORMULA = re.compile(r"""(?:\A|(?<=[;\t\r\n]))(?=(?:[^\S\t\r\n]|["\ufeff])*+[-=+@＝＋－＠])""")
_NUMBER = re.compile(r"-\d+(\.\d+)?([eE][-+]?\d+)?")


def csv_lines(rows: Rows, columns: Sequence[str]) -> Iterator[str]:
    """A header, then the rows. Text that a spreadsheet would run gets an apostrophe before it."""
    writer = csv.writer(_Echo())
    yield writer.writerow(map(_cell, columns))
    for row in rows:
        yield writer.writerow([_cell(row[name]) for name in columns])


def json_lines(rows: Rows, columns: Sequence[str]) -> Iterator[str]:
    """An object for each row. Text comes back from a JSON parser as it was stored."""
    for row in rows:
        values = {name: _plain(row[name]) for name in columns}
        yield escaped(json.dumps(values, ensure_ascii=False)) + "\n"


def escaped(text: str) -> str:
    """The text with control characters and lone surrogates spelt as in JSON."""
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def _plain(value: Any) -> Any:
    if isinstance(value, timedelta):
        return value.total_seconds()
    return value.isoformat() if isinstance(value, date) else value


def _cell(value: Any) -> Any:
    if not isinstance(value, str) or _NUMBER.fullmatch(value):
        return _plain(value)
    return "'" * value.startswith(("\t", "\r")) + _FORMULA.sub("'", escaped(value))


class _Echo:
    """A file whose `write` returns the line, which `writerow` then returns too."""

    def write(self, line: str) -> str:
        return line
