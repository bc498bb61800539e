"""The steps that read records."""

import math
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Self

from resultql.storage.errors import Refused
from resultql.storage.record import Row
from resultql.storage.schema import VERSION
from resultql.storage.server import Pending, one_ahead
from resultql.storage.table import Table

from ..optimizer import costs
from . import printing
from .operators import Overrun, Plan, Runner

FIRST_BATCH, LARGEST_BATCH = 250, 500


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
        cost = math.ceil(rows / LARGEST_BATCH) * costs.ROUND_TRIP
        cost += source.cost + rows * (costs.FETCH_ROW + len(fields) * costs.FETCH_FIELD)
        return cls(
            table=table, fields=fields, first_batch=first, inputs=(source,), rows=rows, cost=cost
        )

    def run(self, run: Runner) -> Iterator[Row]:
        requests = map(self._begin, self._batches(iter(run(self.inputs[0]))))
        for rows in (each() for each in requests) if self.first_batch else one_ahead(requests):
            yield from rows

    def _batches(self, ids: Iterator[str]) -> Iterator[list[str]]:
        size = min(self.first_batch or FIRST_BATCH, LARGEST_BATCH)
        while batch := list(islice(ids, size)):
            yield batch
            size = min(4 * size, LARGEST_BATCH)

    def _begin(self, ids: list[str]) -> Pending[list[Row]]:
        pending = self.table.begin_get(ids, self.fields)

        def finish() -> list[Row]:
            found = pending()
            if len(found) < len(ids) and any(step.reads_index for step in self.walk()):
                with suppress(Refused):  # a user who may not write
                    self.table.repair(id for id in ids if id not in found)
            return [found[id] for id in ids if id in found]

        return finish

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
