"""Testing a block's text column, which is one string of entries, without splitting it."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from resultql.storage.ledger import MARK, PAGE_ROWS, TOO_LONG
from resultql.storage.record import to_bytes, to_text

from ... import ir
from ...ir import Op, Pattern
from ...semantics.scalars import meaning
from ...semantics.text import other_cases, upper
from .blocks import BLOCK_ROWS, Array

WORD = 8  # bytes compared at once


class Needle(NamedTuple):
    how: Pattern
    text: str
    ignore_case: bool


def needle_of(test: ir.Expr) -> Needle | None:
    """The literal text that a test, or its negation, looks for."""
    match test:
        case ir.Not(inner):
            return needle_of(inner)
        case ir.Match(how, ir.Column(), ir.Literal(text), fold) if (
            text and how is not Pattern.REGEX
        ):
            return Needle(how, text, fold)
        case ir.Compare(Op.EQ, ir.Column(), ir.Literal(text)) if text:
            return Needle(Pattern.EQUALS, text, False)
    return None


class Entries:
    """A block's pages of one text column. An entry is MARK, a slot and a text. Null has none."""

    def __init__(self, pages: Sequence[bytes | None]) -> None:
        self.pages = [page or b"" for page in pages]
        self.column = b"".join([*self.pages, MARK * WORD])
        self.bytes = np.frombuffer(self.column, np.uint8)
        self.words = np.ndarray(len(self.column) - WORD + 1, ">u8", self.column, strides=1)

    @cached_property
    def marks(self) -> Array:
        """Where each entry starts."""
        return np.flatnonzero(self.bytes[:-WORD] == MARK[0])

    def places(self, marks: Array) -> Array:
        """In the block, of the entries that start there."""
        ends = np.cumsum([*map(len, self.pages)])
        sizes = np.diff(marks.searchsorted(ends), prepend=0)
        places: Array = np.repeat(np.arange(len(ends)) * PAGE_ROWS, sizes) + self.bytes[marks + 1]
        return places

    def too_long(self) -> Array:
        """The places of the entries whose text is only in their record."""
        return self.places(np.flatnonzero(self.bytes == TOO_LONG[0]) - 2)

    def texts(self) -> list[bytes]:
        return [entry[1:] for entry in self.column.split(MARK)[1:-WORD]]

    def find(self, needle: Needle) -> Array:
        """The places of the entries that match."""
        text = upper(needle.text) if needle.ignore_case else needle.text
        entries = self._folded_beyond_ascii(text) if needle.ignore_case else self
        data, sought = entries.bytes, to_bytes(text)
        at = entries._occurrences(sought, needle.ignore_case)
        if needle.how in (Pattern.ENDS, Pattern.EQUALS):
            at = at[data[at + len(sought)] == MARK[0]]
        if needle.how in (Pattern.STARTS, Pattern.EQUALS):
            at = at[data[at - 2] == MARK[0]]
        at = at[data[at - 1] != MARK[0]]  # not at a slot that looks like a letter
        if not len(at):
            return np.empty(0, np.intp)
        if needle.how in (Pattern.STARTS, Pattern.EQUALS):
            return entries.places(at - 2)
        return entries.places(entries.marks[entries.marks.searchsorted(at) - 1])

    def _occurrences(self, sought: bytes, ignore_case: bool) -> Array:
        at = _likely_starts(self.bytes, sought)
        # A capital in ASCII differs from its small letter in one bit, which is then left out.
        ignored = bytes(0x20 * (ignore_case and 65 <= byte <= 90) for byte in sought)
        for offset in range(0, len(sought), WORD):
            if len(at):
                mask = _word(ignored[offset:].ljust(WORD, b"\xff"))
                at = at[self.words[at + offset] | mask == _word(sought[offset:]) | mask]
        return at

    def _folded_beyond_ascii(self, sought: str) -> Entries:
        """With each letter outside ASCII that folds to one in `sought` replaced by that."""
        pages = self.pages
        for letter in set(sought):
            for variant in other_cases().get(letter, ()):
                if variant[:1] in self.column:
                    pages = [page.replace(variant, to_bytes(letter)) for page in pages]
        return self if pages is self.pages else Entries(pages)

    def prefixes(self) -> Array:
        """By place, numbers in the order of the entries' first seven bytes."""
        lengths = np.diff(self.marks, append=len(self.column) - WORD) - 2
        beyond = 8 * (WORD - np.minimum(lengths, 7)).astype(np.uint64)
        numbers = np.zeros(BLOCK_ROWS, np.int64)
        numbers[self.places(self.marks)] = self.words[self.marks + 2] >> beyond << beyond >> 8
        return numbers


def matches(
    test: ir.Expr, entries: Entries, rows: Array, in_records: Callable[[Array], list[bool]]
) -> Array:
    """By place, whether the test is true. `in_records` tests places whose text is not here.

    `rows` are the places that matter. The entries were read later, so they may have others too.
    """
    found = np.zeros(BLOCK_ROWS, bool)
    if not (needle := needle_of(test)):
        evaluate, (field,) = meaning(test), test.columns
        texts, places = entries.texts(), entries.places(entries.marks)
        found[places] = True
        found[:] = not found[rows].all() and bool(evaluate({field.name: None}))
        verdicts = {x: bool(evaluate({field.name: to_text(x)})) for x in set(texts) - {TOO_LONG}}
        found[places] = [verdicts.get(text, False) for text in texts]
    elif isinstance(test, ir.Not):
        found[entries.places(entries.marks)] = True
        found[entries.find(needle)] = False
    else:
        found[entries.find(needle)] = True
    if TOO_LONG in entries.column:
        omitted = entries.too_long()
        found[omitted] = in_records(omitted)
    return found


def _word(data: bytes) -> np.uint64:
    return np.uint64(int.from_bytes(data[:WORD].ljust(WORD, b"\0")))


def _likely_starts(data: Array, sought: bytes) -> Array:
    """Where the first, middle and last bytes fit, ignoring the bit that makes a letter small."""
    blurred, count = data | 0x20, max(len(data) - WORD - len(sought) + 1, 0)
    first, *others = {0, len(sought) // 2, len(sought) - 1}
    likely = blurred[first : first + count] == sought[first] | 0x20
    for offset in others:
        likely &= blurred[offset : offset + count] == sought[offset] | 0x20
    return np.flatnonzero(likely)
