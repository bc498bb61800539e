"""Key names. All keys of a partition share a hash tag, and so a cluster slot.

resultql:{57}:task:layout          the format version and the list of indexes
resultql:{57}:task:r:<id>          a record
resultql:{57}:task:i:<index>:...   the keys of one index
"""

import re
from functools import cache
from itertools import count

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from .config import MAX_PARTITIONS
from .record import to_bytes


class Partition:
    def __init__(self, prefix: str, table: str, number: int) -> None:
        self.number = number
        self.base = to_bytes(f"{prefix}:{{{hash_tag(number)}}}:{table}:")
        self.layout = self.base + b"layout"
        self.records = self.base + b"r:"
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


def glob_escape(text: bytes) -> bytes:
    return re.sub(rb"[\\*?\[\]]", rb"\\\g<0>", text)
