"""A pub/sub connection, borrowed for the length of one wait."""

import os
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import batched

from redis.exceptions import RedisClusterException, RedisError

from resultql.storage.server import Connection
from resultql.storage.store import Store

STEP = 1000  # channels in a command, and messages in a batch
MAX_IDLE_LISTENERS = 4
FAULTS = (RedisError, RedisClusterException, OSError)

_idle: dict[Store, list[Connection]] = {}
_seated: dict[Store, set[Listener]] = {}
os.register_at_fork(after_in_child=_idle.clear)
os.register_at_fork(after_in_child=_seated.clear)


class Listener:
    """A pub/sub connection that never raises: after a fault, or over a limit, it is not `live`."""

    def __init__(self, store: Store) -> None:
        self._server, self._idle, self._pid = store.server, _idle.setdefault(store, []), os.getpid()
        self._seated = _seated.setdefault(store, set())
        self._connection: Connection = None
        self._heard: list[tuple[bytes, bytes]] = []
        self.live = False

    def open(self, channels: Collection[bytes]) -> None:
        self._seated.add(self)
        if len(self._seated) > self._server.max_subscribers:
            self._seated.discard(self)
            return
        with suppress(IndexError):
            self._connection, self.live = self._idle.pop(), True
            self.send("SUBSCRIBE", channels)
        if not self.live:  # there was no idle one, or it had gone stale
            with suppress(*FAULTS):
                self._connection = self._server.connect(next(iter(channels)))
                self.live = True
                self.send("SUBSCRIBE", channels)

    def send(self, verb: str, channels: Collection[bytes]) -> None:
        """Returns once the server has done it."""
        if not self.live:
            return
        with self._guarded():
            for some in batched(channels, STEP):
                packed = self._connection.pack_commands([(verb, *some), ("PING",)])
                self._connection.send_packed_command(packed, check_health=False)
                while self._read():
                    pass

    def hear(self, seconds: float) -> list[tuple[bytes, bytes]]:
        """The channel and data of the messages so far, waiting for one if there is none."""
        if self.live:
            with self._guarded():
                heard = self._heard
                while len(heard) < STEP and self._connection.can_read(0 if heard else seconds):
                    self._read()
        elif not self._heard:
            time.sleep(seconds)
        heard, self._heard = self._heard, []
        return heard

    def close(self) -> None:
        """The next user's PING takes it past the replies that are left unread."""
        if self.live and self._pid == os.getpid() and len(self._idle) < MAX_IDLE_LISTENERS:
            with self._guarded():
                self._connection.send_command("UNSUBSCRIBE", check_health=False)
                self._idle.append(self._connection)
        elif self.live:
            self._connection.disconnect()
        self._connection, self.live = None, False
        self._seated.discard(self)

    def _read(self) -> bool:
        """False for the answer to PING."""
        reply = self._connection.read_response()
        if reply[0] == b"message":
            self._heard.append((reply[1], reply[2]))
        return bool(reply != b"PONG" and reply[0] != b"pong")

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Any interruption may leave half an exchange on the connection."""
        self.live = False
        try:
            with suppress(*FAULTS):
                yield
                self.live = True
        finally:
            if not self.live:
                self._connection.disconnect()
