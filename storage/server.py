"""Sending commands: pipelined, to all nodes at once, and again after a fault that may pass.

Everything sent through here must be safe to send twice, as a reply can be lost. A write is made
so by `receipts.py`.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from math import inf
from typing import Any

from hiredis import pack_command
from redis import exceptions
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from .config import Config
from .errors import Refused, StoreError, StoreFull, Unavailable
from .scripts import Command
from .topology import Connection as Connection
from .topology import Node, Topology, masked

# A request that has been sent. Call it once, for the answer.
type Pending[T] = Callable[[], T]

# The link broke, or the server is loading.
BROKEN = (exceptions.ConnectionError, exceptions.TimeoutError)
# The key is served elsewhere, or will be in a moment. MOVED is a kind of ASK.
ELSEWHERE = (
    exceptions.AskError,
    exceptions.TryAgainError,
    exceptions.ClusterDownError,
    exceptions.ReadOnlyError,
)
# The key's slot is on its way to another node.
MOVING = (exceptions.AskError, exceptions.TryAgainError)
# Another client's script is running, or a new primary has no replica yet.
PASSING = ("BUSY ", "NOREPLICAS ")

_TEXT = (bytes, str)

FIRST_PAUSE, LONGEST_PAUSE, SHORTEST_TIMEOUT = 0.01, 0.25, 0.5  # seconds


@dataclass
class Meter:
    round_trips: int = 0


meter: ContextVar[Meter | None] = ContextVar("meter", default=None)
# Seconds for a call, timeouts included, where a caller cannot wait as long as `RETRY_FOR`.
patience: ContextVar[float | None] = ContextVar("patience", default=None)


class Server:
    """Safe to share between threads and greenlets, and to use after a fork."""

    max_subscribers: float = inf  # how many connections from `connect` waiters may hold at once

    def __init__(self, config: Config) -> None:
        self.config = config
        self._topology: Topology
        self._pid = 0  # of the process that the topology and its connections belong to

    @property
    def address(self) -> str:
        return masked(self.config.url)

    @property
    def faults(self) -> int:
        """While this stays the same, no link has broken and no key has gone to another server."""
        return self._topology.upsets if self._pid else 0

    @property
    def clustered(self) -> bool:
        if not (self._pid and self._topology.known):
            self.call(Command(b"", ("TIME",)))
        return self._topology.clustered

    def primaries(self) -> dict[str, bytes]:
        """The address of each, and a key that it serves."""
        keys = (b"%d" % n for n in range(REDIS_CLUSTER_HASH_SLOTS if self.clustered else 1))
        found = {self._topology.node(key): key for key in keys}
        return {str(node): key for node, key in found.items()}

    def connect(self, key: bytes) -> Connection:
        """An open connection for the caller alone, such as for pub/sub. It is tried only once."""
        timeout = _timeout(patience.get())
        try:
            return self._located(time.monotonic(), timeout).node(key).connect(timeout)
        except BROKEN:
            self._topology.doubt()
            raise

    def call(self, command: Command) -> Any:
        return self.run((command,))[0]

    def run(self, commands: Sequence[Command]) -> list[Any]:
        """The reply to each command, normally in one round trip."""
        started, limit = time.monotonic(), patience.get()
        replies, failed = self._exchange(commands, started, _timeout(limit))()
        return self._recover(commands, replies, started, limit) if failed else replies

    def begin(self, commands: Sequence[Command]) -> Pending[list[Any]]:
        """Send now, so that Redis works while the caller does."""
        limit = patience.get()
        receive = self._exchange(commands, time.monotonic(), _timeout(limit))

        def finish() -> list[Any]:
            since = time.monotonic()  # the caller's own time is no outage
            replies, failed = receive()
            return self._recover(commands, replies, since, limit) if failed else replies

        return finish

    def _located(self, now: float, timeout: float | None) -> Topology:
        if self._pid != (pid := os.getpid()):
            self._topology, self._pid = Topology(self.config), pid
        topology = self._topology
        if now >= topology.good_until:
            topology.refresh(timeout)
        return topology

    def _exchange(
        self,
        commands: Sequence[Command],
        now: float,
        timeout: float | None,
        only: Node | None = None,
    ) -> Pending[tuple[list[Any], bool]]:
        """A reply or an error for each command, and whether there is any error.

        Writes to every node before reading from any, so that the nodes work in parallel.
        """
        if counter := meter.get():
            counter.round_trips += 1
        try:
            topology = self._located(now, timeout)
        except exceptions.RedisError as error:
            errors = [error] * len(commands)
            return lambda: (errors, True)
        if not topology.clustered or only:
            return partial(_receive, *_send(only or topology.node(b""), commands, timeout), timeout)
        places: dict[Node, list[int]] = {}
        for at, each in enumerate(commands):
            places.setdefault(topology.node(each.key), []).append(at)
        sent = [_send(node, [commands[at] for at in places[node]], timeout) for node in places]

        def gather() -> tuple[list[Any], bool]:
            replies: list[Any] = [None] * len(commands)
            failed = False
            for positions, batch in zip(places.values(), sent, strict=True):
                some, faulty = _receive(*batch, timeout)
                failed |= faulty
                for at, reply in zip(positions, some, strict=True):
                    replies[at] = reply
            return replies, failed

        return gather

    def _recover(
        self, commands: Sequence[Command], replies: list[Any], since: float, limit: float | None
    ) -> list[Any]:
        """Replace each error with a reply, or raise. What was answered is never sent again."""
        allowed = self.config.retry_for if limit is None else limit
        pending: Sequence[int] = range(len(commands))
        pause, unmoved, reloaded = 0.0, None, False
        while pending := [at for at in pending if isinstance(replies[at], Exception)]:
            failures = [(commands[at], replies[at]) for at in pending]
            passing = self._mend(failures)
            # Loading a script should cure its absence. If it has not, that is an outage too.
            missing = next(
                (x for x in failures if isinstance(x[1], exceptions.NoScriptError)), None
            )
            passing, reloaded = passing or (missing if reloaded else None), bool(missing)
            if passing:
                command, error = passing
                self._topology.doubt()
                # A big slot takes long to move. That is no outage while its keys keep leaving.
                if limit is None and type(error) in MOVING:
                    before, unmoved = unmoved, self._keys_in_slot(command.key)
                    since = since if unmoved == before else time.monotonic()
                # An idle connection may just have gone stale, so there is always a second try.
                if pause and time.monotonic() - since + pause > allowed:
                    raise self._unavailable(error) from None
                time.sleep(pause)
                pause = min(pause * 2 or FIRST_PAUSE, LONGEST_PAUSE)
            now = time.monotonic()
            timeout = _timeout(None if limit is None else since + limit - now)
            again, _ = self._exchange([commands[at] for at in pending], now, timeout)()
            for at, reply in zip(pending, again, strict=True):
                replies[at] = self._followed(commands[at], reply, timeout)
        return replies

    def _mend(self, failures: list[tuple[Command, Exception]]) -> tuple[Command, Exception] | None:
        """Loads the scripts that a server lacks. Returns a failure that may pass, if any."""
        missing, passing = {}, None
        for command, error in failures:
            if isinstance(error, exceptions.NoScriptError) and command.source:
                missing[command.key, command.source] = ("SCRIPT", "LOAD", command.source)
            elif refusal := self._refusal(error):
                raise refusal from None
            else:
                passing = command, error
        if missing:
            self.run([Command(key, load) for (key, _), load in missing.items()])
        return passing

    def _followed(self, command: Command, reply: Any, timeout: float | None) -> Any:
        """A key that has moved ahead of its slot can be read at once. Scripts need all of it."""
        if type(reply) is not exceptions.AskError or command.source:
            return reply
        target = self._topology.at(reply.host, reply.port)
        asking = (Command(command.key, ("ASKING",)), command)
        return self._exchange(asking, time.monotonic(), timeout, target)()[0][1]

    def _keys_in_slot(self, key: bytes) -> int | None:
        with suppress(exceptions.RedisError):
            return int(
                self._topology.node(key).ask(None, "CLUSTER", "COUNTKEYSINSLOT", key_slot(key))
            )
        return None

    def _refusal(self, error: Exception) -> StoreError | None:
        """What to raise for an error that a retry would not cure."""
        where = f"Redis at {self.address}"
        text = str(error).partition(", with args beginning")[0]  # which may be AUTH's
        if isinstance(error, exceptions.AuthenticationError):
            return Refused(f"{where} refused to log us in: {text}")
        if isinstance(error, (*BROKEN, *ELSEWHERE)) or text.startswith(PASSING):
            return None
        if isinstance(error, exceptions.OutOfMemoryError):
            return StoreFull(
                f"{where} is out of memory, and refused a write whole. "
                "Raise maxmemory, shorten the expiry or delete results."
            )
        if isinstance(error, exceptions.InvalidResponse):
            return Refused(f"The server at {self.address} does not speak Redis's protocol.")
        return Refused(f"{where} answered: {text}")

    def _unavailable(self, error: Exception) -> Unavailable:
        reason = str(error)
        if type(error) in MOVING:
            reason = "A slot is half-way to another node. See redis-cli --cluster check."
        elif isinstance(error, exceptions.NoScriptError):
            reason = "It answers NOSCRIPT for a script that it has just loaded."
        return Unavailable(f"Redis at {self.address} is unavailable: {reason}")


def one_ahead[T](requests: Iterable[Pending[T]]) -> Iterator[T]:
    """Each answer, with the next request under way while the caller deals with it."""
    for pending, _ in pairwise(chain(requests, [None])):
        assert pending
        yield pending()


def _timeout(seconds_left: float | None) -> float | None:
    """Half, so that there is time for another try on a new connection."""
    return None if seconds_left is None else max(seconds_left / 2, SHORTEST_TIMEOUT)


def _packed(command: Command) -> bytes:
    """hiredis crashes if a signal's handler raises while it is turning a number into text."""
    arguments = [x if isinstance(x, _TEXT) else str(x) for x in command.arguments]
    return pack_command(tuple(arguments))  # type: ignore[arg-type,no-any-return]


def _send(
    node: Node, commands: Sequence[Command], timeout: float | None
) -> tuple[Node, Connection | Exception, int]:
    packed = b"".join(map(_packed, commands))
    try:
        connection = node.borrow(timeout)
        connection.send_packed_command((packed,), False)
    except exceptions.RedisError as error:
        node.idle = []
        return node, error, len(commands)
    return node, connection, len(commands)


def _receive(
    node: Node, connection: Connection | Exception, count: int, timeout: float | None
) -> tuple[list[Any], bool]:
    """A connection is given back only once all is read. Any other closes when it is collected."""
    if isinstance(connection, Exception):
        return [connection] * count, True
    replies: list[Any] = []
    failed = lost = False
    try:
        if timeout and count:
            node.expect(connection, timeout)
        for _ in range(count):
            try:
                replies.append(connection.read_response())
            except exceptions.ResponseError as error:
                replies.append(error)
                failed, lost = True, lost or isinstance(error, exceptions.ReadOnlyError)
    except exceptions.RedisError as error:
        replies += [error] * (count - len(replies))
        failed = lost = True
    if lost:  # the idle connections are suspect too, and the name may now lead elsewhere
        connection.disconnect()
        node.idle = []
    else:
        node.give_back(connection)
    return replies, failed
