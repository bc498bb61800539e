"""Bringing one query's blocks up to date, and turning places back into ids."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched, chain, groupby
from typing import Any

import numpy as np

from resultql.storage import ledger
from resultql.storage.census import Census
from resultql.storage.ledger import BLOCK_PAGES, PAGE_ROWS, LedgerKeys, Window
from resultql.storage.record import to_text
from resultql.storage.schema import Field
from resultql.storage.server import Pending, one_ahead

from ... import ir
from ...optimizer import costs
from ...optimizer.statistics import Statistics
from ...semantics.scalars import meaning
from . import texts
from .blocks import BLOCK_ROWS, DEADLINE, PLACE, Array, Block, cache

BATCH_BLOCKS = 16  # scanned at once, which keeps a query's arrays in the processor's cache
MGET_PAGES = 32  # a megabyte or so
ID_PAGES = 32  # in one script call
PARTITION_SHIFT = 48  # an address is a partition's number and a place in it

# What is worked out from a text column and kept with the block: a test, or the bare column for
# the numbers that sort it.
type Memos = dict[ir.Expr, Field]
type Pages = Sequence[bytes | None]


@dataclass
class Batch:
    """Blocks of one partition as one table, or some of its rows."""

    census: Census
    blocks: list[Block]
    memos: list[dict[Hashable, Array]] = field(default_factory=list)  # of each block
    chosen: Array | None = None
    _joined: dict[Hashable, Array] = field(default_factory=dict)
    computed: dict[ir.Expr, Array] = field(default_factory=dict, init=False)

    @property
    def size(self) -> int:
        return sum(block.size for block in self.blocks) if self.chosen is None else len(self.chosen)

    def column(self, name: str | ir.Expr) -> Array:
        """A stored column by alias, or a memo."""
        if name not in self._joined:
            if isinstance(name, str):
                self._joined[name] = np.concatenate([each.columns[name] for each in self.blocks])
            else:
                self._joined[name] = np.concatenate([each[name] for each in self.memos])
        return self._joined[name] if self.chosen is None else self._joined[name].take(self.chosen)

    def where(self, mask: Array) -> Batch:
        chosen = np.flatnonzero(mask) if self.chosen is None else self.chosen[mask]
        return replace(self, chosen=chosen)

    def unexpired(self) -> Batch:
        if all(block.first_deadline >= self.census.now for block in self.blocks):
            return self
        return self.where(self.column(DEADLINE) >= self.census.now)

    def addresses(self, rows: Array) -> Array:
        positions = rows if self.chosen is None else self.chosen[rows]
        ends = np.cumsum([block.size for block in self.blocks])
        starts = np.array([block.number * BLOCK_ROWS for block in self.blocks])
        places = starts[np.searchsorted(ends, positions, "right")] + self.column(PLACE)[rows]
        addresses: Array = places | self.census.partition.number << PARTITION_SHIFT
        return addresses


def overlap(one: Window, other: Window) -> bool:
    return one[0] <= other[1] and other[0] <= one[1]


class Reader:
    def __init__(self, statistics: Statistics, memos: Memos) -> None:
        self.statistics, self.memos = statistics, memos
        self._texts = list(dict.fromkeys(each.alias for each in memos.values()))

    def cost(self, dated: float, tested: float) -> float:
        """Of having one share of the blocks at hand and the memos of another, given the cache."""
        statistics, rows = self.statistics, self.statistics.rows
        cached = [b for keys in statistics.ledgers for b in cache.blocks(keys.stem).values()]
        loading = max(rows - sum(block.size for block in cached), 0) * dated * costs.COLUMN_LOAD
        blocks = len(statistics.ledgers) + rows / BLOCK_ROWS
        cost = costs.COLUMN_START + blocks * costs.COLUMN_BLOCK + loading * costs.LOAD_CHARGED
        if self.memos:
            ready = sum(b.size for b in cached if self.memos.keys() <= b.memos.keys())
            quick = [texts.needle_of(x) or isinstance(x, ir.Column) for x in self.memos]
            each = sum(costs.TEXT_FIND if x else costs.TEXT_EVALUATE for x in quick)
            cost += max(rows - ready, 0) * tested * each
        return cost

    def batches(self, window: Window | None) -> Iterator[Batch]:
        """The current blocks that may hold these dates, newest first, without their memos."""
        statistics = self.statistics
        requests = [(keys, keys.block_versions()) for keys in statistics.ledgers]
        replies = ledger.read(statistics.table, requests)
        for keys, census, reply in zip(statistics.ledgers, statistics.census, replies, strict=True):
            versions = dict(zip(map(int, reply[::2]), reply[1::2], strict=True))
            wanted = (
                n for n in versions if not window or overlap(ledger.dates_of(versions[n]), window)
            )
            for numbers in batched(sorted(wanted, reverse=True), BATCH_BLOCKS):
                if blocks := [x for x in self._current(keys, numbers, versions) if x.size]:
                    yield Batch(census, blocks)

    def _current(
        self, keys: LedgerKeys, numbers: Sequence[int], versions: dict[int, bytes]
    ) -> list[Block]:
        cached = cache.blocks(keys.stem)
        blocks = {n: cached[n] for n in numbers if n in cached and cached[n].version == versions[n]}
        if changed := [number for number in numbers if number not in blocks]:
            for number, ([pages], after) in zip(
                changed, self._read(keys, changed, [None]), strict=True
            ):
                # The pages are those of a version only if it held before and after the read.
                version = after if after == versions[number] else None
                blocks[number] = Block(keys.index, number, version, pages)
            cache.update(keys.stem, [blocks[number] for number in changed], list(versions))
        return [blocks[number] for number in numbers]

    def with_memos(self, batch: Batch) -> Batch:
        """Text is read only now, so that a block which its bounds rule out costs none."""
        if not self.memos:
            return batch
        keys = self.statistics.ledgers[batch.census.partition.number]
        memos = {block: block.memos for block in batch.blocks}
        lacking = [block for block in memos if not self.memos.keys() <= memos[block].keys()]
        read = self._read(keys, [block.number for block in lacking], self._texts)
        for block, (columns, version) in zip(lacking, read, strict=True):
            entries = dict(zip(self._texts, map(texts.Entries, columns), strict=True))
            memos[block] = {
                expr: self._memo(keys, block, expr, entries[source.alias])
                for expr, source in self.memos.items()
            }
            if version == block.version:
                block.remember(memos[block])
        return Batch(batch.census, batch.blocks, list(memos.values()))

    def _memo(self, keys: LedgerKeys, block: Block, expr: ir.Expr, entries: texts.Entries) -> Array:
        if isinstance(expr, ir.Column):
            by_place = entries.prefixes()
        else:
            in_records = partial(self._test_records, keys, block, expr)
            by_place = texts.matches(expr, entries, block.columns[PLACE], in_records)
        return by_place if block.size == BLOCK_ROWS else by_place.take(block.columns[PLACE])

    def _read(
        self, keys: LedgerKeys, numbers: list[int], columns: Sequence[str | None]
    ) -> Iterator[tuple[list[Pages], bytes | None]]:
        """For each block, its pages of each column, and its version after that."""

        def begin(number: int) -> Pending[list[Any]]:
            steps = [*batched(range(number * BLOCK_PAGES, (number + 1) * BLOCK_PAGES), MGET_PAGES)]
            commands = [keys.pages(step, column) for column in columns for step in steps]
            commands.append(keys.block_version(number))
            return ledger.begin(self.statistics.table, [(keys, each) for each in commands])

        for *steps, version in one_ahead(map(begin, numbers)):
            yield list(batched(chain.from_iterable(steps), BLOCK_PAGES)), version

    def _test_records(
        self, keys: LedgerKeys, block: Block, test: ir.Expr, places: Array
    ) -> list[bool]:
        first = keys.partition.number << PARTITION_SHIFT | block.number * BLOCK_ROWS
        evaluate, verdicts = meaning(test), []
        for some in batched(self.ids((first + places).tolist()), 100):
            found = self.statistics.table.get_many([*filter(None, some)], (self.memos[test].name,))
            verdicts += [id in found and bool(evaluate(found[id])) for id in some]
        return verdicts

    def ids(self, addresses: Sequence[int]) -> list[str | None]:
        """The id at each address, or None if that row has since been removed."""
        ordered, requests = sorted(addresses), []
        for partition, there in groupby(ordered, lambda address: address >> PARTITION_SHIFT):
            keys, first = self.statistics.ledgers[partition], partition << PARTITION_SHIFT
            pages = groupby(there, lambda address: address // PAGE_ROWS)
            slots = ((n - first // PAGE_ROWS, bytes(x % PAGE_ROWS for x in on)) for n, on in pages)
            requests += [(keys, keys.ids(some)) for some in batched(slots, ID_PAGES)]
        replies = ledger.read(self.statistics.table, requests) if requests else []
        found = dict(zip(ordered, chain.from_iterable(replies), strict=True))
        return [None if (id := found[address]) is None else to_text(id) for address in addresses]
