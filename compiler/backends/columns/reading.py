"""Bringing one query's blocks up to date, and turning places back into ids."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, groupby

import numpy as np

from resultql.storage import ledger
from resultql.storage.census import Census
from resultql.storage.errors import Stale
from resultql.storage.ledger import BLOCK_PAGES, PAGE_ROWS, LedgerKeys
from resultql.storage.record import to_text
from resultql.storage.schema import Field
from resultql.storage.table import batched

from ... import costs, ir
from ...scalars import meaning
from ...statistics import Statistics
from . import texts
from .blocks import DEADLINE, PLACE, Array, Block, cache

BLOCK_ROWS = BLOCK_PAGES * PAGE_ROWS
BATCH_BLOCKS = 64  # scanned at once, which bounds the memory of a query
LOAD_BLOCKS = 4  # in one round trip
MGET_PAGES = 32  # a megabyte or so
ID_PAGES = 32  # in one script call
PARTITION_SHIFT = 48  # an address is a partition's number and a place in it

# What is worked out from a text column and kept with the block: a test, or the bare column for
# the numbers that sort it.
Memos = dict[ir.Expr, Field]
Pages = dict[str | None, list[bytes | None]]  # by column


@dataclass
class Batch:
    """Blocks of one partition as one table, or some of its rows."""

    census: Census
    blocks: list[Block]
    memos: list[dict[Hashable, Array]] = field(default_factory=list)  # of each block
    chosen: Array | None = None
    _joined: dict[Hashable, Array] = field(default_factory=dict)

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
        return self._joined[name] if self.chosen is None else self._joined[name][self.chosen]

    def where(self, mask: Array) -> "Batch":
        chosen = np.flatnonzero(mask) if self.chosen is None else self.chosen[mask]
        return replace(self, chosen=chosen)

    def unexpired(self) -> "Batch":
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


class Reader:
    def __init__(self, statistics: Statistics, memos: Memos) -> None:
        self.statistics, self.memos = statistics, memos
        self._texts = list(dict.fromkeys(each.alias for each in memos.values()))

    def cost(self, share: float) -> float:
        """Of having the blocks at hand, and the memos of this share of them, given the cache."""
        statistics, rows = self.statistics, self.statistics.rows
        cached = [b for keys in statistics.ledgers for b in cache.blocks(keys.stem).values()]
        loading = max(rows - sum(block.size for block in cached), 0) * costs.COLUMN_LOAD
        blocks = len(statistics.ledgers) + rows / BLOCK_ROWS
        cost = costs.COLUMN_START + blocks * costs.COLUMN_BLOCK + loading * costs.LOAD_CHARGED
        if self.memos:
            ready = sum(b.size for b in cached if self.memos.keys() <= b.memos.keys())
            quick = [texts.needle_of(x) or isinstance(x, ir.Column) for x in self.memos]
            each = sum(costs.TEXT_FIND if x else costs.TEXT_EVALUATE for x in quick)
            cost += max(rows - ready, 0) * share * each
        return cost

    def batches(self) -> Iterator[Batch]:
        """The current blocks, newest first, without their memos."""
        statistics = self.statistics
        requests = [(keys, keys.block_versions()) for keys in statistics.ledgers]
        replies = ledger.read(statistics.table, requests)
        for keys, census, reply in zip(statistics.ledgers, statistics.census, replies, strict=True):
            versions = dict(zip(map(int, reply[::2]), reply[1::2], strict=True))
            for numbers in batched(sorted(versions, reverse=True), BATCH_BLOCKS):
                if blocks := [x for x in self._current(keys, numbers, versions) if x.size]:
                    yield Batch(census, blocks)

    def _current(
        self, keys: LedgerKeys, numbers: list[int], versions: dict[int, bytes]
    ) -> list[Block]:
        cached = cache.blocks(keys.stem)
        blocks = {n: cached[n] for n in numbers if n in cached and cached[n].version == versions[n]}
        if changed := [number for number in numbers if number not in blocks]:
            for some in batched(changed, LOAD_BLOCKS):
                for number, (pages, after) in zip(
                    some, self._read(keys, some, [None]), strict=True
                ):
                    # The pages are those of a version only if it held before and after the read.
                    version = after if after == versions[number] else None
                    blocks[number] = Block(keys.index, number, version, pages[None])
            cache.update(keys.stem, [blocks[number] for number in changed], list(versions))
        return [blocks[number] for number in numbers]

    def with_memos(self, batch: Batch) -> Batch:
        """Text is read only now, so that a block which its bounds rule out costs none."""
        if not self.memos:
            return batch
        keys = self.statistics.ledgers[batch.census.partition.number]
        blocks, memos = zip(*(self._memoed(keys, block) for block in batch.blocks), strict=True)
        return Batch(batch.census, list(blocks), list(memos))

    def _memoed(self, keys: LedgerKeys, block: Block) -> tuple[Block, dict[Hashable, Array]]:
        if self.memos.keys() <= (known := block.memos).keys():
            return block, known
        ((pages, version),) = self._read(keys, [block.number], self._texts)
        if version is None or version != block.version:  # its rows are no longer these entries'
            ((pages, _),) = self._read(keys, [block.number], [None, *self._texts])
            block = Block(keys.index, block.number, None, pages[None])
        entries = {x: texts.Entries(b"".join(filter(None, pages[x]))) for x in self._texts}
        if any(len(each.ends) != block.size for each in entries.values()):
            raise Stale("A page of an index is missing. Rebuild the index.")
        memos: dict[Hashable, Array] = {}
        for expr, source in self.memos.items():
            if isinstance(expr, ir.Column):
                memos[expr] = entries[source.alias].prefixes()
            else:
                in_records = partial(self._test_records, keys, block, expr)
                memos[expr] = texts.matches(expr, entries[source.alias], in_records)
        block.remember(memos)
        return block, memos

    def _read(
        self, keys: LedgerKeys, numbers: list[int], wanted: Sequence[str | None]
    ) -> Iterator[tuple[Pages, bytes | None]]:
        """For each block, its pages of each wanted column, and its version after that."""
        commands = []
        for number in numbers:
            pages = range(number * BLOCK_PAGES, (number + 1) * BLOCK_PAGES)
            commands += [keys.pages(some, wanted) for some in batched(pages, MGET_PAGES)]
            commands.append(keys.block_version(number))
        replies = ledger.read(self.statistics.table, [(keys, each) for each in commands])
        for *steps, version in batched(replies, len(replies) // len(numbers)):
            parts = zip(*(batched(step, MGET_PAGES) for step in steps), strict=True)
            yield {x: [*chain(*part)] for x, part in zip(wanted, parts, strict=True)}, version

    def _test_records(
        self, keys: LedgerKeys, block: Block, test: ir.Expr, rows: Array
    ) -> list[bool]:
        first = keys.partition.number << PARTITION_SHIFT | block.number * BLOCK_ROWS
        ids = self.ids([first + place for place in block.columns[PLACE][rows].tolist()])
        evaluate, verdicts = meaning(test), []
        for some in batched(ids, 100):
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
