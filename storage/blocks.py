"""A block of a ledger's pages, decoded into columns. `lua/pages.lua` describes the pages."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from sys import getsizeof
from typing import NamedTuple, Self
from weakref import WeakValueDictionary

import numpy as np

from . import arrow
from .arrow import INLINE, NULL, Array, ArrowArray
from .layout import Ledger
from .ledger import (
    BLOCK_PAGES,
    BLOCK_ROWS,
    MARK,
    PAGE_ROWS,
    REMEMBERED_SEARCHES,
    TOO_LONG,
    LedgerKeys,
    Window,
)
from .record import LARGEST

type Pages = Sequence[bytes]


@dataclass(eq=False)
class NumberColumn:
    """Integers, or dates in microseconds."""

    values: Array  # with NULL for null
    bounds: Window  # which are inverted if every value is null
    has_nulls: bool

    @cached_property
    def array(self) -> ArrowArray:
        return arrow.numbers(self.values)


class Dictionary:
    """The values of a tag that occur in a block, in order and with null last."""

    def __init__(self, values: frozenset[str | None]) -> None:
        self.values = in_order(values)
        self.positions = {value: at for at, value in enumerate(self.values)}
        self.array = np.array(self.values, object)
        self.nbytes = 2 * getsizeof(self.positions) + sum(map(getsizeof, values))

    @classmethod
    def of(cls, values: frozenset[str | None]) -> Dictionary:
        """Blocks with the same values share one, so a query looks through it only once."""
        return _dictionaries.get(values) or _dictionaries.setdefault(values, cls(values))


_dictionaries = WeakValueDictionary[frozenset[str | None], Dictionary]()


def in_order(values: frozenset[str | None]) -> list[str | None]:
    return [*sorted(x for x in values if x is not None), *[None] * (None in values)]


class TagColumn(NamedTuple):
    positions: Array  # of each row's value in the dictionary
    dictionary: Dictionary

    @property
    def nbytes(self) -> int:
        return self.positions.nbytes + self.dictionary.nbytes


@dataclass(eq=False)
class TextColumn:
    """Arrow's views into the pages' own bytes, so no text is copied or split."""

    views: Array
    buffer: bytes
    # The rows whose text is only in their record: it is too long for a page, or it holds a lone
    # surrogate, which Arrow cannot. They are null here.
    omitted: Array

    @classmethod
    def of(cls, pages: Pages, places: Array) -> Self:
        buffer = b"".join([*pages, bytes(INLINE)])
        data, end = np.frombuffer(buffer, np.uint8), len(buffer) - INLINE
        marks = np.flatnonzero(data == MARK[0])
        starts, lengths = marks + 2, np.diff(marks, append=end) - 2
        entries_by_page = np.diff(marks.searchsorted(np.cumsum([*map(len, pages)])), prepend=0)
        entry_at = np.full(BLOCK_ROWS, -1)
        entry_at[_first_places(entries_by_page) + data[marks + 1]] = np.arange(len(marks))
        # A row without an entry gets -1, and so the blank that is appended to each array.
        entries = entry_at[places]
        unfit = np.zeros(len(marks) + 1, bool)
        unfit[marks.searchsorted(_unfit_bytes(buffer, data)) - 1] = True
        present = (entries >= 0) & ~unfit[entries]
        starts, lengths = np.append(starts, 0)[entries], np.append(lengths, 0)[entries]
        views = arrow.views(buffer, starts, lengths, present)
        return cls(views, buffer, np.flatnonzero(unfit[entries]))

    @property
    def nbytes(self) -> int:
        return len(self.buffer) + self.views.nbytes

    @cached_property
    def array(self) -> ArrowArray:
        return arrow.texts(self.views, [self.buffer])

    def text(self, row: int) -> str | None:
        length, inline = struct.unpack_from("<I12s", self.views, 16 * row)
        if length > INLINE:
            start = int.from_bytes(inline[8:], "little")
            return self.buffer[start : start + length].decode()
        return inline[:length].decode() if length or not any(inline) else None


def _unfit_bytes(buffer: bytes, data: Array) -> Array:
    """The offsets of the bytes that stand for a long text or that begin a surrogate."""
    if TOO_LONG not in buffer and b"\xed" not in buffer:
        return np.empty(0, np.intp)
    surrogates = (data[:-1] == 0xED) & (data[1:] >= 0xA0)
    return np.flatnonzero(surrogates | (data[:-1] == TOO_LONG[0]))


_PAGE_STARTS = np.arange(BLOCK_PAGES, dtype=np.uint16) * PAGE_ROWS


def _first_places(rows_by_page: Sequence[int] | Array) -> Array:
    """For each row, the place in the block at which its page begins."""
    return _PAGE_STARTS[: len(rows_by_page)].repeat(rows_by_page)


class Cells:
    """The fixed-width part of a block's rows, without those that had expired by `now`."""

    def __init__(self, index: Ledger, pages: Pages, now: int) -> None:
        row = np.dtype(
            [
                ("slot", "u1"),
                ("deadline", "<f8"),
                ("codes", "<u4", (len(index.tags),)),
                ("numbers", "<f8", (len(index.numbers),)),
            ]
        )
        rows = np.frombuffer(b"".join(pages), row)
        places = _first_places([len(page) // row.itemsize for page in pages]) + rows["slot"]
        deadlines = rows["deadline"].copy()
        if not (live := deadlines >= now).all():
            rows, places, deadlines = rows[live], places[live], deadlines[live]
        self.size = len(rows)
        self.places: Array = places
        self.first_deadline = float(deadlines.min(initial=np.inf))

        codes, numbers = narrowed(rows["codes"].T.copy()), rows["numbers"].T.copy()
        lows = np.fmin.reduce(numbers, axis=1, initial=LARGEST).tolist()
        highs = np.fmax.reduce(numbers, axis=1, initial=-LARGEST).tolist()
        numbers[nulls := np.isnan(numbers)] = NULL
        integers: list[Array] = [*numbers.astype(np.int64)]
        columns = zip(integers, lows, highs, nulls.any(1).tolist(), strict=True)
        self.numbers = {
            alias: NumberColumn(values, (int(low), int(high)), has_nulls)
            for alias, (values, low, high, has_nulls) in zip(index.numbers, columns, strict=True)
        }
        self.codes = dict(zip(index.tags, codes, strict=True))
        self.nbytes: int = places.nbytes + codes.nbytes + numbers.nbytes
        self.nbytes += self.size * REMEMBERED_SEARCHES
        self.pages_asked_for_ids = 0  # See `BlockReader.ids`.


def narrowed(integers: Array) -> Array:
    return integers.astype(np.min_scalar_type(integers.max(initial=0)))


@dataclass(frozen=True)
class Block:
    """What has been read of a block. Each row has the values of one moment in all its columns."""

    keys: LedgerKeys
    number: int
    version: bytes | None  # None if the block changed while it was being read
    cells: Cells
    tags: Mapping[str, TagColumn] = field(default_factory=dict)  # by alias
    texts: Mapping[str, TextColumn] = field(default_factory=dict)

    @cached_property
    def aliases(self) -> frozenset[str]:
        return frozenset({*self.cells.numbers, *self.tags, *self.texts})

    @cached_property
    def nbytes(self) -> int:
        tags = sum(column.nbytes for column in self.tags.values())
        return self.cells.nbytes + tags + sum(column.nbytes for column in self.texts.values())

    def rows_at(self, addresses: Array) -> Array:
        """Those of some sorted addresses of rows that are in this block, as its rows."""
        first = self.keys.address(self.number * BLOCK_ROWS)
        start, end = addresses.searchsorted([first, first + BLOCK_ROWS])
        return self.cells.places.searchsorted((addresses[start:end] - first).astype(np.uint16))

    def addresses(self, rows: Array | slice) -> Array:
        first = self.keys.address(self.number * BLOCK_ROWS)
        return self.cells.places[rows].astype(np.int64) + first
