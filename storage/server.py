"""Sending commands: pipelined, to all nodes at once, and again after a fault that may pass.

Everything sent through here must be safe to send twice.
"""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import hiredis
from redis import ConnectionPool, exceptions

from .config import Config
from .errors import Refused, StoreFull, Unavailable
from .scripts import Command
from .topology import Topology, discover, masked

Connection = Any  # redis-py's connection classes are untyped

MAX_IDLE_CONNECTIONS = 32
# The link broke, the server is loading, or the cluster has no node for the slot.
BROKEN = (exceptions.ConnectionError, exceptions.TimeoutError, exceptions.RedisClusterException)
# The key is served elsewhere, or will be in a moment. MOVED is a kind of ASK.
ELSEWHERE = (
    exceptions.AskError,
    exceptions.TryAgainError,
    exceptions.ClusterDownError,
    exceptions.ReadOnlyError,
)


@dataclass
class Meter:
    round_trips: int = 0


meter: ContextVar[Meter | None] = ContextVar("meter", default=None)
# Seconds to keep retrying, where a caller cannot wait as long as `RETRY_FOR`.
patience: ContextVar[float | None] = ContextVar("patience", default=None)


class Server:
    """Safe to share between threads and greenlets, and to use after a fork."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.faults = 0  # a SCAN cursor is good only while this stays the same
        self._topology: Topology | None = None
        self._idle: WeakKeyDictionary[ConnectionPool, list[Connection]] = WeakKeyDictionary()
        self._pid = os.getpid()

    @property
    def clustered(self) -> bool:
        if self._topology is None:
            self.run([])
        return self._located().clustered

    def call(self, command: Command) -> Any:
        return self.run((command,))[0]

    def run(self, commands: Sequence[Command]) -> list[Any]:
        """The reply to each command, normally in one round trip."""
        replies: list[Any] = [None] * len(commands)
        pending: Sequence[int] = range(len(commands))
        first_fault, pause = None, 0.0
        while True:
            try:
                self._exchange(commands, pending, replies)
                pending = [at for at in pending if isinstance(replies[at], Exception)]
                if not pending:
                    return replies
                self._mend([(commands[at], replies[at]) for at in pending])
            except exceptions.AuthenticationError as error:
                raise Refused(f"Redis at {self.address} refused to log us in: {error}") from None
            except (*BROKEN, *ELSEWHERE) as error:
                first_fault = first_fault or time.monotonic()
                limit = patience.get()
                limit = self.config.retry_for if limit is None else limit
                self._forget_connections()
                if pause and time.monotonic() - first_fault + pause > limit:
                    raise Unavailable(f"Redis at {self.address} is unavailable: {error}") from None
                time.sleep(pause)
                pause = min(pause * 2 or 0.01, 0.5)
                if self._topology:
                    with suppress(*BROKEN, *ELSEWHERE):
                        self._topology.refresh()

    @property
    def address(self) -> str:
        return masked(self.config.url)

    def connect(self, key: bytes) -> Connection:
        """A connection for the caller alone, such as for pub/sub. It opens when first used."""
        pool = self._located().pool(key)
        return pool.connection_class(**pool.connection_kwargs)

    def _located(self) -> Topology:
        if self._topology is None:
            self._topology = discover(self.config)
        return self._topology

    def _exchange(self, commands: Sequence[Command], at: Sequence[int], replies: list[Any]) -> None:
        """Write to every node before reading from any, so that the nodes work in parallel."""
        if self._pid != os.getpid():
            self._idle, self._pid = WeakKeyDictionary(), os.getpid()
        if counter := meter.get():
            counter.round_trips += 1
        topology = self._located()
        batches: dict[ConnectionPool, list[int]] = {}
        for position in at:
            batches.setdefault(topology.pool(commands[position].key), []).append(position)
        busy = []
        try:
            for pool, positions in batches.items():
                idle = self._idle.setdefault(pool, [])
                try:
                    connection = idle.pop()
                except IndexError:
                    connection = pool.connection_class(**pool.connection_kwargs)
                busy.append((connection, idle, positions))
                packed = [hiredis.pack_command(commands[each].arguments) for each in positions]
                connection.send_packed_command([b"".join(packed)], check_health=False)
            while busy:
                connection, idle, positions = busy[-1]
                for position in positions:
                    try:
                        replies[position] = connection.read_response()
                    except exceptions.ResponseError as error:
                        replies[position] = error
                if len(idle) < MAX_IDLE_CONNECTIONS:
                    busy.pop()
                    idle.append(connection)
                else:
                    busy.pop()[0].disconnect()
        finally:
            for connection, _, _ in busy:  # replies may be left unread on these
                connection.disconnect()

    def _mend(self, failures: list[tuple[Command, Exception]]) -> None:
        """Load the scripts that a server lacks. Raises for any other error reply."""
        missing = {}
        for command, error in failures:
            if isinstance(error, ELSEWHERE):
                raise error
            if isinstance(error, exceptions.OutOfMemoryError):
                raise StoreFull(
                    f"Redis at {self.address} is out of memory, so nothing was written. "
                    "Raise maxmemory, shorten the expiry or delete results."
                )
            if not (isinstance(error, exceptions.NoScriptError) and command.source):
                raise Refused(f"Redis at {self.address} answered: {error}") from error
            missing[command.key, command.source] = ("SCRIPT", "LOAD", command.source)
        self.run([Command(key, load) for (key, _), load in missing.items()])

    def _forget_connections(self) -> None:
        """After one fault the idle connections are suspect too. They close when collected."""
        self.faults += 1
        self._idle = WeakKeyDictionary()
