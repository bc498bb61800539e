"""A write to one record, as a value, and its encoding for `lua/changes.lua`."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

from .errors import BadValue
from .record import spell, swap_usual, to_bytes
from .schema import VERSION, Schema
from .scripts import pack_series


class Now(NamedTuple):
    """As a field's value: Redis's clock, less some microseconds."""

    ago: int = 0


class Earliest(NamedTuple):
    """As a field's value: `Now(ago)`, unless the field already holds an earlier time."""

    ago: int = 0


class IfAbsent(NamedTuple):
    """As a field's value: `value`, which may be `Now`, unless the field already has one."""

    value: Any


class Rising(NamedTuple):
    """As an integer field's value: `value`, but a greater one there refuses the write."""

    value: int


class Same(NamedTuple):
    """As a text field's value: `value`, but a different one there refuses the write."""

    value: str


class Guard(NamedTuple):
    """What must be true of the stored record for a write to happen."""

    test: bytes
    alias: str = ""
    operand: bytes | tuple[bytes, ...] = b""


ALWAYS = Guard(b"always")
IF_NEW = Guard(b"new", operand=())
IF_STORED = Guard(b"stored")


def if_version(version: str) -> Guard:
    return Guard(b"equal", "v", to_bytes(version))


def unless(schema: Schema, field: str, *values: str | None) -> Guard:
    """The field must hold none of the values. None stands for null, and for a missing record."""
    texts = (b"\xfe" if value is None else to_bytes(value) for value in values)
    listed = b"".join(b"\xff%s\xff" % text for text in texts)  # no UTF-8 holds either byte
    return Guard(b"none of", schema.by_name[field].alias, listed)


def if_new_without(*keys: bytes) -> Guard:
    """`IF_NEW`, and none of `keys` may exist either. They have to be in the record's slot."""
    return Guard(b"new", operand=keys)


class Lifetime(Enum):
    UNCHANGED = b"unchanged"
    FOREVER = b"forever"


@dataclass(slots=True)
class Change:
    """Sets the named fields and keeps the others. None makes a field null.

    A change that creates its record must give every field that cannot be null.
    """

    id: str
    values: Mapping[str, Any]
    guard: Guard = ALWAYS
    lifetime: float | Lifetime = Lifetime.UNCHANGED  # seconds from now; RESULT_TTL may cut it short
    message: bytes = b""  # published with the write, on a channel named as the record's key

    def packed(self, schema: Schema) -> bytes:
        """As one string of MessagePack, which both sides handle faster than fifty arguments."""
        given: dict[str, str | bool] = {}  # False for null
        defaults: dict[str, str] = {}
        rules: list[str | int] = []
        values, texts = self.values, schema.texts
        for name, value in values.items():
            if (kind := type(value)) is str and name in texts:  # most values, so kept short
                given[texts[name]] = value
                continue
            field = schema.by_name[name]
            if value is None:
                if not field.nullable:
                    raise BadValue(f"{name} cannot be null.")
                given[field.alias] = False
            elif kind in _RULES:
                rules += _RULES[kind], field.alias, value[0]
            elif kind is not IfAbsent:
                given[field.alias] = spell(field, value)
            elif type(value.value) is Now:
                rules += "default now", field.alias, value.value.ago
            else:
                defaults[field.alias] = spell(field, value.value)
        for name, (source, derive) in schema.derivations:
            if source in values and name not in values:
                given[texts[name]] = (values[source] and derive(values[source])) or False
        given[VERSION.alias] = str(int.from_bytes(os.urandom(7)))
        swap_usual(given, schema.usuals, self.id)
        if defaults:
            for alias, text in swap_usual(defaults, schema.usuals, self.id).items():
                rules += "default", alias, text
        lifetime = self.lifetime
        lasts = lifetime.value if isinstance(lifetime, Lifetime) else milliseconds(lifetime)
        return pack_series(self.id, given, rules, *self.guard, lasts, self.message)


_RULES = {Now: "now", Earliest: "earliest", Rising: "rising", Same: "same"}


def milliseconds(seconds: float) -> int:
    return math.ceil(seconds * 1000)


class Outcome(Enum):
    REFUSED = 0  # by its guard
    UPDATED = 1
    CREATED = 2

    def __bool__(self) -> bool:
        return self is not Outcome.REFUSED
