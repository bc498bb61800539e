"""The fields that a query may name. The caller supplies them: the language has none of its own."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

from .. import ir
from . import typos
from .errors import SearchError, cite


class Reading(Enum):
    """How the values given for a field are understood."""

    EXACT = auto()  # the whole text, with `*` for any run of characters
    CASELESS = auto()  # the same, in any case
    SUBSTRING = auto()  # anywhere in the text, in any case
    MOMENT = auto()  # a date or a time
    AGE = auto()  # how long ago a timestamp was
    SPAN = auto()  # a length of time
    NUMBER = auto()


@dataclass(frozen=True)
class Term:
    expr: ir.Expr
    reading: Reading
    nullable: bool = True
    spellings: frozenset[str] = frozenset()  # CASELESS values that are only stored in upper case


@dataclass(frozen=True)
class Vocabulary:
    terms: Mapping[str, Term]  # by lower-case name
    searched: tuple[Term, ...]  # where a word without a field is looked for

    def recognises(self, name: str) -> bool:
        """Whether the name is a field, or was evidently meant to be one."""
        return name in self.terms or typos.intended(name, self.terms) is not None

    def unknown_field(self, name: str, place: tuple[int, int]) -> SearchError:
        similar = difflib.get_close_matches(name, self.terms, n=1)
        if meant := typos.intended(name, self.terms) or next(iter(similar), None):
            fix = f"Did you mean {meant!r}?"
        else:
            first_names = {term: each for each, term in reversed(list(self.terms.items()))}
            fix = f"The fields are {', '.join(sorted(first_names.values()))}."
        fix += " To search for it as text, put it in double quotes."
        return SearchError(f"{cite(name)} is not a field", fix, *place)
