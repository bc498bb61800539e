"""Rows in Python straight from the cells, either as they lie or in the order of a date."""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from resultql.storage.arrow import NULL, Array
from resultql.storage.block_batches import addresses, numbers, tags
from resultql.storage.blocks import Block
from resultql.storage.record import Row, from_micros, rows_of
from resultql.storage.schema import Field, Kind, Role

from ... import ir
from ...optimizer.predicates import Condition
from ...optimizer.statistics import Statistics
from . import sieve

LARGEST_BATCH = 4096
FIRST, LAST = -(2**62), 2**62  # the ranks of null

type Chosen = list[tuple[Block, Array]]  # some rows of each of some blocks


class Decoder:
    def __init__(
        self, statistics: Statistics, condition: Condition, fields: Sequence[Field]
    ) -> None:
        self._statistics, self._condition, self._fields = statistics, condition, fields
        self._cells = [field for field in fields if field.role is not Role.KEY]

    def unordered(self, size: int) -> Iterator[Row]:
        """Decodes `size` rows at first, and then more at a time."""
        chosen: Chosen = []
        wanted = size = min(size, LARGEST_BATCH)
        for piece in sieve.pieces(self._statistics, self._condition, self._cells):
            rows = piece.rows()
            while len(rows) >= wanted:
                yield from self._decoded([*chosen, (piece.block, rows[:wanted])])
                chosen, rows, size = [], rows[wanted:], min(4 * size, LARGEST_BATCH)
                wanted = size
            chosen.append((piece.block, rows))
            wanted -= len(rows)
        yield from self._decoded(chosen)

    def ordered(self, key: ir.SortKey, skip: int, size: int) -> Iterator[Row]:
        """Works in rounds. Each takes the next `size` rows, and any that tie with the last.

        The blocks are taken by their bounds, so a round reads only those that can hold its rows.
        """
        (name,) = ir.names_read([key])
        date = self._statistics.schema.by_name[name]
        ranking = _Ranking(date.alias, key)
        found = sieve.blocks(self._statistics, self._condition, [*self._cells, date])
        waiting = sorted(found, key=ranking.least, reverse=True)
        test = sieve.compiled(self._condition, self._statistics)
        held: list[tuple[Block, Array, Array]] = []  # with the rows that are left and their ranks
        size = min(size, LARGEST_BATCH)
        while waiting or held:
            best = _smallest([ranks for _, _, ranks in held], skip + size)
            while waiting and (len(best) < skip + size or ranking.least(waiting[-1]) <= best[-1]):
                if piece := sieve.sifted(waiting.pop(), test):
                    ranks = ranking.of(piece.block, rows := piece.rows())
                    held.append((piece.block, rows, ranks))
                    best = _smallest([best, ranks], skip + size)
            if not held:
                return
            due = [(block, rows, ranks, ranks <= best[-1]) for block, rows, ranks in held]
            chosen = [(block, rows[now]) for block, rows, _, now in due]
            ranks = np.concatenate([ranks[now] for _, _, ranks, now in due])
            # Addresses break ties, so that the pages of one order do not overlap.
            yield from self._decoded(chosen, np.lexsort((addresses(chosen), ranks))[skip:])
            held = [(x, rows[~now], ranks[~now]) for x, rows, ranks, now in due if not now.all()]
            skip, size = 0, min(4 * size, LARGEST_BATCH)

    def _decoded(self, chosen: Chosen, order: Array | None = None) -> Iterator[Row]:
        if not chosen:
            return
        stored = [(field, _gathered(chosen, field)) for field in self._fields]
        order = np.arange(sum(len(rows) for _, rows in chosen)) if order is None else order
        names, key = [field.name for field in self._fields], self._statistics.schema.key
        for start in range(0, len(order), LARGEST_BATCH):
            some = order[start : start + LARGEST_BATCH]
            columns = [self._values(field, each[some].tolist()) for field, each in stored]
            rows = rows_of(names, columns, len(some))
            # A row has no id if it has been removed since its block was read.
            yield from [row for row in rows if row[key] is not None] if key in names else rows

    def _values(self, field: Field, stored: list[Any]) -> Sequence[Any]:
        if field.role is not Role.NUMBER:
            return sieve.reader(self._statistics).ids(stored) if field.role is Role.KEY else stored
        decode = from_micros if field.kind is Kind.TIMESTAMP else int
        return [None if each == NULL else decode(each) for each in stored]


class _Ranking:
    """Dates as numbers that ascend in the order of a sort key."""

    def __init__(self, alias: str, key: ir.SortKey) -> None:
        self._alias, self._descending = alias, key.descending
        self._null = FIRST if key.nulls_first else LAST

    def of(self, block: Block, rows: Array) -> Array:
        column = block.cells.numbers[self._alias]
        values = column.values.take(rows)
        ranks = -values if self._descending else values
        return np.where(values == NULL, self._null, ranks) if column.has_nulls else ranks

    def least(self, block: Block) -> int:
        column = block.cells.numbers[self._alias]
        least = -column.bounds[1] if self._descending else column.bounds[0]
        return min(least, self._null) if column.has_nulls else least


def _smallest(parts: list[Array], count: int) -> Array:
    """The `count` smallest, with the largest of them last, or all if there are no more."""
    ranks = np.concatenate(parts) if parts else np.empty(0, np.int64)
    if not (count := min(count, len(ranks))):
        return ranks
    ranks.partition(count - 1)
    return ranks[:count]


def _gathered(chosen: Chosen, field: Field) -> Array:
    if field.role is Role.TAG:
        return tags(chosen, field.alias, attrgetter("array"))
    return addresses(chosen) if field.role is Role.KEY else numbers(chosen, field.alias)
