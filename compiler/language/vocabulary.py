"""The fields that a query may name. The caller supplies them: the language has none of its own."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

from .. import ir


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
