"""Printing rows. Stored text is never markup, and none of it can command the terminal."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import islice

import click
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from resultql.celery_integration import export
from resultql.storage.batches import bounded, text_size
from resultql.storage.record import Row

from .source import PAYLOADS, Source

BATCH = 500
CELL, VALUE = 200, 100_000  # characters shown of a value in a table, and by `show`
# The columns of a table, each with the width of terminal that it needs.
USUAL_COLUMNS = {
    "status": 0,
    "task_name": 0,
    "date_done": 96,
    "duration": 106,
    "queue": 145,
    "worker": 130,
}
COLOURS = {"SUCCESS": "green", "FAILURE": "red", "RETRY": "yellow", "STARTED": "cyan"}
GAP = "  "
NUMERIC = (int, timedelta)
LINE = 60  # JSON shorter than this is shown on one line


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
        return self.print_batches(source, names, bounded(islice(rows, limit), BATCH, text_size))

    def print_batches(
        self,
        source: Source,
        names: Sequence[str],
        batches: Iterable[Sequence[Row]],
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

    def write(
        self, source: Source, names: Sequence[str], rows: Sequence[Row], header: bool
    ) -> None:
        raise NotImplementedError


class Export(Printer):
    """Whole values, as stored, in UTF-8 whatever the locale."""

    def __init__(self, lines: Callable[..., Iterator[str]], header_lines: int) -> None:
        self._lines, self._header_lines = lines, header_lines

    def write(
        self, source: Source, names: Sequence[str], rows: Sequence[Row], header: bool
    ) -> None:
        text = "".join(islice(self._lines(rows, names), 0 if header else self._header_lines, None))
        click.echo((_harmless(text) if sys.stdout.isatty() else text).encode(), nl=False)


class ForPeople(Printer):
    def __init__(self) -> None:
        self._console = Console()
        self._room = self._console.width if sys.stdout.isatty() else sys.maxsize
        self._widths: dict[str, int] = {}  # kept from batch to batch, so that they line up

    def usual_columns(self, source: Source) -> list[str]:
        fitting = [name for name, width in USUAL_COLUMNS.items() if width <= self._room]
        return [source.scan.schema.key, *(name for name in fitting if name in source.fields)]

    def write(
        self, source: Source, names: Sequence[str], rows: Sequence[Row], header: bool
    ) -> None:
        if not rows:
            return
        columns = [self._column(source, name, rows, header) for name in names]
        lines = list(zip(*columns, strict=True))
        if sum(self._widths.values()) + len(GAP) * (len(names) - 1) <= self._room:
            self._show("".join(GAP.join(line).rstrip() + "\n" for line in lines))
            return
        folded = Table.grid(padding=(0, len(GAP)))
        for name in names:
            folded.add_column(
                justify="right" if isinstance(_sample(rows, name), NUMERIC) else "left",
                no_wrap=name in (source.scan.schema.key, "status"),
                overflow="fold",
            )
        for line in lines:
            folded.add_row(*(Text.from_ansi(cell.strip()) for cell in line))
        with self._console.capture() as captured:
            self._console.print(folded)
        self._show(captured.get())

    def _column(self, source: Source, name: str, rows: Sequence[Row], header: bool) -> list[str]:
        """Its cells, coloured and padded to one width."""
        sample = _sample(rows, name)
        title = f"{name} ({source.zone})" if isinstance(sample, datetime) else name
        cells = [title] * header + [_cell(source, row, name) for row in rows]
        width = self._widths[name] = max(self._widths.get(name, 0), *map(cell_len, cells))
        padded = []
        for at, cell in enumerate(cells):
            room = " " * (width - cell_len(cell))
            shown = click.style(cell, bold=True) if header and not at else _coloured(name, cell)
            padded.append(room + shown if isinstance(sample, NUMERIC) else shown + room)
        return padded

    def print_one(self, source: Source, row: Row) -> None:
        """A line for each short value, and then a paragraph for each long one."""
        width, long = max(map(len, row)) + len(GAP), {}
        for name in row:
            text = _spelt(source, row, name, exact=True)
            if name in PAYLOADS and len(text) < CELL and len(_compact(text)) < LINE:
                text = _compact(text)
            if "\n" in text or len(text) > CELL:
                long[name] = text
            elif row[name] is not None:
                label = click.style(name.ljust(width), bold=True)
                self._show(f"{label}{_coloured(name, _one_line(text))}\n")
        for name, text in long.items():
            self._show(f"\n{click.style(name, bold=True)}\n")
            # Indented, so that stored text cannot pass for another field.
            paragraph("  " + text[:VALUE].rstrip("\n").replace("\n", "\n  "))
            if len(text) > VALUE:
                note(f"The {name} is cut short. For all of it, use --format jsonl.")

    def _show(self, styled: str) -> None:
        colourful = self._console.color_system and not self._console.no_color
        _echo(styled if colourful else click.unstyle(styled))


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


def _sample(rows: Sequence[Row], name: str) -> object:
    return next((row[name] for row in rows if row[name] is not None), None)


def _compact(text: str) -> str:
    """Indented JSON on one line."""
    return re.sub(r"(?<=[\[{])\n *|\n *+(?=[\]}])|(?<=,)\n *(?= )", "", text)


def _cell(source: Source, row: Row, name: str) -> str:
    text = _spelt(source, row, name, exact=False)
    if name in PAYLOADS:
        text = _compact(text)
    return _one_line(text[:CELL]) + "…" * (len(text) > CELL)


def _coloured(name: str, text: str) -> str:
    return click.style(text, COLOURS[text]) if name == "status" and text in COLOURS else text


def _spelt(source: Source, row: Row, name: str, exact: bool) -> str:
    match value := row[name]:
        case None:
            return ""
        case datetime():
            with suppress(OverflowError):  # an eta at the end of time
                moment = value.astimezone(source.zone) if value.tzinfo else value
                return moment.isoformat(" ") if exact else f"{moment:%Y-%m-%d %H:%M:%S}"
        case timedelta():
            return _span(value.total_seconds())
        case int():
            return f"{value:,}"
        case str() if name in PAYLOADS and "content_type" in row:
            from resultql.celery_integration.payloads import readable  # slow to import

            return readable(value, row["content_type"], row["content_encoding"])
    return str(value)


def _span(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        if abs(seconds) >= length:
            return f"{seconds / length:.2f}{unit}"
    return f"{seconds * 1000:.1f}ms"
