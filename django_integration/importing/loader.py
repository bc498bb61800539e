"""Writing a source's rows to the store, unless the store has a state as new."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import UTC, datetime
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

from celery import states

from resultql.storage.batches import bounded, text_size
from resultql.storage.changes import IF_NEW, Change, if_version
from resultql.storage.errors import BadValue
from resultql.storage.record import Row
from resultql.storage.schema import VERSION, Schema
from resultql.storage.table import Table

from .escapes import without_escapes

BATCH, WRITERS = 1000, 3
UNFIT = (BadValue, TypeError)  # the second from deriving a field from what is not text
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


class Fate(Enum):
    IMPORTED = auto()
    MENDED = auto()  # an earlier import had left escapes in its text
    KEPT = auto()  # the store's state was as new
    UNREADABLE = auto()


type Tally = Counter[Fate]


class Loader:
    def __init__(self, table: Table, report: Callable[[Unreadable], None], dry_run: bool) -> None:
        self.table, self.report, self.dry_run = table, report, dry_run
        self.began = datetime.now(UTC)
        known = table.schema.by_name
        self._compared = tuple(n for n in ("status", "date_created", "date_done") if n in known)
        self._cleared = dict.fromkeys(name for name in OF_A_STATE if name in known)

    def load(self, rows: Iterable[Found | Unreadable], advance: Callable[[int], None]) -> Tally:
        """A few batches are under way at once, so that Redis need not wait for the source."""
        tally = Counter[Fate]()
        under_way: deque[Future[Tally]] = deque()
        with ThreadPoolExecutor(WRITERS) as writers:
            for batch in bounded(rows, BATCH, _size):
                under_way.append(writers.submit(self._load_batch, batch))
                if len(under_way) > WRITERS:
                    tally += under_way.popleft().result()
                advance(len(batch))
            return sum((each.result() for each in under_way), tally)

    def _load_batch(self, batch: Sequence[Found | Unreadable]) -> Tally:
        tally, pending = Counter[Fate](), {}
        for row in batch:
            if isinstance(row, Found):
                pending[row.id] = row.values
            else:
                self._skip(row, tally)
        while pending:  # again for the rows that a worker wrote to in between
            imports = list(self._imports(pending))
            imported = {change.id for change in imports}
            repairs = list(self._repairs({id: pending[id] for id in pending.keys() - imported}))
            tally[Fate.KEPT] += len(pending) - len(imports) - len(repairs)
            refused = self._write(imports, Fate.IMPORTED, tally)
            refused |= self._write(repairs, Fate.MENDED, tally)
            pending = {id: pending[id] for id in refused}
        return tally

    def _skip(self, row: Unreadable, tally: Tally) -> None:
        tally[Fate.UNREADABLE] += 1
        self.report(row)

    def _imports(self, rows: dict[str, Row]) -> Iterator[Change]:
        stored = self.table.get_many(list(rows), self._compared)
        for id, given in rows.items():
            values = given | without_escapes(given)
            if (old := stored.get(id)) is None:
                # A state without a date is given one from before it was read, so any later wins.
                dated = {"date_created": self.began, "date_done": self.began, **values}
                yield Change(id, dated, IF_NEW)
            elif _supersedes(values, old):
                created = min(values["date_created"], old["date_created"])
                merged = {**self._cleared, **values, "date_created": created}
                yield Change(id, merged, if_version(old[VERSION.name]))

    def _repairs(self, rows: dict[str, Row]) -> Iterator[Change]:
        """For the stored rows that still have the very text of the source, escapes and all."""
        mended = {id: texts for id, given in rows.items() if (texts := without_escapes(given))}
        fields = tuple(sorted({name for texts in mended.values() for name in texts}))
        for old in self.table.read(mended, fields):
            id = old[self.table.schema.key]
            if texts := {x: text for x, text in mended[id].items() if old[x] == rows[id][x]}:
                yield Change(id, texts, if_version(old[VERSION.name]))

    def _write(self, changes: list[Change], fate: Fate, tally: Tally) -> set[str]:
        """Returns the ids of the changes that their guards refused."""
        if self.dry_run:
            made = changes = [each for each in changes if self._fits(each, tally)]
        else:
            try:
                outcomes = self.table.write_many(changes)
            except UNFIT:  # nothing was sent
                changes = [each for each in changes if self._fits(each, tally)]
                outcomes = self.table.write_many(changes)
            made = [change for change, done in zip(changes, outcomes, strict=True) if done]
        tally[fate] += len(made)
        return {each.id for each in changes} - {each.id for each in made}

    def _fits(self, change: Change, tally: Tally) -> bool:
        try:
            change.packed(self.table.schema)
        except UNFIT as error:
            self._skip(Unreadable(change.id, str(error)), tally)
            return False
        return True


def _size(row: Found | Unreadable) -> int:
    return text_size(row.values) if isinstance(row, Found) else 0


def _supersedes(new: Row, old: Row) -> bool:
    if old.get("status") == states.SUCCESS and new["status"] != states.SUCCESS:
        return False  # final, as it is for workers
    return "date_done" in new and bool(new["date_done"] > old["date_done"])
