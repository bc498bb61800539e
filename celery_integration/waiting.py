"""Waiting for tasks to finish.

Each waiter has a pub/sub connection to itself for as long as it waits, so nothing is shared between
threads or greenlets, nothing is done by finalizers, and no subscription outlives its wait. Messages
only make a waiter prompt. It also reads the rows now and then, so a lost one costs time alone.
"""

import os
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from math import inf
from typing import Any

from celery import states
from celery.exceptions import TimeoutError
from redis import RedisError

from resultql.storage.errors import Unavailable
from resultql.storage.record import Row
from resultql.storage.schema import VERSION
from resultql.storage.server import Connection, patience
from resultql.storage.store import Store
from resultql.storage.table import batched

from .results import FIELDS, announced_row
from .settings import hasty

SUBSCRIBE_STEP = 1000
MAX_IDLE_LISTENERS = 4
# Seconds between readings: with a subscription, without one, and in addition for each task.
REREAD, REREAD_UNSUBSCRIBED, REREAD_PER_TASK = 1.0, 0.25, 0.0005
SHORT_WAIT = 30.0  # seconds; a wait below this cannot afford the usual socket timeouts

_idle: dict[Store, list[Connection]] = {}
os.register_at_fork(after_in_child=_idle.clear)


class Listener:
    """A pub/sub connection that never raises: after a fault it is merely no longer `live`."""

    def __init__(self, store: Store, key: bytes) -> None:
        self._idle = _idle.setdefault(store, [])
        self._heard: list[tuple[bytes, bytes]] = []
        self._settled = False  # no reply is on its way
        try:
            self._connection = self._idle.pop()
            self._reused = True
        except IndexError:
            self._connection = store.server.connect(key)
            self._reused = False
        self.live = True

    def send(self, verb: str, channels: Collection[bytes]) -> None:
        """Returns once the server has done it."""
        if not channels:
            return
        reused, self._reused, self._settled = self._reused, False, False
        try:
            for some in batched(channels, SUBSCRIBE_STEP) if self.live else ():
                self._connection.send_command(verb, *some, check_health=False)
                self._connection.send_command("PING", check_health=False)
                while self._read():
                    pass
            self._settled = True
        except (RedisError, OSError):
            self._connection.disconnect()
            self.live = reused  # it may only have gone stale while idle
            if reused:
                self.send(verb, channels)

    def hear(self, seconds: float) -> list[tuple[bytes, bytes]]:
        """The channel and data of the messages so far, waiting for one if there is none."""
        try:
            if not self.live:
                time.sleep(0 if self._heard else seconds)
            while self.live and len(self._heard) < SUBSCRIBE_STEP:
                if not self._connection.can_read(0 if self._heard else seconds):
                    break
                self._read()
        except (RedisError, OSError):
            self._connection.disconnect()
            self.live = False
        heard, self._heard = self._heard, []
        return heard

    def _read(self) -> bool:
        """False for the answer to PING."""
        reply = self._connection.read_response()
        if reply[0] == b"message":
            self._heard.append((reply[1], reply[2]))
        return bool(reply != b"PONG" and reply[0] != b"pong")

    def close(self) -> None:
        """The next user's PING takes it past the replies that are left unread."""
        if self.live and self._settled and len(self._idle) < MAX_IDLE_LISTENERS:
            try:
                self._connection.send_command("UNSUBSCRIBE", check_health=False)
                self._idle.append(self._connection)
                return
            except (RedisError, OSError):
                pass
        self._connection.disconnect()


class Watch:
    """The states of some tasks as they change. A task is dropped once it has finished."""

    def __init__(self, store: Store, final: Collection[str] = states.READY_STATES) -> None:
        self._store, self._final = store, final
        self.ids: set[str] = set()
        self._channels: dict[bytes, str] = {}
        self._listener: Listener | None = None
        self._subscribe_at = self._reread_at = 0.0
        self._seen: dict[str, tuple[str, str | None]] = {}

    def add(self, ids: Collection[str]) -> None:
        self.ids.update(ids)
        self._subscribe_at = 0.0

    def read(self, ids: Collection[str]) -> list[Row]:
        """Those of the rows that are news."""
        return self._news(self._rows(ids))

    def wait(self, seconds: float) -> list[Row]:
        """The next news, or none after at most `seconds`."""
        now = time.monotonic()
        if now >= self._subscribe_at:
            self._subscribe()
            self._reread_at = now  # pub/sub forgets, so read after subscribing
        assert self._listener
        live = self._listener.live
        if now >= self._reread_at:
            rows = self._rows(self.ids)
            pause = (REREAD if live else REREAD_UNSUBSCRIBED) + REREAD_PER_TASK * len(self.ids)
            self._reread_at = time.monotonic() + pause
            # Of the messages and the rows just read, either may be the newer. Only a finish is sure.
            heard = self._hear(0)
            told = {row["task_id"] for row in heard}
            rows = heard + [row for row in rows if self._ready(row) or row["task_id"] not in told]
        else:
            rows = self._hear(min(seconds, self._reread_at - now))
        if not self._listener.live:
            self._subscribe_at = min(self._subscribe_at, now if live else now + REREAD)
        return self._news(rows)

    def _subscribe(self) -> None:
        wanted = {self._store.tasks.record_key(id): id for id in self.ids}
        if not (self._listener and self._listener.live):
            self._listener, self._channels = Listener(self._store, next(iter(wanted))), {}
        self._listener.send("UNSUBSCRIBE", self._channels.keys() - wanted.keys())
        self._listener.send("SUBSCRIBE", wanted.keys() - self._channels.keys())
        self._channels, self._subscribe_at = wanted, inf

    def _hear(self, seconds: float) -> list[Row]:
        assert self._listener
        rows, unread = [], set()
        for channel, message in self._listener.hear(seconds):
            if (id := self._channels.get(channel)) in self.ids:
                if row := announced_row(id, message):
                    rows.append(row)
                else:
                    unread.add(id)
        return rows + self._rows(unread)

    def _rows(self, ids: Collection[str]) -> list[Row]:
        if len(ids) == 1:
            row = self._store.tasks.get(next(iter(ids)), FIELDS)
            return [row] if row else []
        return list(self._store.tasks.get_many(list(ids), FIELDS).values()) if ids else []

    def _news(self, rows: list[Row]) -> list[Row]:
        news = []
        for row in rows:
            id, state = row["task_id"], (row["status"], row["result"])
            if id not in self.ids:
                continue
            if self._ready(row):
                self.ids.discard(id)
                self._seen.pop(id, None)
            elif VERSION.name in row and self._seen.get(id, (states.PENDING, None)) == state:
                continue  # read again, where a message is always a new write
            else:
                self._seen[id] = state
            news.append(row)
        return news

    def _ready(self, row: Row) -> bool:
        return row["status"] in self._final

    def close(self) -> None:
        if self._listener:
            self._listener.close()
        self._listener, self._subscribe_at = None, 0.0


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
    watch = Watch(hasty(store) if timeout is not None and timeout < SHORT_WAIT else store, final)
    watch.add(ids)
    with closing(watch):
        yield from _before(deadline, watch.read, ids)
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


def _before(deadline: float, step: Callable[[Any], list[Row]], argument: Any) -> list[Row]:
    """A wait with a timeout bears with an outage for just that long."""
    if deadline == inf:
        return step(argument)
    token = patience.set(max(deadline - time.monotonic(), 0))
    try:
        return step(argument)
    except Unavailable as error:
        raise TimeoutError(f"The operation timed out. {error}") from error
    finally:
        patience.reset(token)
