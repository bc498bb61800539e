"""Waiting for tasks to finish.

Each waiter has its pub/sub connections to itself for as long as it waits, so nothing is shared by
threads or greenlets, nothing is done by finalizers, and no subscription outlives its wait. Messages
only make a waiter prompt. It also reads the rows now and then, so a lost one costs time alone.
"""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from math import inf
from typing import Any

from celery import states
from celery.exceptions import TimeoutError

from resultql.storage.errors import Unavailable
from resultql.storage.record import Row
from resultql.storage.schema import VERSION
from resultql.storage.server import patience
from resultql.storage.store import Store

from .pubsub import Listener
from .results import FIELDS, announced_row

# Seconds between readings: with a subscription, without one, and in addition for each task.
REREAD, REREAD_UNSUBSCRIBED, REREAD_PER_TASK = 1.0, 0.25, 0.0005


class Watch:
    """The states of some tasks as they change. A task is dropped once it reaches a final one."""

    def __init__(self, store: Store, final: Collection[str] = states.READY_STATES) -> None:
        self._tasks, self._final, self._listener = store.tasks, final, Listener(store)
        self.ids: set[str] = set()
        self._added: set[str] = set()  # since the last subscription
        self._channels: dict[bytes, str] = {}
        self._seen: dict[str, tuple[str, str | None]] = {}
        self._reread_at = 0.0

    def add(self, ids: Collection[str]) -> None:
        self.ids.update(ids)
        self._added.update(ids)

    def drop(self, id: str) -> None:
        self.ids.discard(id)
        self._added.discard(id)
        self._seen.pop(id, None)

    def read(self) -> list[Row]:
        """The news, without subscribing."""
        return self._news(self._rows(self.ids))

    def wait(self, seconds: float) -> list[Row]:
        """The next news, or none after at most `seconds`."""
        if (left := self._reread_at - time.monotonic()) <= 0:
            return self._catch_up(self.ids)
        if self._added:
            return self._catch_up(self._added)
        live = self._listener.live
        rows = self._hear(min(seconds, left))
        if live and not self._listener.live:
            self._reread_at = 0.0
        return self._news(rows)

    def close(self) -> None:
        self._listener.close()
        self._reread_at = 0.0

    def _catch_up(self, ids: set[str]) -> list[Row]:
        """Pub/sub forgets, so subscribe first and read after."""
        listener = self._listener
        if not listener.live:
            self._channels = self._channels_of(self.ids)
            listener.open(self._channels)
            ids = self.ids
        else:
            self._channels.update(added := self._channels_of(self._added))
            listener.subscribe(added)
        rows, self._added = self._rows(ids), set()
        if ids is self.ids:
            spent = [channel for channel, id in self._channels.items() if id not in ids]
            listener.unsubscribe(spent)
            for channel in spent:
                del self._channels[channel]
            pause = REREAD if listener.live else REREAD_UNSUBSCRIBED
            self._reread_at = time.monotonic() + pause + REREAD_PER_TASK * len(ids)
        # A message may be newer than the row just read, unless that has finished.
        heard = self._hear(0)
        told = {row["task_id"] for row in heard}
        rows = [row for row in rows if row["status"] in self._final or row["task_id"] not in told]
        return self._news(heard + rows)

    def _channels_of(self, ids: set[str]) -> dict[bytes, str]:
        return {self._tasks.record_key(id): id for id in ids}

    def _hear(self, seconds: float) -> list[Row]:
        rows, unread = [], set()
        for channel, message in self._listener.hear(seconds):
            if (id := self._channels.get(channel)) in self.ids:
                if row := announced_row(id, message):
                    rows.append(row)
                else:
                    unread.add(id)
        return rows + self._rows(unread)

    def _rows(self, ids: set[str]) -> list[Row]:
        if len(ids) == 1:
            row = self._tasks.get(next(iter(ids)), FIELDS)
            return [row] if row else []
        return list(self._tasks.get_many(list(ids), FIELDS).values()) if ids else []

    def _news(self, rows: list[Row]) -> list[Row]:
        news = []
        for row in rows:
            id, state = row["task_id"], (row["status"], row["result"])
            if id not in self.ids:
                continue
            if row["status"] in self._final:
                self.drop(id)
            elif VERSION.name in row and self._seen.get(id, (states.PENDING, None)) == state:
                continue  # read once more, where a message is always a new write
            else:
                self._seen[id] = state
            news.append(row)
        return news


def follow(
    store: Store,
    ids: Collection[str],
    timeout: float | None = None,
    interval: float | None = None,
    on_interval: Callable[[], Any] | None = None,
    max_iterations: int | None = None,
    final: Collection[str] = states.READY_STATES,
) -> Iterator[Row]:
    """Each new state of the tasks, until all have finished or `max_iterations` intervals pass."""
    interval = max(0.5 if interval is None else interval, 0.001)
    start = time.monotonic()
    deadline, tick, iterations = inf if timeout is None else start + timeout, start + interval, 0
    watch = Watch(store, final)
    watch.add(ids)
    with closing(watch):
        yield from _before(deadline, watch.read)
        while watch.ids:
            now = time.monotonic()
            if now >= deadline:
                raise TimeoutError("The operation timed out.")
            if max_iterations and iterations + 1 >= max_iterations:
                return
            if now >= tick:
                tick, iterations = now + interval, iterations + 1
                if on_interval:
                    on_interval()
            yield from _before(deadline, watch.wait, min(deadline, tick) - now)


def _before(deadline: float, step: Callable[..., list[Row]], *arguments: Any) -> list[Row]:
    """A wait with a timeout bears with an outage for just that long."""
    if deadline == inf:
        return step(*arguments)
    try:
        with patience_of(max(deadline - time.monotonic(), 0)):
            return step(*arguments)
    except Unavailable as error:
        raise TimeoutError(f"The operation timed out. {error}") from error


@contextmanager
def patience_of(seconds: float) -> Iterator[None]:
    token = patience.set(seconds)
    try:
        yield
    finally:
        patience.reset(token)
