"""Hearing what writes publish, on one server or on the nodes of a cluster.

On a cluster, a write publishes with SPUBLISH, which stays within the shard of its record. So a
subscriber has a connection to each node that serves one of its channels. It subscribes there in the
plain way too, because the writers of release 0.1.0 use PUBLISH, which every node hears.
"""

import selectors
from collections.abc import Collection, Iterator
from itertools import batched, groupby
from typing import NamedTuple
from weakref import WeakKeyDictionary

from redis import exceptions
from redis.crc import key_slot

from .server import Connection, Server

STEP = 1000  # channels in a command

type Address = tuple[str, int] | None  # of a cluster's node, or None for the only server

# Where each slot was served when a subscriber last connected to it.
_addresses: WeakKeyDictionary[Server, dict[int, Address]] = WeakKeyDictionary()


class Message(NamedTuple):
    channel: bytes
    data: bytes


class Subscriber:
    """It raises redis-py's errors, and after any of those it can only be disconnected."""

    def __init__(self, server: Server) -> None:
        self._server, self.sharded = server, server.clustered
        self._addresses = _addresses.setdefault(server, {})
        self._connections: dict[Address, Connection] = {}
        self._slots: dict[int, Connection] = {}
        self._confirmed: set[bytes] = set()  # the sharded channels that it is listening to
        self._heard: list[Message] = []

    def subscribe(self, channels: Collection[bytes]) -> None:
        """Returns once the servers have done it."""
        self._send("SUBSCRIBE", channels)

    def unsubscribe(self, channels: Collection[bytes]) -> None:
        self._confirmed.difference_update(channels)
        self._send("UNSUBSCRIBE", channels)

    def subscribe_to_pattern(self, key: bytes, pattern: bytes) -> None:
        """On the server of `key`. No pattern hears a sharded message."""
        self._ask(self._connection_for(key), ("PSUBSCRIBE", pattern))

    def catch_up(self) -> None:
        """Takes in all that was published before this call, for `hear` to return."""
        for connection in self._connections.values():
            self._ask(connection)

    def hear(self, seconds: float, most: int) -> list[Message]:
        """The messages so far, waiting for one if there is none. It stops at about `most`."""
        while len(self._heard) < most and (ready := self._readable(0 if self._heard else seconds)):
            for connection in ready:
                self._read(connection)
        return self.take_heard()

    def take_heard(self) -> list[Message]:
        """The messages that have been read already."""
        heard, self._heard = self._heard, []
        return heard

    def reset(self) -> None:
        """Ends every subscription. The next PING takes a connection past the replies to this."""
        self._confirmed.clear()
        self._heard.clear()
        for connection in self._connections.values():
            commands = self._both_ways("UNSUBSCRIBE", ())
            connection.send_packed_command(connection.pack_commands(commands), check_health=False)

    def disconnect(self) -> None:
        for connection in self._connections.values():
            connection.disconnect()

    def _send(self, verb: str, channels: Collection[bytes]) -> None:
        for some in self._steps(channels):
            self._ask(self._connection_for(some[0]), *self._both_ways(verb, some))

    def _steps(self, channels: Collection[bytes]) -> Iterator[tuple[bytes, ...]]:
        """The channels of a sharded command must all be in one slot."""
        for _, same in groupby(sorted(channels, key=self._slot), self._slot):
            yield from batched(same, STEP)

    def _slot(self, channel: bytes) -> int:
        return key_slot(channel) if self.sharded else 0

    def _both_ways(self, verb: str, channels: tuple[bytes, ...]) -> list[tuple[object, ...]]:
        return [(each, *channels) for each in ((verb, f"S{verb}") if self.sharded else (verb,))]

    def _connection_for(self, channel: bytes) -> Connection:
        slot = self._slot(channel)
        if slot not in self._slots:
            address = self._addresses.get(slot)
            if address not in self._connections:
                new = self._server.connect(channel)
                self._addresses[slot] = address = (new.host, new.port) if self.sharded else None
                if self._connections.setdefault(address, new) is not new:
                    new.disconnect()
            self._slots[slot] = self._connections[address]
        return self._slots[slot]

    def _ask(self, connection: Connection, *commands: tuple[object, ...]) -> None:
        packed = connection.pack_commands([*commands, ("PING",)])
        connection.send_packed_command(packed, check_health=False)
        while self._read(connection):
            pass

    def _readable(self, seconds: float) -> list[Connection]:
        connections = list(self._connections.values())
        if len(connections) == 1:
            return connections if connections[0].can_read(seconds) else []
        # A reply may be in a connection's buffer already, where no selector would see it.
        if (ready := [each for each in connections if each.can_read(0)]) or not seconds:
            return ready
        with selectors.DefaultSelector() as selector:
            for each in connections:
                selector.register(each._sock, selectors.EVENT_READ)
            selector.select(seconds)
        return self._readable(0)

    def _read(self, connection: Connection) -> bool:
        """Returns False for the answer to PING."""
        try:
            reply = connection.read_response()
        except exceptions.MovedError:
            self._addresses.clear()
            raise
        match reply:
            case b"PONG" | [b"pong", _]:
                return False
            case [b"message" | b"smessage", channel, data] | [b"pmessage", _, channel, data]:
                self._heard.append(Message(channel, data))
            case [b"ssubscribe", channel, _]:
                self._confirmed.add(channel)
            case [b"sunsubscribe", channel, _] if channel in self._confirmed:
                self._addresses.clear()
                raise exceptions.ConnectionError("The slot of a channel has moved to another node.")
        return True
