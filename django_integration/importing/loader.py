"""Writing a source's rows to the store, unless the store has a state as new."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple, Protocol

from celery import states

from resultql.celery_integration.expiry import Expiry
from resultql.storage.changes import IF_NEW, Change, if_version
from resultql.storage.errors import BadValue
from resultql.storage.record import Row
from resultql.storage.schema import VERSION, Schema
from resultql.storage.table import Table, batched

BATCH = 2000
# What belongs to one state, and so goes when a newer one lacks it. The rest is kept.
OF_A_STATE = ("result", "traceback")


class Found(NamedTuple):
    id: str
    values: dict[str, Any]  # with no nulls, and no dates if the source keeps none


class Unreadable(NamedTuple):
    id: str
    reason: str


class Source(Protocol):
    def count(self, schema: Schema) -> int | None:
        """How many rows there are, if that is cheap to know."""

    def rows(self, schema: Schema) -> Iterator[Found | Unreadable]: ...


class SourceError(Exception):
    """The source as a whole cannot be read."""


@dataclass
class Tally:
    imported: int = 0
    kept: int = 0  # the store's state was as new
    unreadable: int = 0
    expired: int = 0  # of those imported


class Loader:
    def __init__(
        self, table: Table, expiry: Expiry, report: Callable[[Unreadable], None], dry_run: bool
    ) -> None:
        self.table, self.expiry, self.report, self.dry_run = table, expiry, report, dry_run
        self.tally = Tally()
        self.began = datetime.now(UTC)
        known = table.schema.by_name
        self._compared = tuple(n for n in ("status", "date_created", "date_done") if n in known)
        self._cleared = dict.fromkeys(name for name in OF_A_STATE if name in known)

    def load(self, rows: Iterable[Found | Unreadable], advance: Callable[[int], None]) -> Tally:
        for batch in batched(rows, BATCH):
            pending = {}
            for row in batch:
                if isinstance(row, Found):
                    pending[row.id] = row.values
                else:
                    self._skip(row)
            while pending:  # again for the rows that a worker wrote to in between
                pending = {id: pending[id] for id in self._write(self._changes(pending))}
            advance(len(batch))
        return self.tally

    def _skip(self, row: Unreadable) -> None:
        self.tally.unreadable += 1
        self.report(row)

    def _changes(self, rows: dict[str, Row]) -> list[Change]:
        stored, changes = self.table.get_many(list(rows), self._compared), []
        for id, values in rows.items():
            if (old := stored.get(id)) is None:
                # A state without a date is given one from before it was read, so any later wins.
                dated = {"date_created": self.began, "date_done": self.began, **values}
                changes.append(Change(id, dated, IF_NEW))
            elif _supersedes(values, old):
                created = min(values["date_created"], old["date_created"])
                merged = {**self._cleared, **values, "date_created": created}
                changes.append(Change(id, merged, if_version(old[VERSION.name])))
            else:
                self.tally.kept += 1
        return changes

    def _write(self, changes: list[Change]) -> list[str]:
        """Returns the ids of the changes that their guards refused."""
        if self.dry_run:
            made = changes = list(filter(self._fits, changes))
        else:
            try:
                outcomes = self.table.write_many(changes)
            except BadValue:  # nothing was sent
                outcomes = self.table.write_many(changes := list(filter(self._fits, changes)))
            made = [change for change, done in zip(changes, outcomes, strict=True) if done]
        self.tally.imported += len(made)
        self.tally.expired += sum(map(self._expired, made))
        return list({each.id for each in changes} - {each.id for each in made})

    def _fits(self, change: Change) -> bool:
        try:
            change.arguments(self.table.schema)
        except BadValue as error:
            self._skip(Unreadable(change.id, str(error)))
            return False
        return True

    def _expired(self, change: Change) -> bool:
        state = change.values.get("status", states.SUCCESS)  # a group lasts as long as a success
        if state not in states.READY_STATES:
            return False
        age, lifetime = self.began - change.values["date_done"], self.expiry.lifetime(state)
        return isinstance(lifetime, float) and age.total_seconds() > lifetime


def _supersedes(new: Row, old: Row) -> bool:
    if old.get("status") == states.SUCCESS and new["status"] != states.SUCCESS:
        return False  # final, as it is for workers
    return "date_done" in new and bool(new["date_done"] > old["date_done"])
