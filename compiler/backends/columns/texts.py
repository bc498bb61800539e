"""Testing a block's text column, which is one string of entries, without splitting it."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from resultql.storage.ledger import END, NULL, TOO_LONG
from resultql.storage.record import to_bytes, to_text

from ... import ir
from ...ir import Op, Pattern
from ...scalars import meaning
from ...text import upper
from .blocks import Array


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


def matches(test: ir.Expr, column: bytes, size: int, whole: Callable[[Array], list[bool]]) -> Array:
    """For which entries the test is true. `whole` tests the rows whose text the column omits."""
    if needle := needle_of(test):
        found = _find(needle, column, size)
        if isinstance(test, ir.Not):
            found = ~(found | _holding(NULL, column, size))
    else:
        evaluate, (field,) = meaning(test), test.columns
        entries = column.split(END)[:-1]
        verdicts = {
            entry: entry != TOO_LONG
            and bool(evaluate({field.name: None if entry == NULL else to_text(entry)}))
            for entry in set(entries)
        }
        found = np.fromiter(map(verdicts.__getitem__, entries), bool, size)
    if TOO_LONG in column:
        omitted = np.flatnonzero(_holding(TOO_LONG, column, size))
        found[omitted] = whole(omitted)
    return found


def _find(needle: Needle, column: bytes, size: int) -> Array:
    text = upper(needle.text) if needle.ignore_case else needle.text
    if needle.ignore_case:
        column = _fold(column, text)
    sought = to_bytes(text)
    if needle.how is Pattern.CONTAINS:
        return _holding(sought, column, size)
    if needle.how is Pattern.ENDS:
        return _holding(sought + END, column, size)
    found = _holding(END + sought, END + column, size + 1)[:-1]  # counted to the entry before
    if needle.how is Pattern.EQUALS and found.any():
        found &= np.diff(_ends(column), prepend=-1) == len(sought) + 1
    return found


def _holding(sought: bytes, column: bytes, size: int) -> Array:
    """The entries in which an occurrence starts."""
    found = np.zeros(size, bool)
    if gaps := column.split(sought)[:-1]:
        starts = np.cumsum(np.fromiter(map(len, gaps), np.int64) + len(sought)) - len(sought)
        found[np.searchsorted(_ends(column), starts)] = True
    return found


def _ends(column: bytes) -> Array:
    return np.flatnonzero(np.frombuffer(column, np.uint8) == END[0])


def _fold(column: bytes, sought: str) -> bytes:
    """The column in upper case, as far as the letters of `sought` go."""
    if any("A" <= letter <= "Z" for letter in sought):
        column = column.upper()
    for letter in set(sought):
        for variant in _other_cases().get(letter, ()):
            if variant[:1] in column:
                column = column.replace(variant, to_bytes(letter))
    return column


@cache
def _other_cases() -> dict[str, list[bytes]]:
    """For each upper-case letter, those beyond ASCII that fold to it."""
    variants: dict[str, list[bytes]] = {}
    for letter in filter(lambda x: x.upper() != x, map(chr, range(0x80, 0x20000))):
        if upper(letter) != letter:
            variants.setdefault(upper(letter), []).append(to_bytes(letter))
    return variants


def prefixes(column: bytes) -> Array:
    """Numbers in the order of the entries' first seven bytes."""
    ends = _ends(column)
    starts = np.concatenate(([0], ends + 1))[:-1]
    padded = np.frombuffer(column + bytes(7), np.uint8)
    numbers = np.zeros(len(ends), np.int64)
    for offset in range(7):
        numbers = numbers << 8 | np.where(starts + offset < ends, padded[starts + offset], 0)
    return numbers
