"""Chosen rows of blocks, as batches for Arrow or as arrays of their own."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from . import arrow
from .arrow import Array, ArrowArray, Batches
from .blocks import Block, Dictionary
from .ledger import ADDRESS, KEEP
from .schema import Field, Role

BATCH_ROWS = 20_000  # Threads share a scan's work by batches.
DENSE = 0.4  # With more of a block's rows than this, copying them costs more than masking the rest.

EVERY_ROW = slice(None)

type Chosen = Sequence[tuple[Block, Array | slice]]  # some rows of each of some blocks
type Codes = Mapping[str | None, int]


class Piece(NamedTuple):
    """Some of a block's rows."""

    block: Block
    mask: Array | None  # None for all of them
    size: int

    def rows(self) -> Array:
        return np.arange(self.size) if self.mask is None else self.mask.nonzero()[0]

    def where(self, mask: Array) -> Piece:
        mask = mask if self.mask is None else mask & self.mask
        size = int(np.count_nonzero(mask))
        return Piece(self.block, None if size == len(mask) else mask, size)

    def without(self, rows: Array) -> tuple[Piece, Array]:
        """What is left, and those of the rows that it had."""
        mask = np.ones(self.size, bool) if self.mask is None else self.mask.copy()
        had = rows[mask[rows]]
        mask[had] = False
        return Piece(self.block, mask, self.size - len(had)), had


def addresses(chosen: Chosen) -> Array:
    return np.concatenate([block.addresses(rows) for block, rows in chosen])


def numbers(chosen: Chosen, alias: str) -> Array:
    return np.concatenate([block.cells.numbers[alias].values[rows] for block, rows in chosen])


def tags(chosen: Chosen, alias: str, table: Callable[[Dictionary], Array]) -> Array:
    """`table` tells what to give for each value of a dictionary."""
    columns = [(*block.tags[alias], rows) for block, rows in chosen]
    return np.concatenate([table(values).take(at[rows]) for at, values, rows in columns])


def to_arrow(
    pieces: Sequence[Piece],
    fields: Mapping[str, Field],
    codes: Mapping[str, Codes],
    addressed: bool,
) -> Batches:
    """With a column of each name in `fields`, perhaps ADDRESS, and KEEP if it needs a mask.

    Each tag is given by the `codes` of its alias.
    """
    groups = list(_grouped(pieces))
    masked = any(mask is not None for _, _, mask in groups)
    types = {name: _type(field, codes) for name, field in fields.items()}
    columns = [_column(field, codes) for field in fields.values()]
    if addressed:
        types[ADDRESS] = arrow.NUMBER
        columns.append(lambda chosen: arrow.plain(addresses(chosen)))
    batches = Batches(types | {KEEP: arrow.BYTE} if masked else types)
    for chosen, size, mask in groups:
        arrays = [column(chosen) for column in columns]
        if masked:
            arrays.append(arrow.plain((np.ones(size, bool) if mask is None else mask).view("u1")))
        batches.add(size, arrays)
    return batches


def _grouped(pieces: Sequence[Piece]) -> Iterator[tuple[Chosen, int, Array | None]]:
    """Each batch's rows, size and mask. A dense piece is a batch by itself."""
    chosen, size = [], 0
    for piece in pieces:
        if piece.size > DENSE * piece.block.cells.size:
            yield [(piece.block, EVERY_ROW)], piece.block.cells.size, piece.mask
            continue
        chosen.append((piece.block, piece.rows()))
        if (size := size + piece.size) > BATCH_ROWS:
            yield chosen, size, None
            chosen, size = [], 0
    if size:
        yield chosen, size, None


def _type(field: Field, codes: Mapping[str, Codes]) -> str:
    """DuckDB groups by a byte without hashing it. One more than any code must fit the byte too."""
    if field.role is Role.TAG:
        return arrow.BYTE if len(codes[field.alias]) < 255 else arrow.CODE
    return arrow.NUMBER if field.role is Role.NUMBER else arrow.TEXT


def _column(field: Field, codes: Mapping[str, Codes]) -> Callable[[Chosen], ArrowArray]:
    alias = field.alias

    @cache
    def recoding(dictionary: Dictionary) -> Array:
        return np.array([codes[alias][x] for x in dictionary.values], _type(field, codes))

    def column(chosen: Chosen) -> ArrowArray:
        if field.role is Role.TAG:
            return arrow.plain(tags(chosen, alias, recoding))
        first, rows = chosen[0]
        if field.role is Role.NUMBER:
            whole = first.cells.numbers[alias]
            return whole.array if rows is EVERY_ROW else arrow.numbers(numbers(chosen, alias))
        if rows is EVERY_ROW:
            return first.texts[alias].array
        views = [block.texts[alias].views.take(np.asarray(rows), axis=0) for block, rows in chosen]
        return arrow.joined_texts(views, [block.texts[alias].buffer for block, _ in chosen])

    return column
