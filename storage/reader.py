"""Reading many records by id, in requests that are bounded in rows and in bytes.

A request is one round trip, and is made of steps: script calls that each read from one partition.
Nobody knows how large a record is before reading it. So Redis cuts short a step that grows too
large, and the reader sizes its next request by the records that it has just seen.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, takewhile
from typing import NamedTuple

from .keys import Partition, in_steps
from .record import Projection, Row, Texts, to_bytes, unpack_records
from .scripts import Argument, Script
from .server import Pending, Server, one_ahead

# The limits of a step keep Redis free for others, and those of a request bound memory.
# A single record may exceed either.
STEP_ROWS, STEP_BYTES = 250, 512 * 2**10
REQUEST_ROWS, REQUEST_BYTES = 500, 4 * 2**20

FETCH = Script("fetch")


class Answer(NamedTuple):
    """What one request found."""

    ids: list[str]  # those that it dealt with
    partitions: Sequence[Partition]  # where it looked for them
    rows: list[Row]
    missing: list[str]  # the ids that have no record
    unread: list[str]  # the ids after `ids`, for whose records there was no room


class Reader:
    """One streaming read. `partitions` tells where the records are at the time of each request."""

    def __init__(
        self, server: Server, partitions: Callable[[], Sequence[Partition]], projection: Projection
    ) -> None:
        self._server, self._partitions, self._projection = server, partitions, projection
        self._row_bytes = 1.0  # the mean in the last reply

    def answers(self, ids: Iterable[str], first: int | None) -> Iterator[Answer]:
        """Answers that cover the ids in order. See `Table.read` for `first`."""
        requests = map(self._request, self._batches(iter(ids), first))
        for answer in (each() for each in requests) if first else one_ahead(requests):
            yield answer
            unread = answer.unread
            while unread:
                size = self._rows_within(REQUEST_BYTES)
                yield (answer := self._request(unread[:size])())
                unread = answer.unread + unread[size:]

    def _batches(self, ids: Iterator[str], first: int | None) -> Iterator[list[str]]:
        size = first or min(STEP_ROWS, REQUEST_ROWS)
        while batch := list(islice(ids, min(size, self._rows_within(REQUEST_BYTES)))):
            yield batch
            size = max(size, min(4 * size, REQUEST_ROWS))

    def _rows_within(self, limit: int) -> int:
        """It aims at half of the limit, so that rows of uneven size seldom reach it."""
        return max(int(limit / 2 / self._row_bytes), 1)

    def _request(self, ids: list[str]) -> Pending[Answer]:
        partitions = self._partitions()
        steps = in_steps(ids, partitions, min(STEP_ROWS, self._rows_within(STEP_BYTES)))
        allowance, aliases = REQUEST_BYTES // len(steps), self._projection.aliases
        fields: tuple[Argument, ...] = (len(aliases), *aliases)
        # The first step starts with the first id. It always reads that one, so there is progress.
        calls = [
            FETCH(home.script_keys, allowance, int(at == 0), *fields, *map(to_bytes, some))
            for at, (home, some) in enumerate(steps)
        ]
        pending = self._server.begin(calls)

        def finish() -> Answer:
            replies, records = pending(), dict[str, Texts | None]()
            for (_, some), reply in zip(steps, replies, strict=True):
                records.update(zip(some, unpack_records(reply), strict=False))
            self._row_bytes = sum(map(len, replies)) / len(records)
            read, parse = list(takewhile(records.__contains__, ids)), self._projection.parsed
            rows = [parse(id, texts) for id in read if (texts := records[id])]
            missing = [id for id in read if not records[id]] if len(rows) < len(read) else []
            return Answer(read, partitions, rows, missing, ids[len(read) :])

        return finish
