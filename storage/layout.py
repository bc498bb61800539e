"""What a partition says about itself: its format version and the indexes that it keeps.

The write script reads the layout at every call, so a writer keeps up the indexes that the store
has, whatever its own settings say. Readers use only the indexes that are complete.
"""

from secrets import token_hex
from typing import Self

import msgspec

from .config import Config
from .errors import NewerFormat
from .schema import Role, Schema

FORMAT = 1


class Index(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind", tag=str.lower):
    """Each subclass has an entry of the same name in `lua/indexes.lua`."""

    name: str = msgspec.field(default_factory=lambda: token_hex(3))  # new at each rebuild
    complete: bool = False

    def watched(self) -> tuple[str, ...]:
        """The aliases of the fields that its upkeep needs."""
        raise NotImplementedError


class Ledger(Index, frozen=True, kw_only=True):
    """Columns in pages, a dictionary with counts for each tag, and optionally sorted sets."""

    tags: tuple[str, ...]
    numbers: tuple[str, ...]
    texts: tuple[str, ...]
    order: str | None  # what scores the sorted sets; None for no sets
    common: dict[str, str]  # the tag values that get no set
    cells: str  # one row of a page, for Lua's `struct`: slot, deadline, tag codes, numbers

    @classmethod
    def of(cls, schema: Schema, *, sets: bool, texts: bool) -> Self:
        tags, numbers = schema.having(Role.TAG), schema.having(Role.NUMBER)
        return cls(
            tags=tuple(field.alias for field in tags),
            numbers=tuple(field.alias for field in numbers),
            texts=tuple(field.alias for field in schema.having(Role.SEARCHED) if texts),
            order=schema.by_name[schema.order].alias if sets else None,
            common={field.alias: field.common for field in tags if field.common},
            cells="<Bd" + "I" * len(tags) + "d" * len(numbers),
        )

    def watched(self) -> tuple[str, ...]:
        return self.tags + self.numbers + self.texts


AnyIndex = Ledger


def wanted(config: Config, schema: Schema) -> tuple[AnyIndex, ...]:
    """New, empty indexes for the configured driver."""
    if config.driver == "indexed":
        return (Ledger.of(schema, sets=True, texts=True),)
    return ()


class Layout(msgspec.Struct, frozen=True):
    format: int
    partitions: int
    indexes: tuple[AnyIndex, ...]
    watched: tuple[str, ...]  # by any of the indexes

    @classmethod
    def of(cls, partitions: int, indexes: tuple[AnyIndex, ...]) -> Self:
        watched = dict.fromkeys(alias for index in indexes for alias in index.watched())
        return cls(FORMAT, partitions, indexes, tuple(watched))

    def encode(self) -> bytes:
        return msgspec.json.encode(self)


class _Versioned(msgspec.Struct):
    format: int


def decode(data: bytes) -> Layout:
    if (found := msgspec.json.decode(data, type=_Versioned).format) > FORMAT:
        raise NewerFormat(
            f"This store has format {found}, and this release of ResultQL reads up to format "
            f"{FORMAT}. Upgrade ResultQL."
        )
    return msgspec.json.decode(data, type=Layout)
