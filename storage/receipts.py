"""Making a script call take effect once, however often it is sent.

When a reply is lost, the sender cannot know whether its call ran, and sends it again. So each call
leaves a receipt in Redis, atomically with its work: the call's number and its reply. A call that
finds its own receipt gives that reply again and does nothing. See `lua/receipts.lua`.

A receipt is needed only until its reply has arrived. So the calls of a session, which makes one at
a time, all use one key, and Redis holds a receipt for each call under way and not for each write.
"""

import os
import time
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from secrets import token_hex

from .errors import StoreFull
from .keys import STALE
from .scripts import Command, command
from .server import Server
from .topology import socket_timeout

# How many seconds a receipt outlasts the retries of its call, as when its slot is slow to move.
MARGIN = 300


class Session:
    """A series of calls with rising numbers."""

    def __init__(self) -> None:
        self._name, self._number = token_hex(8).encode(), 0

    def numbered(self, call: Command, lifetime: int) -> Command:
        # The clock tells apart the calls of two processes that were restored from one snapshot.
        self._number = max(self._number + 1, time.time_ns())
        arguments = (*call.arguments, self._name, b"%020d" % self._number, lifetime)
        return Command(call.key, arguments, call.source)

    def recorded_reply(self, server: Server, call: Command) -> bytes | None:
        """What the session's last call replied, if it has run."""
        stem = call.key.removesuffix(b"layout")  # a script's first key is its partition's layout
        receipt: bytes = server.call(command("GET", stem + b"receipt:" + self._name)) or b""
        number = b"%020d" % self._number
        return receipt.removeprefix(number) if receipt.startswith(number) else None


class Receipts:
    """Safe to share between threads and greenlets, and to use after a fork."""

    def __init__(self, server: Server) -> None:
        self._server = server
        # The sessions that have no call under way, by process and partition.
        self._idle: dict[tuple[int, bytes], list[Session]] = defaultdict(list)

    @cached_property
    def _lifetime(self) -> int:
        config = self._server.config
        return int(config.retry_for + socket_timeout(config)) + MARGIN

    def run(self, calls: Sequence[Command]) -> list[bytes | None]:
        """The reply to each call, or None if it found the store changed and so did nothing."""
        pid, lifetime = os.getpid(), self._lifetime
        sessions, numbered = [], []
        for call in calls:
            idle = self._idle[pid, call.key]
            try:
                session = idle.pop()
            except IndexError:
                session = Session()
            sessions.append((session, idle))
            numbered.append(session.numbered(call, lifetime))
        try:
            replies = [None if reply == STALE else reply for reply in self._server.run(numbered)]
        except StoreFull:
            # A full server refuses a script before it starts, even one whose first try has run.
            replies = []
            for (session, _), call in zip(sessions, calls, strict=True):
                if (recorded := session.recorded_reply(self._server, call)) is None:
                    raise
                replies.append(recorded)
        for (session, idle), reply in zip(sessions, replies, strict=True):
            if reply is not None:  # otherwise a copy of this process may be using the session too
                idle.append(session)
        return replies
