"""A block of pages as arrays, and the process's cache of them."""

import os
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from resultql.storage.layout import Ledger
from resultql.storage.ledger import BLOCK_PAGES, PAGE_ROWS

type Array = NDArray[Any]

NULL = np.iinfo(np.int64).min  # in an array of numbers
DEADLINE, PLACE = "<deadline>", "<place>"
BLOCK_ROWS = BLOCK_PAGES * PAGE_ROWS

CACHED_ROWS = 4_000_000  # at about 50 bytes each
MEMOS = 24  # for each block


def row_type(index: Ledger) -> np.dtype[Any]:
    tags, numbers = ((x, "<u4") for x in index.tags), ((x, "<f8") for x in index.numbers)
    return np.dtype([("<slot>", "u1"), (DEADLINE, "<f8"), *tags, *numbers])


class Block:
    """Its arrays never change. `memos` holds arrays that were worked out from its text."""

    def __init__(
        self, index: Ledger, number: int, version: bytes | None, pages: Sequence[bytes | None]
    ) -> None:
        self.number, self.version = number, version
        rows = np.frombuffer(b"".join(filter(None, pages)), row_type(index))
        self.size = len(rows)
        lengths = [len(page or b"") // rows.itemsize for page in pages]
        starts = np.arange(BLOCK_PAGES, dtype=np.uint16) * PAGE_ROWS
        self.columns: dict[str, Array] = {PLACE: np.repeat(starts, lengths) + rows["<slot>"]}
        self.bounds: dict[str, tuple[int, int]] = {}  # of each number, with null as the least
        self.memos: dict[Hashable, Array] = {}
        for alias in index.tags:
            codes = rows[alias].copy()
            self.columns[alias] = codes.astype(np.min_scalar_type(codes.max(initial=0)))
        for alias in index.numbers:
            numbers = np.fmax(rows[alias], float(NULL)).astype(np.int64)  # NaN is null
            self.columns[alias] = numbers
            self.bounds[alias] = (int(numbers.min()), int(numbers.max())) if self.size else (0, 0)
        self.columns[DEADLINE] = rows[DEADLINE].copy()
        self.first_deadline = float(self.columns[DEADLINE].min(initial=np.inf))

    def remember(self, memos: dict[Hashable, Array]) -> None:
        """Replaces the dictionary, which another thread may be reading."""
        self.memos = dict([*self.memos.items(), *memos.items()][-MEMOS:])


class Cache:
    """The most recently used blocks, by the stem of their index's keys and their number."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._lock = Lock()
        self._indexes: OrderedDict[bytes, dict[int, Block]] = OrderedDict()

    def forget_memos(self) -> None:
        for blocks in self._indexes.values():
            for block in blocks.values():
                block.memos = {}

    def blocks(self, stem: bytes) -> dict[int, Block]:
        return self._indexes.get(stem, {})

    def update(self, stem: bytes, blocks: Sequence[Block], live: Sequence[int]) -> None:
        """Keeps the newest blocks that fit, so a scan of more than that still finds those."""
        with self._lock:
            known = {**self._indexes.pop(stem, {}), **{block.number: block for block in blocks}}
            kept, room = {}, CACHED_ROWS
            for number in sorted(known.keys() & live, reverse=True):
                if (room := room - known[number].size) >= 0:
                    kept[number] = known[number]
            self._indexes[stem] = kept
            while sum(b.size for x in self._indexes.values() for b in x.values()) > CACHED_ROWS:
                self._indexes.popitem(last=False)


cache = Cache()
os.register_at_fork(after_in_child=cache.clear)  # another thread may have held the lock
