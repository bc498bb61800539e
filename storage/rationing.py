"""Keeping a process within `max_connections`, by making its threads take turns."""

import os
from collections.abc import Sequence
from threading import Semaphore
from typing import Any

from redis import exceptions

from .config import Config
from .scripts import Command
from .server import Pending, Server
from .topology import Node, connection_limit

LONGEST_WAIT = 10.0  # seconds for a turn, after which the call is retried as in an outage


class RationedServer(Server):
    """Half of the connections are for commands, so that waiters cannot starve them."""

    def __init__(self, config: Config, limit: int) -> None:
        super().__init__(config)
        self.max_subscribers, self._max_commands = limit // 2, limit - limit // 2
        self._turns: dict[int, Semaphore] = {}  # by process

    def _exchange(
        self,
        commands: Sequence[Command],
        now: float,
        timeout: float | None,
        only: Node | None = None,
    ) -> Pending[tuple[list[Any], bool]]:
        """Reads the replies at once: a caller that held one turn and awaited another could hang."""
        if (turns := self._turns.get(pid := os.getpid())) is None:
            turns = self._turns.setdefault(pid, Semaphore(self._max_commands))
        if turns.acquire(timeout=timeout or LONGEST_WAIT):
            try:
                answer = super()._exchange(commands, now, timeout, only)()
            finally:
                turns.release()
        else:
            busy = exceptions.TimeoutError("No connection came free within max_connections.")
            answer = [busy] * len(commands), True
        return lambda: answer


def server_for(config: Config) -> Server:
    return RationedServer(config, limit) if (limit := connection_limit(config)) else Server(config)
