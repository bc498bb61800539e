"""The types of values, and what a function is."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, auto
from typing import Any

from ..errors import IllTyped


class Type(Enum):
    NULL = auto()  # of a bare NULL, which fits anywhere
    BOOLEAN = auto()
    INTEGER = auto()
    DECIMAL = auto()
    REAL = auto()
    TEXT = auto()
    TIMESTAMP = auto()  # an instant: a datetime in UTC
    LOCAL = auto()  # a wall-clock reading: a naive datetime
    DATE = auto()
    TIME = auto()
    DURATION = auto()

    def __str__(self) -> str:
        return self.name.lower()


NUMBERS = (Type.INTEGER, Type.DECIMAL, Type.REAL)  # from narrowest to widest

_PYTHON_TYPES: dict[type, Type] = {
    type(None): Type.NULL,
    bool: Type.BOOLEAN,
    int: Type.INTEGER,
    Decimal: Type.DECIMAL,
    float: Type.REAL,
    str: Type.TEXT,
    datetime: Type.TIMESTAMP,
    date: Type.DATE,
    time: Type.TIME,
    timedelta: Type.DURATION,
}


def type_of(value: Any) -> Type:
    for kind in type(value).__mro__:
        if found := _PYTHON_TYPES.get(kind):
            return Type.LOCAL if found is Type.TIMESTAMP and value.tzinfo is None else found
    raise IllTyped(f"A query cannot hold a value of type {type(value).__name__}.")


def types_of(values: Collection[Any]) -> set[Type]:
    """One value speaks for its class, except that a datetime's type depends on its zone."""
    samples = dict(zip(map(type, values), values, strict=True)).values()
    dated = any(isinstance(sample, datetime) for sample in samples)
    return set(map(type_of, values if dated else samples))


def common_type(*types: Type) -> Type:
    """The type in which values of these types are compared or chosen between."""
    known = set(types) - {Type.NULL}
    if len(known) <= 1:
        return known.pop() if known else Type.NULL
    if known <= set(NUMBERS):
        return max(known, key=NUMBERS.index)
    raise IllTyped(f"Cannot mix {' and '.join(sorted(map(str, known)))}.")


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    returns: Callable[..., Type | None]  # from the arguments' types; None if they do not fit
    apply: Callable[..., Any]
    strict: bool = True  # a null argument makes the result null, and `apply` is not called
    volatile: bool = False  # the same arguments can give another result

    def __repr__(self) -> str:
        return self.name
