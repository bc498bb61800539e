"""Testing a block's text column, which is one string of entries, without splitting it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from resultql.storage.ledger import END, NULL, TOO_LONG
from resultql.storage.record import to_bytes, to_text

from ... import ir
from ...ir import Op, Pattern
from ...scalars import meaning
from ...text import other_cases, upper
from .blocks import Array

_SAME = np.arange(256, dtype=np.uint8)
_ASCII_UPPER = np.frombuffer(bytes(range(256)).upper(), np.uint8)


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
    """A text column: entries that each end with the byte END."""

    def __init__(self, column: bytes) -> None:
        self.column, self.bytes = column, np.frombuffer(column, np.uint8)
        self.ends = np.flatnonzero(self.bytes == END[0])

    @property
    def starts(self) -> Array:
        return np.concatenate(([0], self.ends + 1))[:-1]

    def marked(self, mark: bytes) -> Array:
        """Which entries are NULL, or TOO_LONG."""
        found: Array = self.bytes[self.starts] == mark[0]
        return found

    def find(self, needle: Needle) -> Array:
        text = upper(needle.text) if needle.ignore_case else needle.text
        entries = self._folded_beyond_ascii(text) if needle.ignore_case else self
        data, starts, ends, sought = entries.bytes, entries.starts, entries.ends, to_bytes(text)
        spare = ends - starts - len(sought)
        if needle.how is Pattern.CONTAINS:
            places = _likely_places(data, sought)
        elif needle.how is Pattern.EQUALS:
            places = starts[spare == 0]
        else:
            places = (starts if needle.how is Pattern.STARTS else starts + spare)[spare >= 0]
        fold = _ASCII_UPPER if needle.ignore_case else _SAME
        for offset, byte in enumerate(sought):
            if not len(places := places[fold[data[places + offset]] == byte]):
                break
        found = np.zeros(len(ends), bool)
        found[ends.searchsorted(places)] = True
        return found

    def _folded_beyond_ascii(self, sought: str) -> "Entries":
        """With each letter outside ASCII that folds to one in `sought` replaced by that."""
        column = self.column
        for letter in set(sought):
            for variant in other_cases().get(letter, ()):
                if variant[:1] in column:
                    column = column.replace(variant, to_bytes(letter))
        return self if column is self.column else Entries(column)

    def prefixes(self) -> Array:
        """Numbers in the order of the entries' first seven bytes."""
        starts, padded = self.starts, np.frombuffer(self.column + bytes(7), np.uint8)
        numbers = np.zeros(len(starts), np.int64)
        for at in (starts + offset for offset in range(7)):
            numbers = numbers << 8 | np.where(at < self.ends, padded[at], 0)
        return numbers


def matches(test: ir.Expr, entries: Entries, in_records: Callable[[Array], list[bool]]) -> Array:
    """For which entries the test is true. `in_records` tests those that are too long to be here."""
    if needle := needle_of(test):
        found = entries.find(needle)
        if isinstance(test, ir.Not):
            found = ~(found | entries.marked(NULL))
    else:
        evaluate, (field,) = meaning(test), test.columns
        texts = entries.column.split(END)[:-1]
        verdicts = {
            text: bool(evaluate({field.name: None if text == NULL else to_text(text)}))
            for text in set(texts) - {TOO_LONG}
        }
        found = np.fromiter((verdicts.get(text, False) for text in texts), bool, len(texts))
    if len(omitted := np.flatnonzero(entries.marked(TOO_LONG))):
        found[omitted] = in_records(omitted)
    return found


def _likely_places(data: Array, sought: bytes) -> Array:
    """Where the first, middle and last bytes fit, ignoring the bit that makes a letter small."""
    blurred, count = data | 0x20, max(len(data) - len(sought) + 1, 0)
    likely = np.ones(count, bool)
    for offset in {0, len(sought) // 2, len(sought) - 1}:
        likely &= blurred[offset : offset + count] == sought[offset] | 0x20
    return np.flatnonzero(likely)
