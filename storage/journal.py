"""The journal: a capped stream of each partition's latest changes.

An index is read in several steps, and a row that changes meanwhile can move from a part that is
yet to be read to one that has been. The journal tells a query which rows those may be. It has
two kinds of entry:

    row <id>       a record that already existed was written again
    tag <alias>    a value, which may be null, entered the dictionary of that tag

It is kept under the first index of the layout, so it leaves with that index.
"""

from collections.abc import Iterable
from typing import NamedTuple

from . import layout, ledger
from .errors import Stale
from .ledger import Located
from .record import to_text
from .scripts import command
from .table import Table

STEP = 1000


class JournalOverflow(Stale):
    """More has changed than the journal holds."""


class Position(NamedTuple):
    owner: Located  # the index under which the journal is kept
    entry: bytes | None  # the id of the last entry, or None if there is none yet


class Changes(NamedTuple):
    ids: set[str]
    tags: set[str]


class Journal:
    """A cursor over the journals of a table's partitions."""

    def __init__(self, table: Table, positions: Iterable[Position]) -> None:
        self._table, self._positions = table, dict(positions)

    def read(self) -> Changes:
        """What has changed since the last call, or since the starting positions."""
        changes, pending = Changes(set(), set()), list(self._positions)
        while pending:
            requests = []
            for index in pending:
                key, start = index.stem + b"journal", self._positions[index] or "-"
                requests.append((index, command("XRANGE", key, start, "+", "COUNT", STEP)))
                requests.append((index, command("XLEN", key)))
            replies, asked, pending = ledger.read(self._table, requests), pending, []
            for index, entries, length in zip(asked, replies[::2], replies[1::2], strict=True):
                if len(entries) == STEP:
                    pending.append(index)
                for entry, (kind, name) in self._unread(index, entries, length):
                    (changes.ids if kind == b"row" else changes.tags).add(to_text(name))
                    self._positions[index] = entry
        return changes

    def _unread[Entry: tuple[bytes, list[bytes]]](
        self, index: Located, entries: list[Entry], length: int
    ) -> list[Entry]:
        """A read starts at the last entry that was seen, which proves that none was dropped."""
        last = self._positions[index]
        if last is None and length < layout.JOURNAL_LENGTH:
            return entries
        if entries and entries[0][0] == last:
            return entries[1:]
        raise JournalOverflow("Too many rows changed while an index was being read.")
