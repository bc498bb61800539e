"""A write to one record, as a value, and its spelling for `lua/write.lua`."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

from .errors import BadValue
from .record import encode, to_bytes
from .schema import Schema
from .scripts import Argument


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


class Guard(NamedTuple):
    """What must be true of the stored record for a write to happen."""

    test: bytes
    alias: str = ""
    operand: bytes = b""


ALWAYS = Guard(b"always")
IF_NEW = Guard(b"new")
IF_STORED = Guard(b"stored")


def if_version(version: str) -> Guard:
    return Guard(b"equal", "v", to_bytes(version))


def only_if(schema: Schema, field: str, value: str) -> Guard:
    return Guard(b"equal", schema.by_name[field].alias, to_bytes(value))


def unless(schema: Schema, field: str, *values: str) -> Guard:
    listed = b"".join(b"\xff%s\xff" % to_bytes(value) for value in values)  # no UTF-8 holds 255
    return Guard(b"none of", schema.by_name[field].alias, listed)


def if_new_without(key: bytes) -> Guard:
    """`IF_NEW`, and `key` must not exist either. It has to be in the record's slot."""
    return Guard(b"new", operand=key)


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

    def arguments(self, schema: Schema) -> list[Argument]:
        plain: list[Argument] = []
        computed: list[Argument] = []
        values, aliases, texts = self.values, schema.aliases, schema.texts
        for name, value in values.items():
            if type(value) is str and name in texts:  # most values, so kept short
                plain += aliases[name], value.encode("utf-8", "surrogatepass")
            elif value is None:
                if not schema.by_name[name].nullable:
                    raise BadValue(f"{name} cannot be null.")
                computed += b"null", aliases[name], b""
            elif type(value) is Now:
                computed += b"now", aliases[name], b"%d" % value
            elif type(value) is Earliest:
                computed += b"earliest", aliases[name], b"%d" % value
            elif type(value) is Rising:
                computed += b"rising", aliases[name], b"%d" % value
            elif type(value) is not IfAbsent:
                plain += aliases[name], encode(schema.by_name[name], value)
            elif type(value.value) is Now:
                computed += b"default now", aliases[name], b"%d" % value.value
            else:
                computed += b"default", aliases[name], encode(schema.by_name[name], value.value)
        for name, (source, derive) in schema.derivations:
            if source in values and name not in values:
                if values[source] and (derived := derive(values[source])) is not None:
                    plain += aliases[name], to_bytes(derived)
                else:
                    computed += b"null", aliases[name], b""
        lifetime = self.lifetime
        return [
            to_bytes(self.id),
            b"%d" % int.from_bytes(os.urandom(7)),
            *self.guard,
            lifetime.value if isinstance(lifetime, Lifetime) else b"%d" % milliseconds(lifetime),
            self.message,
            b"%d" % len(plain),
            *plain,
            *computed,
        ]


def milliseconds(seconds: float) -> int:
    return math.ceil(seconds * 1000)


class Outcome(Enum):
    REFUSED = 0  # by its guard
    UPDATED = 1
    CREATED = 2

    def __bool__(self) -> bool:
        return self is not Outcome.REFUSED
