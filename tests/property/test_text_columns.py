"""Searching a whole text column at once agrees with testing each entry."""

from hypothesis import example, given, settings
from hypothesis import strategies as st

from resultql.compiler import ir
from resultql.compiler.backends.columns.texts import Entries, matches
from resultql.compiler.semantics.scalars import meaning
from resultql.storage.ledger import MARK, PAGE_ROWS
from resultql.storage.record import to_bytes

COLUMN = ir.Column("text", ir.Type.TEXT)
texts = st.lists(st.sampled_from("aAsSſiIıéÉßẞᾳᾼ@`\0日\ud800"), max_size=4).map("".join)


def place(number):
    """Three rows to a page, with slots that look like the letters sought."""
    return number // 3 * PAGE_ROWS + b"As\0"[number % 3]


def entries(values):
    pages = [None] * 4
    for number, value in enumerate(values):
        page, slot = divmod(place(number), PAGE_ROWS)
        if value is not None:
            pages[page] = (pages[page] or b"") + MARK + bytes([slot]) + to_bytes(value)
    return Entries(pages)


def at_their_places(found, values):
    return [found[place(number)] for number in range(len(values))]


@settings(max_examples=3 * settings().max_examples)
@given(st.lists(st.none() | texts, max_size=12), texts)
@example(["ſıs", "é", "ᾳ"], "SIS")
@example(["aaa", "aa", "a", "aa"], "aa")
@example(["x a long sought text", "A LONG SOUGHT TEXT", "a long sought tex"], "a long sought text")
def test_every_test_of_a_column(values, pattern):
    for sought in (pattern, pattern[:1], *(x.swapcase()[:2] for x in values[:2] if x)):
        for how in ir.Pattern:
            for ignore_case in (False, True):
                test = ir.Match(how, COLUMN, ir.Literal(sought), ignore_case)
                for each in (test, ir.Not(test)):
                    expected = [meaning(each)({"text": value}) is True for value in values]
                    found = matches(each, entries(values), [*map(place, range(len(values)))], None)
                    assert at_their_places(found, values) == expected


@given(st.lists(st.lists(texts, max_size=3).map("".join), max_size=12))
def test_prefixes_never_contradict_the_order_of_their_texts(values):
    prefixes = at_their_places(entries(sorted(values)).prefixes(), values)
    assert prefixes == sorted(prefixes)
