"""Reading, writing and removing the records of one table by id."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import TypeVar
from zlib import crc32

from msgspec.structs import replace

from . import layout
from .changes import Change, Outcome, milliseconds
from .errors import Stale
from .keys import Partition, glob_escape
from .layout import Layout
from .record import Projection, Row, to_bytes
from .schema import VERSION, Schema
from .scripts import Command, Script, command
from .server import Server

T = TypeVar("T")

WRITE, REMOVE, FETCH, SCAN = Script("write"), Script("remove"), Script("fetch"), Script("scan")

CLUSTER_PARTITIONS = 16
# Rows per script call, so that none holds Redis for long, and per round trip.
FETCH_STEP, REMOVE_STEP, SCAN_STEP = 250, 32, 1000
PIPELINE = 500

STALE = -1  # a script's reply when the layout is missing or not what the caller took it for
ANY_VERSION, NO_RECORD = "", "missing"


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    return iter(lambda: list(islice(iterator, size)), [])


class Table:
    def __init__(self, server: Server, schema: Schema) -> None:
        self.server, self.schema, self.config = server, schema, server.config
        self._partitions: list[Partition] = []
        self._projections: dict[tuple[str, ...] | None, Projection] = {}
        self._ttl = milliseconds(self.config.result_ttl or 0)

    @property
    def partitions(self) -> list[Partition]:
        """As many as the store records, or for an empty store, as many as it would be given."""
        if self._partitions:
            return self._partitions
        if stored := self.layouts([self._partition(0)])[0]:
            self._partitions = [self._partition(n) for n in range(stored.partitions)]
            return self._partitions
        count = self.config.partitions or (CLUSTER_PARTITIONS if self.server.clustered else 1)
        return [self._partition(n) for n in range(count)]

    def _partition(self, number: int) -> Partition:
        return Partition(self.config.key_prefix, self.schema.name, number)

    def forget_partitions(self) -> None:
        self._partitions = []

    def layouts(self, partitions: Sequence[Partition]) -> list[Layout | None]:
        stored = self.server.run([command("GET", each.layout) for each in partitions])
        return [data and layout.decode(data) for data in stored]

    def record_key(self, id: str) -> bytes:
        """Also the name of the channel on which changes to that record are published."""
        name = to_bytes(id)
        return _home(name, self.partitions).records + name

    def projection(self, fields: tuple[str, ...] | None) -> Projection:
        """The version comes first: every record has one, so it tells whether there is a record."""
        if (known := self._projections.get(fields)) is None:
            names = self.schema.by_name if fields is None else fields
            stored = (self.schema.by_name[name] for name in names if name != self.schema.key)
            known = Projection(self.schema.key, list(dict.fromkeys((VERSION, *stored))))
            self._projections[fields] = known
        return known

    def get(self, id: str, fields: tuple[str, ...] | None = None) -> Row | None:
        """The named fields, or all, with the key and `_version`. One `HMGET`."""
        projection = self.projection(fields)
        reply = self.server.call(command("HMGET", self.record_key(id), *projection.aliases))
        return None if reply[0] is None else projection.row(id, reply)

    def get_many(self, ids: Sequence[str], fields: tuple[str, ...] | None = None) -> dict[str, Row]:
        """Those of the records that exist, by id."""
        projection, rows = self.projection(fields), {}
        header = (len(projection.aliases), *projection.aliases)
        steps = self._steps(ids, FETCH_STEP)
        while steps:
            replies = self.server.run(
                [FETCH(home.script_keys, *header, *map(to_bytes, some)) for home, some in steps]
            )
            unfinished = []
            for (home, some), records in zip(steps, replies, strict=True):
                for id, record in zip(some, records, strict=False):
                    if record:
                        rows[id] = projection.row(id, record)
                if len(records) < len(some):  # the step reached its limit in bytes
                    unfinished.append((home, some[len(records) :]))
            steps = unfinished
        return rows

    def write(self, change: Change) -> Outcome:
        return self.write_many((change,))[0]

    def write_many(self, changes: Sequence[Change]) -> list[Outcome]:
        """One atomic script call for each change. A bad value stops all before any is sent."""
        spelt = [change.arguments(self.schema) for change in changes]
        replies = [STALE] * len(spelt)
        for start in range(0, len(spelt), PIPELINE):
            pending: Sequence[int] = range(start, min(start + PIPELINE, len(spelt)))
            while pending:
                partitions = self._partitions or self.create()
                header = (len(partitions), self._ttl)
                calls = [
                    WRITE(_home(spelt[at][0], partitions).script_keys, *header, *spelt[at])
                    for at in pending
                ]
                for at, reply in zip(pending, self.server.run(calls), strict=True):
                    replies[at] = reply
                if pending := [at for at in pending if replies[at] == STALE]:
                    self.create()
        return [Outcome(reply) for reply in replies]

    def remove(self, ids: Iterable[str]) -> list[str]:
        """Remove records and their index entries. Returns the ids of those that existed."""
        return self.remove_versions(dict.fromkeys(ids, ANY_VERSION))

    def repair(self, ids: Iterable[str]) -> None:
        """Remove the index entries of those among `ids` whose record has vanished."""
        self.remove_versions(dict.fromkeys(ids, NO_RECORD))

    def remove_versions(self, versions: Mapping[str, str]) -> list[str]:
        """Remove each record only if it still has the given version."""
        removed = []
        for steps in batched(self._steps(versions, REMOVE_STEP), PIPELINE // REMOVE_STEP):
            calls = [
                REMOVE(home.script_keys, *(to_bytes(x) for id in some for x in (id, versions[id])))
                for home, some in steps
            ]
            for (_, some), flags in zip(steps, self.server.run(calls), strict=True):
                if flags == STALE:
                    self.layouts(self.partitions)  # raises, as the format is a newer one
                removed += [id for id, flag in zip(some, flags, strict=True) if flag]
        return removed

    def _steps(self, ids: Iterable[str], size: int) -> list[tuple[Partition, list[str]]]:
        partitions = self.partitions
        if len(partitions) == 1:
            return [(partitions[0], some) for some in batched(ids, size)]
        homes: dict[Partition, list[str]] = {}
        for id in ids:
            homes.setdefault(_home(to_bytes(id), partitions), []).append(id)
        return [(home, some) for home, there in homes.items() for some in batched(there, size)]

    def scan(
        self, partition: Partition, prefix: bytes, glob: bytes = b"*"
    ) -> Iterator[list[bytes]]:
        """Batches of the key names that match, without `prefix`. A name may come twice."""
        pattern, cursor, faults = glob_escape(prefix) + glob, None, 0
        while cursor != b"0":
            step: Command = SCAN(partition.script_keys, cursor or 0, pattern, SCAN_STEP)
            resumed, (cursor, keys) = cursor, self.server.call(step)
            if resumed and faults != self.server.faults:
                raise Stale("Redis restarted or moved its keys during a scan.")
            faults = self.server.faults
            if keys:
                yield [key[len(prefix) :] for key in keys]

    def create(self) -> list[Partition]:
        """Give each partition a layout, unless it has one. The first sets the pattern."""
        self.forget_partitions()
        partitions = self.partitions
        pattern = Layout.of(len(partitions), layout.wanted(self.config, self.schema))
        for partition, stored in zip(partitions, self.layouts(partitions), strict=True):
            if stored is None:
                # Records without a layout have lost it, and are in none of the new indexes.
                empty = not any(self.scan(partition, partition.records))
                indexes = tuple(replace(index, complete=empty) for index in pattern.indexes)
                stored = replace(pattern, indexes=indexes)
                if not self.server.call(command("SET", partition.layout, stored.encode(), "NX")):
                    return self.create()  # another process is at it too
            if partition.number == 0:
                pattern = stored
        self._partitions = partitions
        return partitions


def _home(id: object, partitions: Sequence[Partition]) -> Partition:
    assert isinstance(id, bytes)
    return partitions[crc32(id) % len(partitions)]
