"""The syntax tree: what was typed, without its spelling. It knows no field yet."""

from dataclasses import dataclass, field

from ..ir import Op
from .errors import SearchError


@dataclass(frozen=True)
class Located:
    place: tuple[int, int] = field(default=(0, 0), compare=False, repr=False, kw_only=True)

    def error(self, problem: str, fix: str) -> SearchError:
        return SearchError(problem, fix, *self.place)


@dataclass(frozen=True)
class Value(Located):
    pieces: tuple[str, ...]  # the text between its wildcards: `a*` is ("a", "")

    @property
    def text(self) -> str:
        """For a field that has no wildcards."""
        return "*".join(self.pieces)


ANYTHING = Value(("", ""))


@dataclass(frozen=True)
class Test(Located):
    """True if the field compares so with any of the values. Its place is that of the field."""

    field: str
    op: Op
    values: tuple[Value, ...]


@dataclass(frozen=True)
class Word:
    """Text to find in any of the searched fields."""

    text: str


@dataclass(frozen=True)
class Not:
    operand: Query


@dataclass(frozen=True)
class All:
    operands: tuple[Query, ...]


@dataclass(frozen=True)
class Either:
    operands: tuple[Query, ...]


type Query = Test | Word | Not | All | Either
