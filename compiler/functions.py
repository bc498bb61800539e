"""Scalar functions: each is a rule for its type and a plain Python meaning."""

import operator

from .types import Function, Type


def _difference(left: Type, right: Type) -> Type | None:
    return Type.DURATION if left is right is Type.TIMESTAMP else None


SUBTRACT = Function("-", _difference, operator.sub)
