"""Bringing one query's blocks up to date, and turning places back into ids."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from resultql.storage import ledger
from resultql.storage.census import Census
from resultql.storage.errors import Stale
from resultql.storage.ledger import BLOCK_PAGES, END, PAGE_ROWS, LedgerKeys
from resultql.storage.record import to_text
from resultql.storage.schema import Field
from resultql.storage.table import batched

from ... import costs, ir
from ...scalars import meaning
from ...statistics import Statistics
from . import texts
from .blocks import DEADLINE, PLACE, Array, Block, cache, row_type

BLOCK_ROWS = BLOCK_PAGES * PAGE_ROWS
BATCH_BLOCKS = 64  # scanned at once, which bounds the memory of a query
LOAD_BLOCKS = 4  # in one round trip
ID_PAGES = 128  # in one MGET
PARTITION_SHIFT = 48  # an address is a partition's number and a place in it

# What is worked out from a text column and kept with the block: a test, or the bare column for
# the numbers that sort it.
Memos = dict[ir.Expr, Field]


@dataclass
class Batch:
    """Blocks of one partition as one table, or some of its rows."""

    census: Census
    blocks: list[tuple[Block, dict[Hashable, Array]]]
    chosen: Array | None = None
    _joined: dict[Hashable, Array] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return sum(b.size for b, _ in self.blocks) if self.chosen is None else len(self.chosen)

    def column(self, name: str | ir.Expr) -> Array:
        """A stored column by alias, or a memo."""
        if name not in self._joined:
            parts = [b.columns[name] if isinstance(name, str) else x[name] for b, x in self.blocks]
            self._joined[name] = np.concatenate(parts)
        return self._joined[name] if self.chosen is None else self._joined[name][self.chosen]

    def where(self, mask: Array) -> "Batch":
        chosen = np.flatnonzero(mask) if self.chosen is None else self.chosen[mask]
        return Batch(self.census, self.blocks, chosen, self._joined)

    def unexpired(self) -> "Batch":
        if all(block.first_deadline >= self.census.now for block, _ in self.blocks):
            return self
        return self.where(self.column(DEADLINE) >= self.census.now)

    def addresses(self, rows: Array) -> Array:
        positions = rows if self.chosen is None else self.chosen[rows]
        ends = np.cumsum([block.size for block, _ in self.blocks])
        starts = np.array([block.number * BLOCK_ROWS for block, _ in self.blocks])
        places = starts[np.searchsorted(ends, positions, "right")] + self.column(PLACE)[rows]
        addresses: Array = places | self.census.partition.number << PARTITION_SHIFT
        return addresses


class Reader:
    def __init__(self, statistics: Statistics, memos: Memos) -> None:
        self.statistics, self.memos = statistics, memos

    def cost(self) -> float:
        """Of having the blocks and memos at hand, given what is cached."""
        statistics, rows = self.statistics, self.statistics.rows
        cached = [b for keys in statistics.ledgers for b in cache.blocks(keys.stem).values()]
        loading = max(rows - sum(block.size for block in cached), 0) * costs.COLUMN_LOAD
        cost = (
            costs.COLUMN_START + (len(statistics.ledgers) + rows / BLOCK_ROWS) * costs.COLUMN_BLOCK
        )
        if self.memos:
            ready = sum(b.size for b in cached if self.memos.keys() <= b.memos.keys())
            quick = [texts.needle_of(x) or isinstance(x, ir.Column) for x in self.memos]
            each = sum(costs.TEXT_FIND if x else costs.TEXT_EVALUATE for x in quick)
            cost += max(rows - ready, 0) * (each + costs.COLUMN_LOAD)
        return cost + loading * costs.LOAD_CHARGED

    def batches(self) -> Iterator[Batch]:
        statistics = self.statistics
        requests = [(keys, keys.block_versions()) for keys in statistics.ledgers]
        replies = ledger.read(statistics.table, requests)
        for keys, census, reply in zip(statistics.ledgers, statistics.census, replies, strict=True):
            versions = dict(zip(map(int, reply[::2]), reply[1::2], strict=True))
            for numbers in batched(sorted(versions, reverse=True), BATCH_BLOCKS):
                if blocks := [x for x in self._current(keys, numbers, versions) if x[0].size]:
                    yield Batch(census, blocks)

    def _current(
        self, keys: LedgerKeys, numbers: list[int], versions: dict[int, bytes]
    ) -> list[tuple[Block, dict[Hashable, Array]]]:
        cached, ready, missing = cache.blocks(keys.stem), [], []
        for number in numbers:
            block = cached.get(number)
            memos = block.memos if block else {}
            if block and block.version == versions[number] and self.memos.keys() <= memos.keys():
                ready.append((block, memos))
            else:
                missing.append(number)
        steps = batched(missing, 1 if self.memos else LOAD_BLOCKS)
        loaded = [each for some in steps for each in self._load(keys, some, versions)]
        if loaded:
            cache.update(keys.stem, [block for block, _ in loaded], list(versions))
        return ready + loaded

    def _load(
        self, keys: LedgerKeys, numbers: list[int], versions: dict[int, bytes]
    ) -> Iterator[tuple[Block, dict[Hashable, Array]]]:
        aliases = list(dict.fromkeys(each.alias for each in self.memos.values()))
        requests = []
        for number in numbers:
            pages = range(number * BLOCK_PAGES, (number + 1) * BLOCK_PAGES)
            requests += [(keys, keys.pages(pages, aliases)), (keys, keys.block_version(number))]
        replies = ledger.read(self.statistics.table, requests)
        for number, strings, after in zip(numbers, replies[::2], replies[1::2], strict=True):
            rows, *columns = batched(strings, BLOCK_PAGES)
            # The pages are those of a version only if it held both before and after the read.
            version = after if after == versions[number] else None
            block = cache.blocks(keys.stem).get(number)
            if not (block and version and block.version == version):
                block = Block(keys.index, number, version, rows)
            joined = {x: b"".join(filter(None, y)) for x, y in zip(aliases, columns, strict=True)}
            memos: dict[Hashable, Array] = {
                expr: self._memo(keys, block, expr, joined[source.alias])
                for expr, source in self.memos.items()
            }
            block.remember(memos)
            yield block, memos

    def _memo(self, keys: LedgerKeys, block: Block, expr: ir.Expr, column: bytes) -> Array:
        if column.count(END) != block.size:
            raise Stale("A page of an index is missing. Rebuild the index.")
        if isinstance(expr, ir.Column):
            return texts.prefixes(column)
        return texts.matches(
            expr, column, block.size, partial(self._test_records, keys, block, expr)
        )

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
        pages: dict[int, list[int]] = {}
        for page in dict.fromkeys(address // PAGE_ROWS for address in addresses):
            partition, number = divmod(page, (1 << PARTITION_SHIFT) // PAGE_ROWS)
            pages.setdefault(partition, []).append(number)
        ledgers = self.statistics.ledgers
        steps = [(ledgers[at], some) for at in pages for some in batched(pages[at], ID_PAGES)]
        replies = ledger.read(self.statistics.table, [(x, x.pages(y, ["id"])) for x, y in steps])
        contents = {}
        for (keys, numbers), strings in zip(steps, replies, strict=True):
            width, first = row_type(keys.index).itemsize, keys.partition.number << PARTITION_SHIFT
            for number, rows, ids in zip(numbers, strings, strings[len(numbers) :], strict=False):
                slots = (rows or b"")[::width]
                contents[first // PAGE_ROWS + number] = slots, (ids or b"").split(END)
        found: list[str | None] = []
        for address in addresses:
            slots, entries = contents[address // PAGE_ROWS]
            position = slots.find(address % PAGE_ROWS)
            found.append(to_text(entries[position]) if 0 <= position < len(entries) - 1 else None)
        return found
