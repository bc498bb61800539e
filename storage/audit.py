"""Comparing a table's indexes with its settings and its records. Nothing here writes."""

import struct
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum
from itertools import batched
from typing import Any

from msgspec.structs import replace

from . import layout
from .errors import Stale
from .keys import Partition
from .layout import AnyIndex, Ledger
from .ledger import BLOCK_PAGES, NULL, LedgerKeys, code_and_count
from .record import pack, to_text
from .scripts import Argument, Script, command
from .table import STALE, Table

AUDIT = Script("audit")

RECORDS_STEP = 64
CATCH_UP_STEPS = 20  # beyond one for each block, before counts that keep changing are given up on


class Drift(Enum):
    MISSING = "records that are not in the index"
    GHOST = "index entries whose record has gone"
    WRONG = "index entries that differ from their record"
    MISCOUNTED = "tag values with a wrong count"
    UNCHECKED = "tags that changed too fast for their counts to be checked"


@dataclass(frozen=True)
class Finding:
    drift: Drift
    subject: str  # an id, or a tag and its value


def shortfall(table: Table) -> str | None:
    """How the stored indexes differ from those that the settings ask for, if they do."""
    wanted = [_design(index) for index in layout.wanted(table.config, table.schema)]
    partitions = table.partitions
    for partition, stored in zip(partitions, table.layouts(partitions), strict=True):
        if stored is None:
            if any(table.scan(partition, partition.records)):
                return "there are records, but their list of indexes has gone"
        elif not all(index.complete for index in stored.indexes):
            return "an index is incomplete, since a rebuild is running or did not finish"
        elif (kept := [_design(index) for index in stored.indexes]) != wanted:
            if all(index in kept for index in wanted):
                return "writes keep up an index that these settings do not use"
            return (
                "the indexes were built for another DRIVER, SEARCH or TAGS, or an earlier release"
            )
    return None


def _design(index: AnyIndex) -> AnyIndex:
    return replace(index, name="", complete=True)


def audit(table: Table, progress: Callable[[int], object] = lambda rows: None) -> Iterator[Finding]:
    """Where a complete ledger and the records disagree. One fault may be found more than once."""
    partitions = table.partitions
    for partition, stored in zip(partitions, table.layouts(partitions), strict=True):
        for index in stored.indexes if stored else ():
            if isinstance(index, Ledger) and index.complete:
                yield from _Audit(table, partition, index).findings(progress)


class _Audit:
    def __init__(self, table: Table, partition: Partition, ledger: Ledger) -> None:
        self._table, self._partition, self._ledger = table, partition, ledger
        self._keys = LedgerKeys(partition, ledger)
        self._versions: dict[bytes, bytes] = {}  # of the blocks that have been tallied
        self._tallies: dict[bytes, dict[str, Counter[int]]] = {}  # rows by block, tag and code

    def findings(self, progress: Callable[[int], object]) -> Iterator[Finding]:
        table, partition = self._table, self._partition
        for names in table.scan(partition, partition.records):
            for ids in batched(names, RECORDS_STEP):
                yield from _findings(self._ask("records", *ids)[1:])
                progress(len(ids))
        for block in table.server.call(command("HKEYS", self._keys.stem + b"blocks")):
            for page in range(int(block) * BLOCK_PAGES, (int(block) + 1) * BLOCK_PAGES):
                yield from self._resuming("page", page)
        yield from self._resuming("places", "")
        yield from self._resuming("set", "all")
        for names in table.scan(partition, self._keys.stem, b"s:*"):
            for name in names:
                yield from self._resuming("set", name)
        for field in table.schema.fields:
            if field.alias in self._ledger.tags:
                yield from self._counts(field.name, field.alias)

    def _resuming(self, step: str, subject: Argument) -> Iterator[Finding]:
        cursor = None
        while cursor != b"0":
            cursor, *found = self._ask(step, cursor or 0, subject)
            yield from _findings(found)

    def _counts(self, name: str, alias: str) -> Iterator[Finding]:
        """Counts are compared only when the tallies are of the very moment they were read at."""
        cursor, behind = None, 0
        while cursor != b"0":
            known = pack(self._versions)
            blocks, changed, following, counted = self._ask("counts", alias, cursor or 0, known)
            current = dict(zip(blocks[::2], blocks[1::2], strict=True))
            for block, pages in changed:
                self._tally(block, current[block], b"".join(filter(None, pages)))
            if current.items() <= self._versions.items():
                cursor, behind = following, 0
                tallies = [self._tallies[block][alias] for block in current]
                for value, entry in batched(counted, 2):
                    code, count = code_and_count(entry)
                    coded = bool(code) != (value == NULL)
                    if not coded or count != sum(tally[code] for tally in tallies):
                        shown = "null" if value == NULL else to_text(value)
                        yield Finding(Drift.MISCOUNTED, f"{name}={shown}")
            elif (behind := behind + 1) > len(current) + CATCH_UP_STEPS:
                yield Finding(Drift.UNCHECKED, name)
                return

    def _tally(self, block: bytes, version: bytes, rows: bytes) -> None:
        cells, tags = struct.Struct(self._ledger.cells), self._ledger.tags
        whole = rows[: len(rows) - len(rows) % cells.size]
        columns = list(zip(*cells.iter_unpack(whole), strict=True))[2:] or [()] * len(tags)
        self._tallies[block] = dict(zip(tags, map(Counter, columns), strict=False))
        self._versions[block] = version

    def _ask(self, *arguments: Argument) -> Any:
        step = AUDIT(self._partition.script_keys, self._ledger.name, *arguments)
        if (reply := self._table.server.call(step)) == STALE:
            raise Stale("An index was replaced while it was being checked.")
        return reply


def _findings(pairs: list[bytes]) -> Iterator[Finding]:
    for kind, id in batched(pairs, 2):
        yield Finding(Drift[kind.decode().upper()], to_text(id))
