"""What the scripts that keep up the indexes are told of a partition's layout.

They could read it all from the stored layout, but parsing that would slow every write.
`lua/upkeep.lua` is the other side.
"""

from msgspec import to_builtins

from . import layout
from .keys import Partition
from .scripts import pack_series


def upkeep_arguments(
    partition: Partition,
    text: bytes,
    ttl: int = 0,
    sharded: bool = False,
    complete_too: bool = True,
) -> tuple[bytes, bytes]:
    """The first two arguments of `write.lua` and `reindex.lua`.

    `text` is the layout as it is stored, and `ttl` is RESULT_TTL in milliseconds, or 0.
    `sharded` is for a cluster, where a message is to stay within the shard of its record.
    """
    stored = layout.decode(text)
    indexes = [_encoded(x, partition) for x in stored.indexes if complete_too or not x.complete]
    journal = partition.index(stored.indexes[0].name) + b"journal" if stored.indexes else None
    channel = partition.changes if sharded else None
    return text, pack_series(
        ttl, channel, journal, str(layout.JOURNAL_LENGTH), pack_series(*stored.watched), indexes
    )


def _encoded(index: layout.AnyIndex, partition: Partition) -> object:
    stem = partition.index(index.name)
    if not isinstance(index, layout.Ledger):
        return {**to_builtins(index), "stem": stem}
    lists = (pack_series(*aliases) for aliases in (index.tags, index.numbers, index.texts))
    return pack_series(stem, index.date, index.sets, index.common, index.cells, *lists)
