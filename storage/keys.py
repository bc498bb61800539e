"""Key names. All keys of a partition share a hash tag, and so a cluster slot.

resultql:{57}:task:layout          the format version and the list of indexes
resultql:{57}:task:r:<id>          a record
resultql:{57}:task:i:<index>:...   the keys of one index
resultql:{57}:task:receipt:<name>  the reply to a writer's last call, for a few minutes

A record's key is also the channel of its changes. On a cluster, the id of each record that changes
is published on `resultql:{57}:task:changes` too, as no pattern can match sharded channels.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import batched, count
from zlib import crc32

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from .config import MAX_PARTITIONS
from .record import to_bytes

STALE = -1  # a script's reply when the layout is missing or not what the caller took it for


class Partition:
    def __init__(self, prefix: str, table: str, number: int) -> None:
        self.number = number
        self.base = to_bytes(f"{prefix}:{{{hash_tag(number)}}}:{table}:")
        self.layout = self.base + b"layout"
        self.records = self.base + b"r:"
        self.changes = self.base + b"changes"
        self.indexes = self.base + b"i:"
        # Scripts declare these two keys. The second never exists, so Redis Cluster refuses a
        # script outright while the slot is moving, rather than half-way through it.
        self.script_keys = (self.layout, self.base)

    def index(self, name: str) -> bytes:
        return b"%s%s:" % (self.indexes, name.encode())


@cache
def hash_tag(partition: int) -> int:
    """A tag that puts the first n partitions evenly around the slots, whatever n is."""
    stripe = int(f"{partition:08b}"[::-1], 2)
    width = REDIS_CLUSTER_HASH_SLOTS // MAX_PARTITIONS
    return next(tag for tag in count() if key_slot(b"%d" % tag) // width == stripe)


def home_of[T](id: bytes, partitions: Sequence[T]) -> T:
    """The partition that holds the record of this id."""
    return partitions[crc32(id) % len(partitions)]


def by_partition(ids: Iterable[str], partitions: Sequence[Partition]) -> dict[Partition, list[str]]:
    if len(partitions) == 1:
        return {partitions[0]: list(ids)}
    homes: dict[Partition, list[str]] = {}
    for id in ids:
        homes.setdefault(home_of(to_bytes(id), partitions), []).append(id)
    return homes


def in_steps(
    ids: Iterable[str], partitions: Sequence[Partition], size: int
) -> list[tuple[Partition, Sequence[str]]]:
    """The ids in groups that one script call can deal with: few, and all of one partition."""
    homes = by_partition(ids, partitions)
    return [(home, some) for home, there in homes.items() for some in batched(there, size)]


def glob_escape(text: bytes) -> bytes:
    return re.sub(rb"[\\*?\[\]]", rb"\\\g<0>", text)
