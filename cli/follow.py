"""Following results as they change.

The Celery backend publishes each state on a channel named as the record's key, and on a cluster
its id on a channel of the partition. A message is taken only as a hint: the record is read again,
and shown if it matches and its version is new.

Pub/sub forgets what is sent while nobody listens, so after a break a query fetches what changed
meanwhile.
"""

import re
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import batched, chain

from redis.exceptions import ResponseError

from resultql.compiler import ir
from resultql.compiler.semantics import evaluator
from resultql.compiler.semantics.scalars import meaning
from resultql.storage.batches import bounded, text_size
from resultql.storage.errors import Refused, Stale, Unavailable
from resultql.storage.keys import Partition, glob_escape
from resultql.storage.record import Row, from_micros, to_text
from resultql.storage.schema import VERSION
from resultql.storage.scripts import Command
from resultql.storage.server import BROKEN, ELSEWHERE
from resultql.storage.subscriber import Message, Subscriber

from . import queries
from .source import Source

HEARTBEAT, RECONNECT_PAUSE = 2.0, 0.25  # seconds
BATCH = 250  # ids
REMEMBERED = 100_000  # versions, to show none twice


def matches(
    source: Source, text: str, names: Sequence[str], tell: Callable[[str], None]
) -> Iterator[list[Row]]:
    """Batches of changed rows, without end. `tell` hears how the connection fares."""
    shape = queries.project(source, source.scan, names)
    read = source.predicate(text).columns.union(*(expr.columns for _, expr in shape.columns))
    fields = tuple(column.name for column in read)
    seen: OrderedDict[tuple[str, str], None] = OrderedDict()
    for changed in _Listener(source, fields, tell).changes():
        test = meaning(source.predicate(text))  # anew, as `age` and `today` move with the clock
        fresh = []
        for row in changed:
            if (version := (row[source.scan.schema.key], row[VERSION.name])) not in seen and test(
                row
            ):
                seen[version] = None
                fresh.append(row)
        while len(seen) > REMEMBERED:
            seen.popitem(last=False)
        if fresh:
            yield list(evaluator.apply(shape, [fresh]))


class _Listener:
    def __init__(
        self, source: Source, fields: tuple[str, ...], tell: Callable[[str], None]
    ) -> None:
        self._source, self._fields, self._tell = source, fields, tell
        self._table, self._server = source.store.tasks, source.store.server
        self._home = self._table.partitions[0]
        self._heard_until = self._clock()  # every change before this has been yielded
        self._listening = False

    def changes(self) -> Iterator[list[Row]]:
        """Batches of records, each read at least once after each change."""
        greeting, interrupted = "Following. Press Ctrl-C to stop.", False
        while True:
            try:
                partitions = self._table.partitions
                self._table.layouts(partitions)  # This finds the servers again, if any has moved.
                with self._subscription(partitions) as subscriber:
                    self._tell(greeting)
                    greeting, self._listening = "Following again.", True
                    heard = self._heard(subscriber, partitions)
                    for ids in chain(self._missed() if interrupted else (), heard):
                        yield from bounded(self._table.read(ids, self._fields), BATCH, text_size)
            except (Unavailable, Stale, *BROKEN, *ELSEWHERE):
                if self._listening:
                    self._tell(f"Lost Redis at {self._server.address}. Trying again.")
                self._listening, interrupted = False, True
                time.sleep(RECONNECT_PAUSE)

    @contextmanager
    def _subscription(self, partitions: Sequence[Partition]) -> Iterator[Subscriber]:
        """One pattern hears all that is not sharded, even on a cluster."""
        pattern = re.sub(rb"\{\d+\}", b"{*}", glob_escape(self._home.records)) + b"*"
        subscriber = Subscriber(self._server)
        try:
            try:
                subscriber.subscribe_to_pattern(self._home.layout, pattern)
                if subscriber.sharded:
                    subscriber.subscribe([partition.changes for partition in partitions])
            except ELSEWHERE:
                raise
            except ResponseError as error:
                raise Refused(f"Redis at {self._server.address} answered: {error}") from None
            yield subscriber
        finally:
            subscriber.disconnect()

    def _heard(
        self, subscriber: Subscriber, partitions: Sequence[Partition]
    ) -> Iterator[Sequence[str]]:
        while True:
            asked_at, due = self._clock(), time.monotonic() + HEARTBEAT
            if subscriber.sharded and len(self._table.partitions) != len(partitions):
                raise Stale("The store has been made with another number of partitions.")
            subscriber.catch_up()
            yield from self._ids(subscriber.take_heard())
            self._heard_until = asked_at
            while (left := due - time.monotonic()) > 0:
                yield from self._ids(subscriber.hear(left, BATCH))

    def _ids(self, messages: list[Message]) -> Iterator[Sequence[str]]:
        """A record's channel ends with its id. The channel of a partition carries ids as data."""
        after_tag = self._home.records.partition(b"}")[2]
        parts = ((message.channel.partition(after_tag), message.data) for message in messages)
        ids = (to_text(id if is_record else data) for (_, is_record, id), data in parts)
        return batched(dict.fromkeys(ids), BATCH)

    def _missed(self) -> Iterator[Sequence[str]]:
        source, schema = self._source, self._table.schema
        since = ir.Compare(
            ir.Op.GE, source.scan.column(schema.order), ir.Literal(self._heard_until)
        )
        rows = ir.Sort(ir.Filter(source.scan, since), queries.order(source, schema.order))
        ids = (row[schema.key] for row in source.rows(queries.project(source, rows, [schema.key])))
        return batched(ids, BATCH)

    def _clock(self) -> datetime:
        """Redis's own, which is what dates the changes."""
        seconds, micros = self._server.call(Command(self._home.layout, ("TIME",)))
        return from_micros(int(seconds) * 1_000_000 + int(micros))
