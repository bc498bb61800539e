"""A subscriber, borrowed for the length of one wait."""

import os
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from redis.exceptions import RedisClusterException, RedisError

from resultql.storage.store import Store
from resultql.storage.subscriber import Message, Subscriber

BATCH = 1000  # messages
MAX_IDLE_LISTENERS = 4
FAULTS = (RedisError, RedisClusterException, OSError)

_idle: dict[Store, list[Subscriber]] = {}
_seated: dict[Store, set[Listener]] = {}
os.register_at_fork(after_in_child=_idle.clear)
os.register_at_fork(after_in_child=_seated.clear)


class Listener:
    """A subscriber that hides its faults: after one, or over a limit, it is not `live`."""

    def __init__(self, store: Store) -> None:
        self._server, self._idle, self._pid = store.server, _idle.setdefault(store, []), os.getpid()
        self._seated = _seated.setdefault(store, set())
        self._subscriber: Subscriber  # while it is live
        self._unheard: list[Message] = []  # what a subscriber had read when it failed
        self.live = False

    def open(self, channels: Collection[bytes]) -> None:
        self._seated.add(self)
        if len(self._seated) > self._server.max_subscribers:
            self._seated.discard(self)
            return
        with suppress(IndexError):
            self._subscriber, self.live = self._idle.pop(), True
            self.subscribe(channels)
        if not self.live:  # there was no idle one, or it had gone stale
            self._subscriber, self.live = Subscriber(self._server), True
            self.subscribe(channels)

    def subscribe(self, channels: Collection[bytes]) -> None:
        """Returns once the servers have done it."""
        if self.live:
            with self._guarded():
                self._subscriber.subscribe(channels)

    def unsubscribe(self, channels: Collection[bytes]) -> None:
        if self.live:
            with self._guarded():
                self._subscriber.unsubscribe(channels)

    def hear(self, seconds: float) -> list[Message]:
        """The messages so far, waiting for one if there is none."""
        if self.live and not self._unheard:
            with self._guarded():
                self._unheard = self._subscriber.hear(seconds, BATCH)
        elif not self._unheard:
            time.sleep(seconds)
        heard, self._unheard = self._unheard, []
        return heard

    def close(self) -> None:
        if self.live and self._pid == os.getpid() and len(self._idle) < MAX_IDLE_LISTENERS:
            with self._guarded():
                self._subscriber.reset()
                self._idle.append(self._subscriber)
        elif self.live:
            self._subscriber.disconnect()
        self.live = False
        self._seated.discard(self)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Any interruption may leave half an exchange on a connection."""
        self.live = False
        try:
            with suppress(*FAULTS):
                yield
                self.live = True
        finally:
            if not self.live:
                self._unheard += self._subscriber.take_heard()
                self._subscriber.disconnect()
