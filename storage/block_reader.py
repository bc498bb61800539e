"""Reading a ledger's blocks: from the process's cache where that is current, or else from Redis."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import batched, chain
from sys import getsizeof

import numpy as np

from . import ledger
from .block_cache import CELLS, cache
from .blocks import Block, Cells, Pages, TagColumn, TextColumn, narrowed
from .ledger import BLOCK_PAGES, BLOCK_ROWS, LedgerKeys, Window
from .record import to_text
from .server import Pending, one_ahead
from .table import Table

MGET_KEYS = 32  # A key holds a few kilobytes, and at most about 32.
VALUES_STEP = 2000


def overlap(one: Window, other: Window) -> bool:
    return max(one[0], other[0]) <= min(one[1], other[1])


class BlockReader:
    """Columns are named by their aliases. The cells come with every block."""

    def __init__(self, table: Table, ledgers: Sequence[LedgerKeys]) -> None:
        self._table, self._ledgers = table, ledgers

    def blocks(
        self, window: Window | None, aliases: Collection[str], later: Collection[str] = ()
    ) -> Iterator[Block]:
        """The blocks that may hold these dates, newest first. `later` may be asked for next."""
        replies = ledger.read(self._table, [(x, x.block_versions()) for x in self._ledgers])
        wanted = []
        for keys, reply in zip(self._ledgers, replies, strict=True):
            versions = dict(zip(map(int, reply[::2]), reply[1::2], strict=True))
            cache.begin_scan(keys.stem, versions, (*aliases, *later))
            for number, version in sorted(versions.items(), reverse=True):
                if window is None or overlap(ledger.dates_of(version), window):
                    cached = cache.get(keys.stem, number)
                    wanted.append((keys, number, cached if _has(cached, version) else None))
        return one_ahead(self._request(*each, aliases) for each in wanted)

    def widened(self, blocks: Iterable[Block], aliases: Collection[str]) -> Iterator[Block]:
        """The same blocks with more columns. One that has changed since is read anew."""
        return one_ahead(self._request(x.keys, x.number, x, aliases) for x in blocks)

    def _request(
        self, keys: LedgerKeys, number: int, known: Block | None, aliases: Collection[str]
    ) -> Pending[Block]:
        if known:
            held = (known.cells.numbers, known.tags, known.texts)
            if not (missing := set(aliases).difference(*held)):
                return lambda: known
        else:
            missing = {CELLS, *aliases}.difference(keys.index.numbers)
        # One MGET takes all the columns of its pages, so a row is read at one moment.
        columns = sorted(missing.difference(keys.index.tags))
        numbers = range(number * BLOCK_PAGES, (number + 1) * BLOCK_PAGES)
        steps = batched(numbers, max(MGET_KEYS // len(columns), 1)) if columns else ()
        version = keys.block_version(number)
        commands = [version, *(keys.pages(step, columns) for step in steps), version]
        pending = ledger.begin(self._table, [(keys, each) for each in commands])

        def finish() -> Block:
            before, *replies, after = pending()
            if known and not _has(known, after):
                return self._request(keys, number, None, aliases)()
            strings = [page or b"" for page in chain.from_iterable(replies)]
            pages: dict[str, Pages] = {
                x: strings[at :: len(columns)] for at, x in enumerate(columns)
            }
            block = known or Block(
                keys,
                number,
                after if before == after else None,
                Cells(keys.index, pages.pop(CELLS), keys.address(number * BLOCK_ROWS)),
            )
            places = block.cells.addresses % BLOCK_ROWS
            texts = {alias: TextColumn.of(each, places) for alias, each in pages.items()}
            tags = {x: self._decoded(block, x) for x in missing.intersection(keys.index.tags)}
            block = replace(block, tags={**block.tags, **tags}, texts={**block.texts, **texts})
            cache.put(block, self._table.config.column_cache_bytes)
            return block

        return finish

    def _decoded(self, block: Block, alias: str) -> TagColumn:
        """The block was current a moment ago, and a code keeps its value for a minute past use."""
        keys, codes = block.keys, block.cells.codes[alias]
        used = np.flatnonzero(np.bincount(codes))
        positions = np.zeros(int(codes.max(initial=0)) + 1, np.int32)
        positions[used] = np.arange(len(used))
        steps = [(keys, keys.values(alias, some)) for some in batched(used.tolist(), VALUES_STEP)]
        found = chain.from_iterable(ledger.read(self._table, steps) if steps else ())
        values = [None if value is None else to_text(value) for value in found]
        positions = narrowed(positions).take(codes)
        return TagColumn(positions, values, positions.nbytes + sum(map(getsizeof, values)))


def _has(block: Block | None, version: bytes | None) -> bool:
    return block is not None and version is not None and block.version == version
