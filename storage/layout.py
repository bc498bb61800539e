"""What a partition says about itself: its format version and the indexes that it keeps.

A write succeeds only with the script made for the stored layout, so it keeps up the indexes that
the store has, whatever the writer's settings say. Readers use only the indexes that are complete.
"""

from functools import lru_cache
from secrets import token_hex
from typing import ClassVar, Self

import msgspec

from .config import Config
from .errors import NewerFormat
from .schema import Role, Schema

FORMAT = 1
JOURNAL_LENGTH = 10_000  # A partition's journal has at least this many entries, and not many more.

# By table: how its markers' names start and which tags they spell, and which fields get trigrams.
MARKERS = {
    "task": ("celery-task-meta-", ("queue", "task_name")),
    "group": ("celery-taskset-meta-", ()),
}
TRIGRAMS = {
    "task": ("task_id", "task_name", "status", "task_args", "task_kwargs"),
    "group": ("group_id",),
}


class Index(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind", tag=str.lower):
    """Each subclass has a branch of the same name in `lua/index_updates.lua`."""

    in_records: ClassVar[bool] = False  # whether it keeps fields of its own in the records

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
    date: str  # what bounds the blocks and scores the sorted sets
    sets: bool
    common: dict[str, str]  # the tag values that get no set
    cells: str  # one row of a page, for Lua's `struct`: slot, deadline, tag codes, numbers

    @classmethod
    def of(cls, schema: Schema, *, sets: bool, texts: bool) -> Self:
        tags, numbers = schema.having(Role.TAG), schema.having(Role.NUMBER)
        return cls(
            tags=tuple(field.alias for field in tags),
            numbers=tuple(field.alias for field in numbers),
            texts=tuple(field.alias for field in schema.having(Role.SEARCHED) if texts),
            date=schema.by_name[schema.order].alias,
            sets=sets,
            common={field.alias: field.common for field in tags if field.common},
            cells="<Bd" + "I" * len(tags) + "d" * len(numbers),
        )

    def watched(self) -> tuple[str, ...]:
        return self.tags + self.numbers + self.texts


class Markers(Index, frozen=True, kw_only=True):
    """An empty key beside each record, named `<label><tags>-<date>-<id>`."""

    in_records = True

    label: str
    tags: tuple[str, ...]
    date: str

    @classmethod
    def of(cls, schema: Schema) -> Self:
        label, tags = MARKERS[schema.name]
        return cls(
            label=label, tags=_aliases(schema, tags), date=schema.by_name[schema.order].alias
        )

    def watched(self) -> tuple[str, ...]:
        return (*self.tags, self.date)


class Search(Index, frozen=True, kw_only=True):
    """Tokens in each record, and a RediSearch index over those and the record's numbers."""

    in_records = True

    tags: tuple[str, ...]
    numbers: tuple[str, ...]
    texts: tuple[str, ...]  # as trigrams
    longest: int  # the characters in a text beyond which it gets none

    @classmethod
    def of(cls, schema: Schema, config: Config) -> Self:
        return cls(
            tags=tuple(x.alias for x in schema.having(Role.KEY) + schema.having(Role.TAG)),
            numbers=tuple(field.alias for field in schema.having(Role.NUMBER)),
            texts=_aliases(schema, TRIGRAMS[schema.name] if config.search else ()),
            longest=config.search_max_text,
        )

    def watched(self) -> tuple[str, ...]:
        return tuple(alias for alias in self.tags + self.texts if alias != "id")


def _aliases(schema: Schema, names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(schema.by_name[name].alias for name in names)


type AnyIndex = Ledger | Markers | Search


def wanted(config: Config, schema: Schema) -> tuple[AnyIndex, ...]:
    """New, empty indexes for the configured driver and search."""
    indexes: list[AnyIndex] = []
    if config.driver in ("indexed", "redis_om"):
        whole = config.driver == "indexed"
        indexes.append(Ledger.of(schema, sets=whole, texts=whole))
    if config.driver == "keyed":
        indexes.append(Markers.of(schema))
    if config.driver == "redis_om" or config.search:
        indexes.append(Search.of(schema, config))
    return tuple(indexes)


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


@lru_cache(maxsize=64)
def decode(data: bytes) -> Layout:
    if (found := msgspec.json.decode(data, type=_Versioned).format) > FORMAT:
        raise NewerFormat(
            f"This store has format {found}, and this release of ResultQL reads up to format "
            f"{FORMAT}. Upgrade ResultQL."
        )
    return msgspec.json.decode(data, type=Layout)
