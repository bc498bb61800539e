"""The steps that read records."""

import math
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from resultql.storage.errors import Refused
from resultql.storage.reader import REQUEST_ROWS
from resultql.storage.record import Row
from resultql.storage.schema import VERSION
from resultql.storage.table import Table

from ..optimizer import costs
from . import printing
from .operators import Overrun, Plan, Runner


@dataclass(eq=False, kw_only=True)
class Fetch(Plan):
    """Turns ids into rows, in order, reading no further ahead than is likely to be needed."""

    table: Table
    fields: tuple[str, ...]
    first_batch: int | None  # None if all rows will be read

    @classmethod
    def of(
        cls, table: Table, needed: Collection[str], source: Plan, first: int | None = None
    ) -> Self:
        schema, rows = table.schema, source.rows
        fields = tuple(name for name in schema.by_name if name in needed or name == schema.key)
        cost = math.ceil(rows / REQUEST_ROWS) * costs.ROUND_TRIP
        cost += source.cost + rows * (costs.FETCH_ROW + len(fields) * costs.FETCH_FIELD)
        return cls(
            table=table, fields=fields, first_batch=first, inputs=(source,), rows=rows, cost=cost
        )

    def run(self, run: Runner) -> Iterator[Row]:
        first = self.first_batch and min(self.first_batch, REQUEST_ROWS)
        ids = run(self.inputs[0])
        yield from self.table.read(ids, self.fields, first=first, on_missing=self._repair)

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
class FetchRest(Fetch):
    """Completes a page that was chosen by a few fields. It counts on those rows not changing."""

    def run(self, run: Runner) -> Iterator[Row]:
        versions = {row[self.table.schema.key]: row[VERSION.name] for row in run(self.inputs[0])}
        found = self.table.get_many(list(versions), self.fields)
        if versions != {id: row[VERSION.name] for id, row in found.items()}:
            raise Overrun
        return map(found.__getitem__, versions)

    def notes(self) -> list[str]:
        return ["HMGET only the records of the page"]
