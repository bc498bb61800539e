"""The blocks that this process has read, within a bound in bytes.

A reader compares each block's version with Redis's before it uses the block, so nothing here is
ever taken for current when it is stale.
"""

import os
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import count
from threading import Lock
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .blocks import Block

CELLS = ""  # stands for the fixed-width columns, which are read and dropped together


class BlockCache:
    """Blocks are known by the stem of their index's keys and by their number."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._lock, self._clock = Lock(), count()
        self._blocks: dict[bytes, dict[int, Block]] = {}
        self._last_used: dict[tuple[bytes, str], int] = {}
        self._rows, self._demand = Counter[tuple[bytes, str]](), Counter[tuple[bytes, str]]()
        self.nbytes = 0

    def get(self, stem: bytes, number: int) -> Block | None:
        return self._blocks.get(stem, {}).get(number)

    def rows(self, stem: bytes, text: str = CELLS) -> int:
        """How many rows have their cells here, or the text column of this alias."""
        return self._rows[stem, text]

    def demand(self, stem: bytes, text: str = CELLS) -> int:
        """Counts a query that could use a column. Returns how many have since it was evicted."""
        self._demand[stem, text] += 1
        return self._demand[stem, text]

    def begin_scan(
        self, stem: bytes, live: Collection[int], aliases: Iterable[str]
    ) -> dict[int, Block]:
        """Notes which columns are in use, drops the blocks that have gone, and gives the rest."""
        with self._lock:
            now = next(self._clock)
            self._last_used.update({(stem, alias): now for alias in (CELLS, *aliases)})
            for number in self._blocks.get(stem, {}).keys() - live:
                self._remove(stem, number)
            return dict(self._blocks.get(stem, {}))

    def put(self, block: Block, limit: int) -> None:
        with self._lock:
            self._store(block)
            if self.nbytes > limit:
                self._evict(limit * 0.9)  # Some spare room saves sorting at every block.

    def _evict(self, limit: float) -> None:
        """The least recently used columns go first, and of one scan's the oldest blocks.

        So a scan of more than fits still finds its newest blocks here the next time.
        """
        columns = sorted(
            (self._last_used.get((stem, alias), 0), number, alias == CELLS, alias, stem)
            for stem, blocks in self._blocks.items()
            for number, block in blocks.items()
            for alias in (CELLS, *block.tags, *block.texts)
        )
        for _, number, _, alias, stem in columns:
            if self.nbytes <= limit:
                return
            del self._demand[stem, alias]
            if (block := self._remove(stem, number)) and alias != CELLS:
                tags = {name: each for name, each in block.tags.items() if name != alias}
                texts = {name: each for name, each in block.texts.items() if name != alias}
                self._store(replace(block, tags=tags, texts=texts))

    def _store(self, block: Block) -> None:
        self._remove(block.keys.stem, block.number)
        self._blocks.setdefault(block.keys.stem, {})[block.number] = block
        self._count(block, 1)

    def _remove(self, stem: bytes, number: int) -> Block | None:
        if block := self._blocks.get(stem, {}).pop(number, None):
            self._count(block, -1)
        return block

    def _count(self, block: Block, sign: int) -> None:
        self.nbytes += sign * block.nbytes
        for alias in (CELLS, *block.texts):
            self._rows[block.keys.stem, alias] += sign * block.cells.size


cache = BlockCache()
os.register_at_fork(after_in_child=cache.clear)  # Another thread may have held the lock.
