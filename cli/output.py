"""Printing rows. Stored text is never markup, and none of it can command the terminal."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import chain, islice
from typing import Any

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from resultql.celery_integration import export
from resultql.storage.record import Row
from resultql.storage.table import batched

from .source import Source

BATCH = 500
CELL, VALUE = 200, 100_000  # characters shown of a value in a table, and by `show`
# The columns of a table, each with the width of terminal that it needs.
USUAL_COLUMNS = {
    "status": 0,
    "task_name": 0,
    "date_done": 0,
    "duration": 105,
    "queue": 145,
    "worker": 130,
}
COLOURS = {"SUCCESS": "green", "FAILURE": "red", "RETRY": "yellow", "STARTED": "cyan"}
UNBOUNDED = 1_000_000  # the width of a pipe or a file


class Printer:
    def columns(self, source: Source, given: str | None) -> list[str]:
        if not given:
            return self.usual_columns(source)
        return list(dict.fromkeys(source.field(name) for name in given.split(",")))

    def usual_columns(self, source: Source) -> list[str]:
        return source.fields

    def print(
        self, source: Source, names: Sequence[str], rows: Iterator[Row], limit: int | None = None
    ) -> int:
        """Returns how many rows there were. Takes no more from `rows` than it prints."""
        return self.print_batches(source, names, batched(islice(rows, limit), BATCH))

    def print_batches(
        self,
        source: Source,
        names: Sequence[str],
        batches: Iterable[list[Row]],
        limit: int | None = None,
    ) -> int:
        """Each batch is on the screen before the next is asked for."""
        printed = 0
        for batch in batches:
            rows = batch[: limit and limit - printed]
            self.write(source, names, rows, header=not printed)
            if (printed := printed + len(rows)) == limit:
                break
        if not printed:
            self.write(source, names, [], header=True)
        return printed

    def print_one(self, source: Source, row: Row) -> None:
        self.write(source, list(row), [row], header=True)

    def write(self, source: Source, names: Sequence[str], rows: list[Row], header: bool) -> None:
        raise NotImplementedError


class Export(Printer):
    """Whole values, as stored, in UTF-8 whatever the locale."""

    def __init__(self, lines: Callable[..., Iterator[str]], header_lines: int) -> None:
        self._lines, self._header_lines = lines, header_lines

    def write(self, source: Source, names: Sequence[str], rows: list[Row], header: bool) -> None:
        text = "".join(islice(self._lines(rows, names), 0 if header else self._header_lines, None))
        click.echo((_harmless(text) if sys.stdout.isatty() else text).encode(), nl=False)


class ForPeople(Printer):
    def __init__(self) -> None:
        self._console = Console(width=None if sys.stdout.isatty() else UNBOUNDED)
        self._widths: dict[str, int] = {}  # kept from batch to batch, so that they line up

    def usual_columns(self, source: Source) -> list[str]:
        fitting = [name for name, width in USUAL_COLUMNS.items() if width <= self._console.width]
        return [source.scan.schema.key, *(name for name in fitting if name in source.fields)]

    def write(self, source: Source, names: Sequence[str], rows: list[Row], header: bool) -> None:
        if not rows:
            return
        table = Table(box=None, pad_edge=False, show_header=header, header_style="bold")
        columns = [[_cell(source, row, name) for row in rows] for name in names]
        for name, cells in zip(names, columns, strict=True):
            sample = next((row[name] for row in rows if row[name] is not None), None)
            title = Text(f"{name} ({source.zone})" if isinstance(sample, datetime) else name)
            widths = (each.cell_len for each in chain([title], cells))
            self._widths[name] = max(self._widths.get(name, 0), *widths)
            table.add_column(
                title,
                justify="right" if isinstance(sample, int | timedelta) else "left",
                no_wrap=name in (source.scan.schema.key, "status"),
                overflow="fold",
            )
        if sum(self._widths.values()) + 2 * len(names) <= self._console.width:
            for column, name in zip(table.columns, names, strict=True):
                column.width = self._widths[name]
        for line in zip(*columns, strict=True):
            table.add_row(*line)
        self._show(table)

    def print_one(self, source: Source, row: Row) -> None:
        """A line for each short value, and then a paragraph for each long one."""
        texts = {name: _spelt(source, row, name, exact=True) for name in row}
        long = {name: text for name, text in texts.items() if "\n" in text or len(text) > CELL}
        width = max(map(len, texts)) + 2
        for name, text in texts.items():
            if text and name not in long:
                value = Text(_one_line(text), _style(name, text))
                self._show(Text.assemble((name.ljust(width), "bold"), value), soft_wrap=True)
        for name, text in long.items():
            self._show(Text(f"\n{name}", "bold"))
            # Indented, so that stored text cannot pass for another field.
            paragraph("  " + text[:VALUE].rstrip("\n").replace("\n", "\n  "))
            if len(text) > VALUE:
                note(f"The {name} is cut short. For all of it, use --format jsonl.")

    def _show(self, content: Table | Text, **options: Any) -> None:
        with self._console.capture() as captured:
            self._console.print(content, **options)
        _echo(re.sub(r"(?<! ) +$", "", captured.get(), flags=re.MULTILINE))


def printer(format: str) -> Printer:
    if format == "table":
        return ForPeople()
    return Export(export.csv_lines, 1) if format == "csv" else Export(export.json_lines, 0)


def paragraph(text: str) -> None:
    _echo(_harmless(text.rstrip("\n")) + "\n")


def note(message: str) -> None:
    click.echo(_harmless(message), err=True)


def _echo(text: str) -> None:
    click.echo(text.encode(sys.stdout.encoding, "backslashreplace"), nl=False)


def _harmless(text: str) -> str:
    return export.escaped(text.replace("\r\n", "\n")).replace("\r", "\\r")


def _one_line(text: str) -> str:
    return _harmless(text).replace("\n", "\\n").replace("\t", "\\t")


def _cell(source: Source, row: Row, name: str) -> Text:
    text = _spelt(source, row, name, exact=False)
    if name == "result":
        text = re.sub(r"\n *", " ", text[: 10 * CELL])
    return Text(_one_line(text[:CELL]) + "…" * (len(text) > CELL), _style(name, text))


def _style(name: str, text: str) -> str:
    return COLOURS.get(text, "") if name == "status" else ""


def _spelt(source: Source, row: Row, name: str, exact: bool) -> str:
    match value := row[name]:
        case None:
            return ""
        case datetime() if exact:
            return value.astimezone(source.zone).isoformat(" ")
        case datetime():
            return f"{value.astimezone(source.zone) if value.tzinfo else value:%Y-%m-%d %H:%M:%S}"
        case timedelta():
            return _span(value.total_seconds())
        case int():
            return f"{value:,}"
        case str() if name == "result" and "content_type" in row:
            from resultql.celery_integration.payloads import readable

            return readable(value, row["content_type"], row["content_encoding"])
    return str(value)


def _span(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        if abs(seconds) >= length:
            return f"{seconds / length:.2f}{unit}"
    return f"{seconds * 1000:.1f}ms"
