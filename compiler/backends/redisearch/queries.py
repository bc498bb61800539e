"""Conditions as FT.SEARCH queries, in dialect 2. The empty query stands for every row.

No text of the user's reaches a query: only tokens of letters and digits, and numbers.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

from resultql.storage.layout import Search
from resultql.storage.schema import Field, Schema
from resultql.storage.search import TOO_LONG, letter_token, tag_token

from ... import ir
from ...optimizer.predicates import (
    AllOf,
    AnyOf,
    Condition,
    Interval,
    Leaf,
    Needle,
    Test,
    Values,
    needle_of,
)
from ...semantics.text import letters_like

MAX_TRIGRAMS = 12  # of one term; any few of them give a superset
MAX_VALUES = 5000  # of one tag
MAX_NESTING = 16  # the server's parser overflows at about 50 brackets


def both(*queries: str) -> str:
    return " ".join(filter(None, queries))


def between(attribute: str, low: object, high: object) -> str:
    return f"@{attribute}:[{low} {high}]"


def number(field: Field) -> str:
    return f"num_{field.alias}"


def present(field: Field) -> str:
    return between(number(field), "-inf", "+inf")


def negate(query: str) -> str:
    """Also true of a row that lacks the field, as a condition's complement is."""
    return f"(-{query})"


def nesting(condition: Condition) -> int:
    if isinstance(condition, AllOf | AnyOf):
        return 1 + max(map(nesting, condition.parts), default=0)
    return 0


def term_of(leaf: Leaf, schema: Schema) -> tuple[Field, Needle] | None:
    """The text that a row's field must contain for the leaf to hold."""
    match leaf:
        case Test(expr) if needle := needle_of(expr):
            (column,) = expr.columns
            return schema.by_name[column.name], needle
    return None


@dataclass(frozen=True)
class Speller:
    schema: Schema
    index: Search

    def exactly(self, leaf: Leaf) -> str | None:
        match leaf:
            case Values(field, values, negated) if field.alias in self.index.tags:
                if 0 < len(values) <= MAX_VALUES:
                    query = _one_of(f"tag_{field.alias}", map(tag_token, values))
                    return negate(query) if negated else query
            case Interval(field, low, high) if field.alias in self.index.numbers:
                return between(number(field), low, high)
            case Test(ir.IsNull(ir.Column(name))):
                if (field := self.schema.by_name[name]).alias in self.index.numbers:
                    return negate(present(field))
        return None

    def by_trigrams(self, leaf: Leaf) -> str | None:
        """A superset: the rows that have some trigrams of the term, or too long a text for any."""
        if not (term := term_of(leaf, self.schema)):
            return None
        field, (_, text, ignore_case) = term
        if field.alias not in self.index.texts or len(text) < 3:
            return None
        attribute, last = f"tri_{field.alias}", len(text) - 3
        starts = sorted({last * step // (MAX_TRIGRAMS - 1) for step in range(MAX_TRIGRAMS)})
        trigrams = dict.fromkeys(_cases(text[at : at + 3], ignore_case) for at in starts)
        held = both(*(_one_of(attribute, tokens) for tokens in trigrams))
        return f"(({held}) | {_one_of(attribute, [TOO_LONG])})"

    def query(self, condition: Condition) -> str:
        """Of a condition whose leaves can all be spelt, and that some row could meet."""
        match condition:
            case AllOf(parts):
                return f"({both(*map(self.query, parts))})" if parts else ""
            case AnyOf(parts):
                return f"({' | '.join(map(self.query, parts))})"
        spelt = self.exactly(condition) or self.by_trigrams(condition)
        assert spelt
        return spelt


def _one_of(attribute: str, tokens: Iterable[str]) -> str:
    return f"@{attribute}:{{{'|'.join(sorted(tokens))}}}"


def _cases(trigram: str, ignore_case: bool) -> frozenset[str]:
    """The tokens that a stored text may have where it matches these three characters."""

    def spellings(letter: str) -> set[str]:
        return set(map(letter_token, letters_like(letter) if ignore_case else {letter}))

    return frozenset("t" + "".join(each) for each in product(*map(spellings, trigram)))
