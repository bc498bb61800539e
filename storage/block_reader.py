"""Reading a ledger's blocks: from the process's cache where that is current, or else from Redis."""

import time
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import batched, chain, groupby

import numpy as np

from . import ledger
from .block_cache import CELLS, cache
from .blocks import Block, Cells, Dictionary, TagColumn, TextColumn, narrowed
from .census import Census
from .ledger import BLOCK_PAGES, BLOCK_ROWS, PAGE_ROWS, PARTITION_PLACES, LedgerKeys, Window
from .record import to_text
from .server import Pending, one_ahead
from .table import Table

MGET_KEYS = 32  # A key holds a few kilobytes, and at most about 32.
VALUES_STEP = 2000
VALUES_LAST = 20  # seconds
ID_COLUMN_PAGES = 64  # Looking up ids in this many pages takes about as long as reading them all.


def overlap(one: Window, other: Window) -> bool:
    return one[0] <= other[1] and other[0] <= one[1]


class BlockReader:
    """Columns are named by their aliases. The cells come with every block."""

    def __init__(
        self, table: Table, ledgers: Sequence[LedgerKeys], census: Sequence[Census]
    ) -> None:
        self._table, self._ledgers, self._census = table, ledgers, census
        self._values: dict[tuple[LedgerKeys, str], str | None] = {}  # of the codes that were met
        self._values_expire = 0.0

    def blocks(
        self, window: Window | None, aliases: frozenset[str], later: Collection[str] = ()
    ) -> Iterator[Block]:
        """The blocks that may hold these dates. `later` may be asked for next."""
        requests = [(x, each) for x in self._ledgers for each in (x.block_versions(), x.appended())]
        replies, ready, wanted = ledger.read(self._table, requests), [], []
        for keys, reply, appended in zip(self._ledgers, replies[::2], replies[1::2], strict=True):
            versions = dict(zip(map(int, reply[::2]), reply[1::2], strict=True))
            cached, now = cache.begin_scan(keys.stem, versions, (*aliases, *later)), self._now(keys)
            for number, version in sorted(versions.items(), reverse=True):
                if window and not overlap(ledger.dates_of(version), window):
                    continue
                block = cached.get(number)
                if block and (block.version != version or block.cells.first_deadline < now):
                    block = None
                if block and aliases <= block.aliases:
                    ready.append(block)
                else:
                    wanted.append((keys, number, block, aliases, (version, int(appended or 0))))
        return chain(ready, one_ahead(self._request(*each) for each in wanted))

    def widened(self, blocks: Iterable[Block], aliases: frozenset[str]) -> Iterator[Block]:
        """The same blocks with more columns. One that has changed since is read anew."""
        return one_ahead(self._request(x.keys, x.number, x, aliases) for x in blocks)

    def ids(self, addresses: Sequence[int]) -> list[str | None]:
        """The id at each address, or None if the row has gone and its id is not known.

        A place keeps its id, so a cached block can tell it even if it is stale. Otherwise Redis is
        asked, until that has taken as long for a block as reading its whole column of ids would.
        """
        found: dict[int, str | None] = {}
        for first, group in groupby(sorted(addresses), lambda x: x - x % BLOCK_ROWS):
            there, (partition, place) = list(group), divmod(first, PARTITION_PLACES)
            if not (block := cache.get(self._ledgers[partition].stem, place // BLOCK_ROWS)):
                continue
            if "id" not in block.texts:
                block.cells.pages_asked_for_ids += len({each // PAGE_ROWS for each in there})
                if block.cells.pages_asked_for_ids < ID_COLUMN_PAGES:
                    continue
                block.cells.pages_asked_for_ids = 0
                (block,) = self.widened([block], frozenset({"id"}))
            places, ids = memoryview(block.cells.places), block.texts["id"]
            for address in there:
                row = bisect_left(places, address - first)
                if row < len(places) and places[row] == address - first:
                    found[address] = ids.text(row)
        if rest := [each for each in addresses if found.get(each) is None]:
            found.update(zip(rest, ledger.ids_at(self._table, self._ledgers, rest), strict=True))
        return list(map(found.__getitem__, addresses))

    def _now(self, keys: LedgerKeys) -> int:
        return self._census[keys.partition.number].now

    def _request(
        self,
        keys: LedgerKeys,
        number: int,
        known: Block | None,
        aliases: frozenset[str],
        listed: tuple[bytes, int] | None = None,
    ) -> Pending[Block]:
        """`listed` is the block's version a moment ago, and how many places were then taken."""
        missing = aliases - known.aliases if known else {CELLS, *aliases} - {*keys.index.numbers}
        if known and not missing:
            return lambda: known
        # One MGET takes all the columns of its pages, so a row is read at one moment.
        columns = sorted(missing.difference(keys.index.tags))
        numbers = range(number * BLOCK_PAGES, (number + 1) * BLOCK_PAGES)
        if listed:
            numbers = numbers[: max(listed[1] // PAGE_ROWS + 1 - numbers.start, 1)]
        steps = batched(numbers, max(MGET_KEYS // len(columns), 1)) if columns else ()
        version = keys.block_version(number)
        commands = [version, *(keys.pages(step, columns) for step in steps), version]
        pending = ledger.begin(self._table, [(keys, each) for each in commands])

        def finish() -> Block:
            before, *replies, after = pending()
            if known and (after is None or after != known.version):
                return self._request(keys, number, None, aliases)()
            strings = [page or b"" for page in chain.from_iterable(replies)]
            pages = {x: strings[at :: len(columns)] for at, x in enumerate(columns)}
            # Pages that were left out may have been begun since the block was listed.
            whole = len(numbers) == BLOCK_PAGES or (listed and listed[0] == after)
            cells = known.cells if known else Cells(keys.index, pages.pop(CELLS), self._now(keys))
            block = known or Block(
                keys, number, after if whole and before == after else None, cells
            )
            texts = {alias: TextColumn.of(each, cells.places) for alias, each in pages.items()}
            tags = self._tags(block, missing.intersection(keys.index.tags))
            block = replace(block, tags={**block.tags, **tags}, texts={**block.texts, **texts})
            cache.put(block, self._table.config.column_cache_bytes)
            return block

        return finish

    def _tags(self, block: Block, aliases: Collection[str]) -> dict[str, TagColumn]:
        keys, codes, columns = block.keys, block.cells.codes, {}
        used = {alias: np.bincount(codes[alias]).nonzero()[0].tolist() for alias in aliases}
        self._learn(keys, [f"{alias}:{code}" for alias in used for code in used[alias]])
        for alias, some in used.items():
            values = [self._values[keys, f"{alias}:{code}"] for code in some]
            dictionary = Dictionary.of(frozenset(values))
            positions = np.zeros(max(some, default=0) + 1, np.int32)
            positions[some] = [dictionary.positions[value] for value in values]
            columns[alias] = TagColumn(narrowed(positions).take(codes[alias]), dictionary)
        return columns

    def _learn(self, keys: LedgerKeys, codes: list[str]) -> None:
        """The codes were in use a moment ago, and each keeps its value for a minute past use."""
        if time.monotonic() > self._values_expire:
            self._values, self._values_expire = {}, time.monotonic() + VALUES_LAST
        new = [code for code in codes if (keys, code) not in self._values]
        steps = [(keys, keys.values(some)) for some in batched(new, VALUES_STEP)]
        found = chain.from_iterable(ledger.read(self._table, steps) if steps else ())
        for code, value in zip(new, found, strict=True):
            self._values[keys, code] = None if value is None else to_text(value)
