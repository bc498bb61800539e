"""Reading, writing and removing the records of one table by id."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import compress

from . import layout
from .backfill import Backfill, first_layout, is_provisional
from .batches import bounded
from .changes import Change, Outcome, milliseconds
from .errors import NewerFormat, Refused
from .keys import STALE as STALE
from .keys import Partition, home_of, in_steps
from .layout import Layout
from .reader import Reader
from .receipts import Receipts
from .record import Projection, Row, from_micros, to_bytes
from .scanning import SCAN_STEP as SCAN_STEP
from .scanning import scan_steps
from .schema import GROUPS, VERSION, Field, Schema
from .scripts import Command, Script, command
from .server import Server
from .writers import Writer

REMOVE = Script("remove")

CLUSTER_PARTITIONS = 16
# The rows offered to one call of `remove.lua`, which may take fewer, and the calls in a round trip.
REMOVE_STEP, REMOVE_CALLS = 128, 16
PIPELINE, GET_MANY_ROWS = 500, 4000

# Marks a record that a program has inserted, as opposed to one that only Celery has written. It is
# read only by name, and no query sees it.
INSERTED = Field("_inserted", "in")

ANY_VERSION, NO_RECORD = "", "missing"
OUTCOMES = {outcome.value: outcome for outcome in Outcome}


class Table:
    def __init__(self, server: Server, schema: Schema) -> None:
        self.server, self.schema, self.config = server, schema, server.config
        self._record = replace(schema, internal=(*schema.internal, INSERTED))
        self._partitions: list[Partition] = []
        self._writers: list[Writer] = []  # for each partition
        self._projections: dict[tuple[str, ...] | None, Projection] = {}
        self._receipts = Receipts(server)
        self._backfill: Backfill | None = None  # while a layout is provisional
        self._ttl = milliseconds(self.config.result_ttl or 0)

    @property
    def partitions(self) -> list[Partition]:
        """As many as the store records, or for an empty store, as many as it would be given."""
        return self._partitions or self._look_up_partitions()

    def _look_up_partitions(self) -> list[Partition]:
        """The second partition is asked too, in case the first has lost its layout."""
        for number in (0, 1):
            if stored := self.layouts([self._partition(number)])[0]:
                if len(known := self._partitions) != stored.partitions:
                    known = self._partitions = [*map(self._partition, range(stored.partitions))]
                return known
        self.forget_partitions()
        count = self.config.partitions or (CLUSTER_PARTITIONS if self.server.clustered else 1)
        return [self._partition(n) for n in range(count)]

    def _outdated(self, partitions: Sequence[Partition]) -> bool:
        """After a miss: whether the store has been made anew, so that the id belongs elsewhere."""
        return bool(self._partitions) and len(self._look_up_partitions()) != len(partitions)

    def _partition(self, number: int) -> Partition:
        return Partition(self.config.key_prefix, self.schema.name, number)

    def forget_partitions(self) -> None:
        self._partitions = []

    def layouts(self, partitions: Sequence[Partition]) -> list[Layout | None]:
        return self._decoded(self._stored_layouts(partitions))

    def _stored_layouts(self, partitions: Sequence[Partition]) -> list[bytes]:
        return self.server.run([command("GET", each.layout) for each in partitions])

    def _decoded(self, texts: list[bytes]) -> list[Layout | None]:
        try:
            return [layout.decode(text) if text else None for text in texts]
        except NewerFormat:
            self.forget_partitions()  # so that reads by id look again, and are refused too
            raise

    def record_key(self, id: str) -> bytes:
        """Also the name of the channel on which changes to that record are published."""
        name = to_bytes(id)
        return home_of(name, self.partitions).records + name

    def projection(self, fields: tuple[str, ...] | None) -> Projection:
        """The version comes first: every record has one, so it tells whether there is a record."""
        if (known := self._projections.get(fields)) is None:
            names = self.schema.by_name if fields is None else fields
            stored = (self._record.by_name[name] for name in names if name != self.schema.key)
            known = Projection(self.schema.key, list(dict.fromkeys((VERSION, *stored))))
            self._projections[fields] = known
        return known

    def get(self, id: str, fields: tuple[str, ...] | None = None) -> Row | None:
        """The named fields, or all, with the key and `_version`. One `HMGET`."""
        projection, partitions, name = self.projection(fields), self.partitions, to_bytes(id)
        key = home_of(name, partitions).records + name
        (reply,) = self.server.run((Command(key, (b"HMGET", key, *projection.aliases)),))
        if reply[0] is not None:
            return projection.row(id, reply)
        return self.get(id, fields) if self._outdated(partitions) else None

    def deadline(self, id: str) -> datetime | None:
        """When the record will expire, or None for never. For one that has gone, it is now."""
        match self.server.call(command("PEXPIRETIME", self.record_key(id))):
            case -1:
                return None
            case -2:
                return self.now(id)
            case millis:
                return from_micros(millis * 1000)

    def now(self, id: str) -> datetime:
        """By the clock of the server that holds this record."""
        seconds, micros = self.server.call(Command(self.record_key(id), ("TIME",)))
        return from_micros(int(seconds) * 1_000_000 + int(micros))

    def get_many(self, ids: Sequence[str], fields: tuple[str, ...] | None = None) -> dict[str, Row]:
        """Those of the records that exist, by id. Use `read` where they may not fit in memory."""
        key = self.schema.key
        return {row[key]: row for row in self.read(ids, fields, first=GET_MANY_ROWS)}

    def read(
        self,
        ids: Iterable[str],
        fields: tuple[str, ...] | None = None,
        *,
        first: int | None = None,
        on_missing: Callable[[list[str]], object] = lambda ids: None,
    ) -> Iterator[Row]:
        """The rows of those ids that have a record, in the same order.

        Ids are taken and rows are read as they are needed, a few megabytes at a time. The next
        request is under way while the caller deals with the last. A caller that expects to stop
        early gives `first`, the size of the first request, and then nothing is read ahead.

        `on_missing` is given the ids that have no record, a batch at a time.
        """
        projection = self.projection(fields)
        for answer in Reader(self.server, lambda: self.partitions, projection).answers(ids, first):
            if answer.missing and self._outdated(answer.partitions):
                yield from self.read(answer.ids, fields, on_missing=on_missing)
                continue
            if answer.missing:
                on_missing(answer.missing)
            yield from answer.rows

    def write(self, change: Change) -> Outcome:
        """Like every write and removal, it takes effect once even if a reply is lost."""
        packed = change.packed(self._record)
        while (reply := self._receipts.run((self._writer(change.id).one(packed),))[0]) is None:
            self.create()
        self._advance_backfill(1)
        return OUTCOMES[reply[0]]

    def write_many(self, changes: Sequence[Change]) -> list[Outcome]:
        """Each change is atomic. A bad value stops all before any is sent.

        Those of one id keep their order, unless a fault makes Redis refuse only the earlier one.
        """
        packed = [change.packed(self._record) for change in changes]
        outcomes: dict[int, Outcome] = {}
        for pending in bounded(range(len(packed)), PIPELINE, lambda at: len(packed[at])):
            while pending:
                shares: dict[Writer, dict[int, bytes]] = {}
                for at in pending:
                    shares.setdefault(self._writer(changes[at].id), {})[at] = packed[at]
                calls = [call for writer, share in shares.items() for call in writer.many(share)]
                replies = self._receipts.run([call for _, call in calls])
                for (positions, _), reply in zip(calls, replies, strict=True):
                    if reply is not None:
                        outcomes.update(
                            zip(positions, map(OUTCOMES.__getitem__, reply), strict=True)
                        )
                if pending := [at for at in pending if at not in outcomes]:
                    self.create()
        self._advance_backfill(len(changes))
        return [outcomes[at] for at in range(len(packed))]

    def _advance_backfill(self, writes: int) -> None:
        """Each write takes one step, so the scan is over before there are many rows to enter."""
        if backfill := self._backfill:
            backfill.advance(writes)

    def finish_backfill(self) -> None:
        """Complete any provisional layout, for a query that would have to scan every key anyway."""
        Backfill(self.server, self.partitions).finish()

    def _writer(self, id: str) -> Writer:
        if not self._writers:
            self.create()
        return home_of(to_bytes(id), self._writers)

    def remove(self, ids: Iterable[str]) -> list[str]:
        """Remove records and their index entries. Returns the ids of those that existed."""
        return self.remove_versions(dict.fromkeys(ids, ANY_VERSION))

    def repair(self, ids: Iterable[str]) -> None:
        """Remove the index entries of those among `ids` whose record has vanished."""
        self.remove_versions(dict.fromkeys(ids, NO_RECORD))

    def remove_versions(self, versions: Mapping[str, str]) -> list[str]:
        """Remove each record only if it still has the given version."""
        partitions, removed = self.partitions, list[str]()
        pending = deque(in_steps(versions, partitions, REMOVE_STEP))
        while pending:
            steps = [pending.popleft() for _ in range(min(len(pending), REMOVE_CALLS))]
            calls = [
                REMOVE(home.script_keys, *(to_bytes(x) for id in some for x in (id, versions[id])))
                for home, some in steps
            ]
            for (home, some), flags in zip(steps, self._receipts.run(calls), strict=True):
                if flags is None:
                    self.layouts(partitions)  # raises if the format is a newer one
                    flags = b""
                removed += compress(some, flags)
                if rest := some[len(flags) :]:
                    pending.appendleft((home, rest))
        if len(removed) < len(versions) and self._outdated(partitions):
            removed += self.remove_versions(versions)
        return removed

    def scan(
        self, partition: Partition, prefix: bytes, glob: bytes = b"*", step: int = 0
    ) -> Iterator[list[bytes]]:
        """Batches of the key names that match, without `prefix`. A name may come again."""
        return filter(None, scan_steps(self.server, partition, prefix, glob, step or SCAN_STEP))

    def create(self) -> list[Partition]:
        """Give each partition a layout, unless it has one. The first sets the pattern."""
        while True:
            partitions = self._look_up_partitions()
            found = self._decoded(texts := self._stored_layouts(partitions))
            fresh = Layout.of(len(partitions), layout.wanted(self.config, self.schema))
            pattern = next(filter(None, found), fresh)
            if pattern.partitions != len(partitions):
                continue  # another process has just begun, with other settings
            if any(each and each.partitions != len(partitions) for each in found):
                raise Refused(
                    f"The keys under {self.config.key_prefix!r} are of two stores with different "
                    "numbers of partitions. Remove them, or choose another KEY_PREFIX."
                )
            if all(found):
                writer = partial(Writer, self._ttl, self.server.clustered)
                self._writers = list(map(writer, partitions, texts, strict=True))
                self._backfill = self._backfill_for(partitions, texts)
                return partitions
            if not any(found) and self.schema is not GROUPS:
                # Only a scan of every key shows that a table without a layout is empty. Groups may
                # come late or never, so they get theirs now, while there are few keys.
                Table(self.server, GROUPS).create()
            for partition, stored in zip(partitions, found, strict=True):
                if not stored and not self._begin(partition, pattern):
                    break

    def _backfill_for(self, partitions: list[Partition], layouts: list[bytes]) -> Backfill | None:
        """It sees to the groups first, which may have no writers of their own."""
        if not any(map(is_provisional, layouts)):
            return None
        groups = [] if self.schema is GROUPS else Table(self.server, GROUPS).partitions
        return Backfill(self.server, [*groups, *partitions])

    def _begin(self, partition: Partition, pattern: Layout) -> bool:
        """False if another process came first."""
        stored = first_layout(self.server, partition, pattern)
        return bool(self.server.call(command("SET", partition.layout, stored, "NX")))
