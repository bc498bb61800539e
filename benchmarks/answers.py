"""Comparing the answers of two subjects."""

from collections.abc import Iterator
from datetime import timedelta
from math import isclose
from typing import Any


def differences(one: Any, other: Any) -> Iterator[tuple[Any, Any]]:
    """The smallest parts in which two answers differ. A mean may be rounded either way."""
    match one, other:
        case dict(), dict():
            for key in one | other:
                yield from differences(one.get(key), other.get(key))
        case [*_], [*_] if len(one) == len(other):
            for pair in zip(one, other, strict=True):
                yield from differences(*pair)
        case timedelta(), timedelta() if abs(one - other) <= timedelta(microseconds=1):
            pass
        case float(), float() if isclose(one, other, rel_tol=1e-9, abs_tol=1e-9):
            pass
        case _ if one != other:
            yield one, other
