"""The steps that read records, and that hold them to the whole of a query's filter."""

import math
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from operator import itemgetter
from tempfile import SpooledTemporaryFile
from typing import Self

import msgpack

from resultql.storage.errors import Refused
from resultql.storage.reader import REQUEST_ROWS, STEP_ROWS
from resultql.storage.record import Row
from resultql.storage.table import Table

from .. import ir
from ..optimizer import costs
from ..semantics import evaluator
from . import printing
from .operators import Assumption, InMemory, Overrun, Plan, Runner

SPOOL_BYTES = 2**20  # Past this many, the rows wait in a temporary file that has no name.


@dataclass(eq=False, kw_only=True)
class Fetch(Plan):
    """Reads the record of each row, in order, no further ahead than is likely to be needed."""

    table: Table
    first_batch: int | None  # None if all rows will be read

    @classmethod
    def of(
        cls, table: Table, needed: Collection[str], source: Plan, first: int | None = None
    ) -> Self:
        columns, rows = frozenset({table.schema.key, *needed}), source.rows
        cost = source.cost + math.ceil(rows / REQUEST_ROWS) * costs.ROUND_TRIP
        cost += costs.fetching(rows, len(columns))
        given = source.passed_on(columns=columns)
        return cls(**given, table=table, first_batch=first, rows=rows, cost=cost)

    @property
    def fields(self) -> tuple[str, ...]:
        return tuple(name for name in self.table.schema.by_name if name in self.columns)

    def run(self, run: Runner) -> Iterator[Row]:
        ids, first = map(itemgetter(self.table.schema.key), run(self.inputs[0])), self.first_batch
        read = partial(self.table.read, fields=self.fields, on_missing=self._repair)
        if first and first > STEP_ROWS:  # These are all needed, so Redis can work ahead on them.
            yield from read(islice(ids, first))
        yield from read(ids, first=first and min(first, STEP_ROWS))

    def _repair(self, missing: list[str]) -> None:
        """An index that names an id without a record is out of date."""
        if any(step.reads_index for step in self.walk()):
            with suppress(Refused):  # a user who may not write
                self.table.repair(missing)

    def title(self) -> str:
        return f"Fetch {printing.listing(self.fields)}"

    def notes(self) -> list[str]:
        return [f"HMGET each {self.table.schema.name} record"]


@dataclass(eq=False, kw_only=True)
class Recheck(InMemory):
    """The whole filter over fetched rows, which may have changed since an index was read."""

    def run(self, run: Runner) -> Iterator[Row]:
        return _dropping(self.inputs[0].columns - self.columns, super().run(run))

    def notes(self) -> list[str]:
        if not (unanswered := self.inputs[0].unanswered):
            return ["a recheck, in case a row has just changed"]
        tests = printing.listing([*map(printing.condition, unanswered)], 3)
        return [f"its input does not test {tests}"]


@dataclass(eq=False, kw_only=True)
class FetchChosen(Fetch):
    """Completes rows that were chosen by a few fields. If one no longer belongs, it gives up."""

    where: ir.Relation  # the table with its filter
    ends_page: bool  # The rows after the last one were left out, so none may move past it.

    @property
    def fields(self) -> tuple[str, ...]:
        read = self.columns | ir.names_read(self.where.expressions)
        return tuple(name for name in self.table.schema.by_name if name in read)

    def run(self, run: Runner) -> Iterator[Row]:
        chosen = list(run(self.inputs[0]))
        fetched: Iterable[Row] = super().run(lambda _: chosen)
        if isinstance(self.where, ir.Filter):
            fetched = evaluator.apply(self.where, [fetched])
        rows = list(_dropping({*self.fields} - self.columns, fetched))
        if len(rows) < len(chosen):
            raise Overrun(Assumption.CHOSEN_ROWS_STAY)
        rows = evaluator.sort(rows, self.order)
        if self.ends_page and rows and evaluator.precedes(chosen[-1], rows[-1], self.order):
            raise Overrun(Assumption.CHOSEN_ROWS_STAY)
        return iter(rows)

    def notes(self) -> list[str]:
        return ["HMGET only the records that were chosen, and recheck them"]


def _dropping(names: Collection[str], rows: Iterable[Row]) -> Iterator[Row]:
    """A text that only the filter reads may be huge, and a later step may hold many rows."""
    for row in rows:
        for name in names:
            del row[name]
        yield row


@dataclass(eq=False, kw_only=True)
class Spool(Plan):
    """Reads all its rows before it yields any, so that a slow reader holds no index open."""

    place = "memory"

    @classmethod
    def of(cls, source: Plan) -> Self:
        cost = source.cost + source.rows * len(source.columns) * costs.SPOOL_VALUE
        return cls(**source.passed_on(), rows=source.rows, cost=cost)

    def run(self, run: Runner) -> Iterable[Row]:
        with SpooledTemporaryFile(SPOOL_BYTES) as file:
            packer = msgpack.Packer(datetime=True, unicode_errors="surrogatepass")
            for row in run(self.inputs[0]):
                file.write(packer.pack(row))
            file.seek(0)
            yield from msgpack.Unpacker(
                file, timestamp=3, unicode_errors="surrogatepass", max_buffer_size=0
            )

    def title(self) -> str:
        return "Set the rows aside"
