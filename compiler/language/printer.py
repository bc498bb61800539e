"""From the syntax tree back to text, such that `parse(unparse(query)) == query`."""

import re

from ..ir import Op
from .syntax import All, Either, Not, Query, Test, Value, Word

_BARE = re.compile(r"(?!(?:or|and|not)\Z)[\w*][\w*.@/-]*", re.IGNORECASE)


def unparse(query: Query) -> str:
    match query:
        case Word(text):
            return _spell(Value(tuple(text.split("*"))))
        case Test(field, op, values):
            return field + (":" if op is Op.EQ else op.value) + ",".join(map(_spell, values))
        case Not(operand):
            return "-" + _operand(operand, All, Either)
        case All(operands):
            return " ".join(_operand(each, All, Either) for each in operands)
        case Either(operands):
            return " OR ".join(_operand(each, Either) for each in operands)


def _operand(query: Query, *enclosed: type) -> str:
    return f"({unparse(query)})" if isinstance(query, enclosed) else unparse(query)


def _spell(value: Value) -> str:
    text = "*".join(re.sub(r'["*\\]', r"\\\g<0>", piece) for piece in value.pieces)
    return text if _BARE.fullmatch(text) else f'"{text}"'
