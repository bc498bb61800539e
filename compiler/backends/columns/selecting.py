"""The ids of matching rows from the columns, in any order that numbers can express."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import batched, islice

import numpy as np

from resultql.storage.ledger import PAGE_ROWS
from resultql.storage.schema import Field, Role

from ... import ir
from ...execution import printing
from ...execution.operators import Runner
from ...optimizer import costs
from ...optimizer.predicates import restrict
from ...optimizer.statistics import sole_field
from ...semantics.types import Type
from ..base import Access, Selection
from .blocks import BLOCK_ROWS, NULL, Array, Block
from .reading import Batch, Reader
from .scanning import ColumnScan, scan_cost
from .vectors import NEW, Vector, Vectorizer, decode, lookup

FIRST, LAST = -(2**62), 2**62  # before and after every number in a column
ROUND = 1_000_000  # rows put in order at a time, which bounds the memory of a query
ID_STEP = 2000


@dataclass(eq=False, kw_only=True)
class ColumnIds(ColumnScan):
    order: tuple[ir.SortKey, ...]
    ranks: list[Vector]  # for the keys: numbers that ascend in the wanted order
    skip: int
    first_round: int

    def run(self, run: Runner) -> Iterator[str]:
        if self.order:
            return self._in_order()
        return islice(self._in_any_order(), self.skip, None)

    def _in_any_order(self) -> Iterator[str]:
        for batch in map(self.matching, self.candidates()):
            for addresses in _growing(batch.addresses(np.arange(batch.size)), self.first_round):
                yield from (id for id in self.reader.ids(addresses.tolist()) if id is not None)

    def _in_order(self) -> Iterator[str]:
        """In rounds, each of the best rows after the last round's, with all that tie for last."""
        count, skip, after, ceiling = self.skip + self.first_round, self.skip, None, LAST
        while True:
            table, complete, greatest = self._best(count, after, ceiling)
            if not (found := len(table[0])):
                return
            # Later rounds ignore rows that have moved past the end, or they might never finish.
            ceiling = min(ceiling, greatest)
            if skip:
                table = _take(table, _least([-key for key in table[:-1]], max(found - skip, 1)))
                skip -= found - len(table[0])
            table = _take(table, np.lexsort(table[::-1]))
            for id in self._break_ties(table):
                if (skip := skip - 1) < 0:
                    yield id
            if complete:
                return
            count, skip = min(16 * count, ROUND), max(skip, 0)
            after = [int(key[-1]) for key in table[:-1]]

    def _best(
        self, count: int, after: list[int] | None, ceiling: int
    ) -> tuple[list[Array], bool, int]:
        """Ranks and then addresses of the first rows; whether those are all; the last rank."""
        best = [np.empty(0, np.int64)] * (len(self.ranks) + 1)
        complete, greatest = True, FIRST
        for whole in self.candidates():
            blocks = sorted(whole.blocks, key=self._bounds)
            bounded = self._bounds(blocks[0]) != (FIRST, LAST)
            size = 1 if bounded else len(blocks)
            if bounded:
                greatest = max(greatest, *(self._bounds(block)[1] for block in blocks))
            while blocks:
                batch = self.matching(Batch(whole.census, blocks[:size]))
                blocks, size = blocks[size:], 4 * size
                keys = [rank(batch) for rank in self.ranks]
                greatest = max(greatest, int(keys[0].max(initial=FIRST)))
                if after:
                    batch = batch.where(fresh := _later(keys, after) & (keys[0] <= ceiling))
                    keys = _take(keys, fresh)
                rows = _least(keys, count)
                found = [*_take(keys, rows), batch.addresses(rows)]
                best = [np.concatenate(pair) for pair in zip(best, found, strict=True)]
                best = _take(best, _least(best[:-1], count))
                if len(best[0]) >= count:
                    complete, worst = False, best[0].max()
                    blocks = [each for each in blocks if self._bounds(each)[0] <= worst]
        return best, complete, greatest

    def _bounds(self, block: Block) -> tuple[int, int]:
        """Of the first rank in a block, as far as is known without reading its rows."""
        if not (field := self._leading_number):
            return FIRST, LAST
        low, high = block.bounds[field.alias]
        if low == NULL:
            return FIRST, LAST
        return (-high, -low) if self.order[0].descending else (low, high)

    @cached_property
    def _leading_number(self) -> Field | None:
        expr, schema = self.order[0].expr, self.reader.statistics.schema
        return sole_field(expr, schema, Role.NUMBER) if isinstance(expr, ir.Column) else None

    def _break_ties(self, table: list[Array]) -> Iterator[str]:
        """The ids of sorted rows, with rows of equal ranks in the order of their ids."""
        *keys, addresses = table
        differs = np.logical_or.reduce([key[1:] != key[:-1] for key in keys])
        if not self._ties_go_by_id():
            differs[:] = True
        ties = np.concatenate(([0], np.cumsum(differs)))
        direction = -1 if self.order[-1].descending else 1
        start, size = 0, min(self.first_round, ID_STEP)
        while start < len(ties):
            end = int(ties.searchsorted(ties[min(start + size, len(ties)) - 1], "right"))
            steps = batched(addresses[start:end].tolist(), ID_STEP)
            ids = [id for step in steps for id in self.reader.ids(step)]
            tied = zip((ties[start:end] * direction).tolist(), ids, strict=True)
            pairs = sorted(((tie, id) for tie, id in tied if id is not None), reverse=direction < 0)
            yield from (id for _, id in pairs)
            start, size = end, min(4 * size, ID_STEP)

    def _ties_go_by_id(self) -> bool:
        """Also after the sets' date, so that pages agree with those that a walk gives."""
        last, schema = self.order[-1].expr, self.reader.statistics.schema
        return isinstance(last, ir.Column) and last.name in (schema.key, schema.order)

    def title(self) -> str:
        by = f" by {printing.sort_keys(self.order)}" if self.order else ""
        return f"Scan columns{self.tested()}{by}" + f" after {self.skip:,}" * bool(self.skip)


def _take(arrays: Sequence[Array], rows: Array) -> list[Array]:
    return [array[rows] for array in arrays]


def _least(keys: Sequence[Array], count: int) -> Array:
    """The positions of the first `count` rows by these keys, and of all that tie for last."""
    if len(keys[0]) <= count:
        return np.arange(len(keys[0]))
    threshold = np.partition(keys[0], count - 1)[count - 1]
    certain, tied = np.flatnonzero(keys[0] < threshold), np.flatnonzero(keys[0] == threshold)
    if len(keys) > 1:
        tied = tied[_least(_take(keys[1:], tied), count - len(certain))]
    return np.concatenate((certain, tied))


def _later(keys: Sequence[Array], after: Sequence[int]) -> Array:
    later: Array = keys[0] > after[0]
    return later | (keys[0] == after[0]) & _later(keys[1:], after[1:]) if keys[1:] else later


def _growing(addresses: Array, size: int) -> Iterator[Array]:
    while len(addresses):
        size = min(size, ID_STEP)
        yield addresses[:size]
        addresses, size = addresses[size:], 4 * size


def _rank(key: ir.SortKey, vectorizer: Vectorizer) -> Vector | None:
    null, sign = FIRST if key.nulls_first else LAST, -1 if key.descending else 1
    if found := vectorizer.by_tag(key.expr):
        ordered = sorted({value for value in found[1].values() if value is not None})
        ranks = {None: null, NEW: LAST} | {value: sign * at for at, value in enumerate(ordered)}
        return lambda batch: lookup(decode(batch, *found), ranks.__getitem__, np.int64)
    if numbers := vectorizer.numbers(key.expr):
        return partial(_rank_numbers, numbers, sign, null)
    return None


def _rank_numbers(numbers: Vector, sign: int, null: int, batch: Batch) -> Array:
    values = numbers(batch)
    ranks: Array = values * sign
    ranks[values == NULL] = null
    return ranks


def _ranks(order: tuple[ir.SortKey, ...], vectorizer: Vectorizer) -> list[Vector] | None:
    schema, ranks = vectorizer.schema, []
    for key in order:
        if key.expr != ir.Scan(schema).column(schema.key):
            if not (rank := _rank(key, vectorizer)):
                return None
            ranks.append(rank)
        elif not any(each.expr.type is Type.TIMESTAMP for each in order):
            # Few rows tie on a date. Without one, the ids' first bytes must thin the ties out.
            vectorizer.memos[key.expr] = schema.by_name[schema.key]
            prefix = partial(Batch.column, name=key.expr)
            ranks.append(partial(_rank_numbers, prefix, -1 if key.descending else 1, LAST))
    return ranks


def column_selection(selection: Selection) -> Access:
    statistics = selection.statistics
    pushed, unanswered = restrict(selection.condition, Vectorizer(statistics).mask)
    vectorizer = Vectorizer(statistics)
    mask, ranks = vectorizer.mask(pushed), _ranks(selection.order, vectorizer)
    assert mask
    reader, in_order = Reader(statistics, vectorizer.memos), ranks is not None
    matching = statistics.estimate(pushed)
    skip = selection.offset if in_order and not unanswered else 0
    rows = max(selection.needed(matching, in_order=in_order, all_match=not unanswered) - skip, 0)
    # Rows that are close in date are mostly close in the pages too.
    dated = not selection.order or selection.order[0].expr.type is Type.TIMESTAMP
    spread = rows * statistics.rows / max(matching, 1) if dated else statistics.rows
    # So the blocks' bounds end a scan by date soon after the page is full.
    reached = (skip + rows) / max(matching, 1) + BLOCK_ROWS / max(statistics.rows, 1)
    guessed = bool(vectorizer.memos) and selection.cautious
    scanned = min(2 * reached, 1) if dated and ranks and not guessed else 1
    cost = (
        scan_cost(reader, pushed, scanned)
        + (scanned * matching + skip) * len(ranks or ()) * costs.COLUMN_ORDER
        + bool(ranks) * costs.COLUMN_SORT_START
        + (rows + skip * (not selection.order)) * costs.COLUMN_ID
        + min(rows, spread / PAGE_ROWS + 1) * costs.COLUMN_ID_PAGE
    )
    whole = selection.limit is None or not in_order
    plan = ColumnIds(
        reader=reader,
        condition=pushed,
        mask=mask,
        order=selection.order if in_order else (),
        ranks=ranks or [],
        skip=skip,
        first_round=ROUND if whole else max(math.ceil(rows), selection.limit or 1),
        rows=rows,
        cost=cost,
    )
    return Access(plan, not unanswered, unanswered, len(plan.order), skip)
