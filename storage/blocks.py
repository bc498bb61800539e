"""A block of a ledger's pages, decoded into Arrow arrays. `lua/pages.lua` describes the pages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import nanoarrow as na
import numpy as np
from numpy.typing import NDArray

from .layout import Ledger
from .ledger import BLOCK_PAGES, BLOCK_ROWS, MARK, PAGE_ROWS, TOO_LONG, LedgerKeys, Window

type Array = NDArray[Any]
type ArrowArray = Any
type Pages = Sequence[bytes]

INT64, TEXT = na.c_schema(na.int64()), na.c_schema(na.string_view())
_SCHEMAS = {np.dtype(x): na.c_schema(getattr(na, x)()) for x in ("uint8", "int32", "int64")}

INLINE = 12  # Arrow keeps a text of up to this many bytes inside its view.
_LOW_BYTES = np.array([2 ** (8 * count) - 1 for count in range(9)], np.uint64)


def to_arrow(values: Array) -> ArrowArray:
    """Integers without nulls, in the same memory."""
    return _arrow(_SCHEMAS[values.dtype], len(values), None, values)


def record_batch(schema: Any, size: int, columns: Sequence[ArrowArray]) -> ArrowArray:
    return na.c_array_from_buffers(schema, size, [None], children=columns, validation_level="none")


def _arrow(schema: Any, size: int, present: Array | None, *buffers: Any) -> ArrowArray:
    bitmap = None if present is None else np.packbits(present, bitorder="little")
    return na.c_array_from_buffers(schema, size, [bitmap, *buffers], validation_level="none")


class NumberColumn(NamedTuple):
    """Integers, or dates in microseconds."""

    array: ArrowArray
    bounds: Window  # which are inverted if every value is null

    @classmethod
    def of(cls, cells: Array) -> Self:
        cells = cells.copy()  # A contiguous array is several times quicker to work on.
        present = cells == cells  # Null is stored as NaN.
        numbers = np.where(present, cells, 0).astype(np.int64)
        known = numbers[present]
        bounds = (int(known.min()), int(known.max())) if len(known) else (1, 0)
        return cls(_arrow(INT64, len(numbers), present, numbers), bounds)


class TagColumn(NamedTuple):
    """Each row's position in `values`, which are those that occur in the block."""

    positions: Array
    values: list[str | None]
    nbytes: int


class TextColumn(NamedTuple):
    """Views into the pages' own bytes, so no text is copied or split."""

    array: ArrowArray
    # The rows whose text is only in their record: it is too long for a page, or it holds a lone
    # surrogate, which Arrow cannot. They are null in the array.
    omitted: Array
    nbytes: int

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
        lengths = np.append(lengths, 0)[entries] * present
        views = _views(buffer, np.append(starts, 0)[entries], lengths)
        array = _arrow(TEXT, len(places), present, views, buffer, np.array([len(buffer)]))
        return cls(array, np.flatnonzero(unfit[entries]), len(buffer) + views.nbytes)


def _unfit_bytes(buffer: bytes, data: Array) -> Array:
    """The offsets of the bytes that stand for a long text or that begin a surrogate."""
    if TOO_LONG not in buffer and b"\xed" not in buffer:
        return np.empty(0, np.intp)
    surrogates = (data[:-1] == 0xED) & (data[1:] >= 0xA0)
    return np.flatnonzero(surrogates | (data[:-1] == TOO_LONG[0]))


def _views(buffer: bytes, starts: Array, lengths: Array) -> Array:
    """Each view is a length, the first four bytes, and then eight more or else an offset."""
    words = np.ndarray(len(buffer) - 7, "<u8", buffer, strides=1)
    head = words[starts] & _LOW_BYTES[np.minimum(lengths, 4)]
    tail = words[starts + 4] & _LOW_BYTES[np.clip(lengths - 4, 0, 8)]
    views = np.empty(2 * len(starts), np.uint64)
    views[::2] = lengths.astype(np.uint64) | head << 32
    views[1::2] = np.where(lengths <= INLINE, tail, starts.astype(np.uint64) << 32)
    return views


def _first_places(rows_by_page: Sequence[int] | Array) -> Array:
    """For each row, the place in the block at which its page begins."""
    return np.repeat(np.arange(BLOCK_PAGES) * PAGE_ROWS, rows_by_page)


class Cells:
    """The fixed-width part of a block's rows."""

    def __init__(self, index: Ledger, pages: Pages, first_address: int) -> None:
        tags, numbers = ((x, "<u4") for x in index.tags), ((x, "<f8") for x in index.numbers)
        row = np.dtype([("<slot>", "u1"), ("<deadline>", "<f8"), *tags, *numbers])
        rows = np.frombuffer(b"".join(pages), row)
        places = _first_places([len(page) // row.itemsize for page in pages]) + rows["<slot>"]
        self.size, self.addresses = len(rows), places + first_address
        self.address_array = to_arrow(self.addresses)
        self.deadlines = rows["<deadline>"].copy()
        self.first_deadline = float(self.deadlines.min(initial=np.inf))
        self.numbers = {alias: NumberColumn.of(rows[alias]) for alias in index.numbers}
        self.codes = {alias: narrowed(rows[alias].copy()) for alias in index.tags}
        self.nbytes = self.size * 8 * (2 + len(self.numbers))
        self.nbytes += sum(codes.nbytes for codes in self.codes.values())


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

    @property
    def nbytes(self) -> int:
        tags = sum(column.nbytes for column in self.tags.values())
        return self.cells.nbytes + tags + sum(column.nbytes for column in self.texts.values())
