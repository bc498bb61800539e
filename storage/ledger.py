"""The commands that read a ledger. `lua/pages.lua` and `lua/tags.lua` describe its keys."""

import struct
from collections.abc import Iterable, Sequence
from itertools import batched, chain, groupby
from typing import Any

from .errors import Stale
from .keys import Partition
from .layout import Index, Ledger
from .record import to_bytes, to_text
from .scripts import Command, Script, command
from .server import Pending
from .table import Table

WALK, COUNT, IDS = Script("walk"), Script("count"), Script("ids")
INTERSECT = Script("intersect")

PAGE_ROWS, BLOCK_PAGES = 128, 128
BLOCK_ROWS = BLOCK_PAGES * PAGE_ROWS
PARTITION_PLACES = 2**48  # A row's address is its partition's number times this, plus its place.
REMEMBERED_SEARCHES = 4  # A cached row has a byte for the verdict of each.
ID_PAGES = 32  # in one script call
MARK, NULL, TOO_LONG = b"\xff", b"\xfe", b"\xfd"
# Beside its fields, a batch of rows may have their addresses, and a mask of those to keep.
ADDRESS, KEEP = "address", "keep"

type Window = tuple[int, int]  # scores, both inclusive
type SetName = tuple[str, str] | None  # a tag's alias and value, or None for the set of all rows


class Located:
    """An index of any kind, in one partition."""

    def __init__(self, partition: Partition, index: Index) -> None:
        self.partition, self.name = partition, index.name
        self.stem = partition.index(index.name)


def read(table: Table, requests: Sequence[tuple[Located, Command]]) -> list[Any]:
    """Run commands on indexes, then check that those were not retired in the meantime."""
    return begin(table, requests)()


def begin(table: Table, requests: Sequence[tuple[Located, Command]]) -> Pending[list[Any]]:
    indexes = list(dict.fromkeys(index for index, _ in requests))
    checks = [command("GET", index.partition.layout) for index in indexes]
    pending = table.server.begin([*(each for _, each in requests), *checks])

    def finish() -> list[Any]:
        replies = pending()
        for index, layout in zip(indexes, replies[len(requests) :], strict=True):
            if b'"%s"' % index.name.encode() not in (layout or b""):
                raise Stale("An index was replaced while it was being read.")
        return replies[: len(requests)]

    return finish


def code_and_count(entry: bytes) -> tuple[int, int]:
    """What a tag's dictionary says of one value."""
    return divmod(int(entry), 10**9)


def dates_of(version: bytes) -> Window:
    """The bounds that a block's version puts on the dates of its rows."""
    low, high, _ = struct.unpack("<ddd", version)
    return int(low), int(high)


class LedgerKeys(Located):
    def __init__(self, partition: Partition, index: Ledger) -> None:
        super().__init__(partition, index)
        self.index = index

    def set_key(self, name: SetName) -> bytes:
        return self.stem + (to_bytes(f"s:{name[0]}:{name[1]}") if name else b"all")

    def walk(
        self,
        name: SetName,
        window: Window,
        descending: bool,
        skip: int,
        count: int,
        after: tuple[int, bytes] | tuple[()],
    ) -> Command:
        """The reply alternates ids and scores, and ascends whatever the direction."""
        keys = self.partition.script_keys
        return WALK(keys, self.set_key(name), *window, int(descending), skip, count, *after)

    def probe(self, name: SetName, ids: Iterable[bytes]) -> Command:
        return command("ZMSCORE", self.set_key(name), *ids)

    def intersect(self, names: Iterable[SetName], largest: int, most: int) -> Command:
        """Replies as a walk does, or None if all sets exceed `largest` or the answer `most`."""
        return INTERSECT(self.partition.script_keys, largest, most, *map(self.set_key, names))

    def count(self, ranges: Iterable[tuple[SetName, Window]]) -> Command:
        triples = (part for name, window in ranges for part in (self.set_key(name), *window))
        return COUNT(self.partition.script_keys, *triples)

    def block_versions(self) -> Command:
        return command("HGETALL", self.stem + b"blocks")

    def block_version(self, block: int) -> Command:
        return command("HGET", self.stem + b"blocks", block)

    def pages(self, numbers: Iterable[int], columns: Sequence[str] = ("",)) -> Command:
        """Each page's string of each text column. The empty alias stands for the cells."""
        stems = [self.stem + (b"x:%s:" % alias.encode() if alias else b"c:") for alias in columns]
        return command("MGET", *[b"%s%d" % (stem, number) for number in numbers for stem in stems])

    def appended(self) -> Command:
        """How many places have been given out."""
        return command("GET", self.stem + b"appended")

    def values(self, codes: Iterable[str]) -> Command:
        """The value that each code, written as `<alias>:<code>`, stands for."""
        return command("HMGET", self.stem + b"values", *codes)

    def address(self, place: int) -> int:
        return self.partition.number * PARTITION_PLACES + place

    def ids(self, slots: Iterable[tuple[int, bytes]]) -> Command:
        """The id, or None, for each of some pages' slots."""
        pairs = (part for pair in slots for part in pair)
        return IDS(self.partition.script_keys, self.stem, *pairs)


def ids_at(
    table: Table, ledgers: Sequence[LedgerKeys], addresses: Sequence[int]
) -> list[str | None]:
    """The id at each address, or None if that row has since been removed."""
    ordered, requests = sorted(addresses), []
    for partition, there in groupby(ordered, lambda address: address // PARTITION_PLACES):
        pages = groupby(there, lambda address: address % PARTITION_PLACES // PAGE_ROWS)
        slots = ((page, bytes(address % PAGE_ROWS for address in on)) for page, on in pages)
        keys = ledgers[partition]
        requests += [(keys, keys.ids(some)) for some in batched(slots, ID_PAGES)]
    replies = read(table, requests) if requests else []
    found = dict(zip(ordered, chain.from_iterable(replies), strict=True))
    return [None if (id := found[address]) is None else to_text(id) for address in addresses]
