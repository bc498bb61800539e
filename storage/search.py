"""The life of a RediSearch index, and the tokens that `lua/search_tokens.lua` gives it."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import Enum
from hashlib import sha1
from importlib.util import find_spec
from typing import Any, NamedTuple

from .config import Config
from .errors import ConfigError, Refused, Stale
from .keys import Partition
from .layout import Search
from .ledger import Located
from .record import to_bytes
from .scripts import Command, Script
from .server import Server
from .table import STALE, Table
from .topology import database

QUERY, DECLARE = Script("search_query"), Script("search_declare")
READINESS = Script("search_readiness")

RANK, TOO_LONG = "rank", "long"
_NO_INDEX = re.compile("unknown index|no such index|index not found", re.IGNORECASE)  # by version


def tag_token(value: str | None) -> str:
    if value is None:
        return "null"
    data = to_bytes(value)
    return "x" + data.hex() if len(data) <= 31 else "h" + sha1(data).hexdigest()


def letter_token(letter: str) -> str:
    """A trigram's token is `t` and three of these."""
    if letter.isascii() or letter in "ıſ":
        letter = letter.upper()
    return letter if re.fullmatch("[A-Z0-9]", letter) else to_bytes(letter).hex()


class Obstacle(Enum):
    """What keeps these settings from using RediSearch."""

    EXTRA = 'The driver "redis_om" needs its extra: pip install "resultql[redis-om]".'
    DATABASE = "RediSearch indexes only database 0. End the URL with /0."
    CLUSTER = "RediSearch cannot be used on Redis Cluster. Use the indexed driver without SEARCH."
    MODULE = (
        "This server has no RediSearch, or this user may not run FT commands. "
        "Use Redis 8 or Redis Stack, or the indexed driver without SEARCH."
    )


def obstacles(server: Server) -> Iterator[Obstacle]:
    """Those that need no connection come first."""
    config = server.config
    if config.driver != "redis_om" and not config.search:
        return
    if _lacks_extra(config):
        yield Obstacle.EXTRA
    if database(config):
        yield Obstacle.DATABASE
    if server.clustered:
        yield Obstacle.CLUSTER
    elif _index_names(server) is None:
        yield Obstacle.MODULE


def _lacks_extra(config: Config) -> bool:
    return config.driver == "redis_om" and not find_spec("redis_om")


def _index_names(server: Server) -> list[bytes] | None:
    with suppress(Refused):
        return list(server.call(Command(b"", ("FT._LIST",))))
    return None


def drop_retired(table: Table, partition: Partition) -> None:
    names = [] if table.server.clustered else _index_names(table.server) or []
    (current,) = table.layouts([partition])  # read second, so that it knows of any new index
    live = {partition.index(index.name) for index in current.indexes} if current else set()
    for name in names:
        if name.startswith(partition.indexes) and name not in live:
            with suppress(Refused):  # another rebuild was quicker
                table.server.call(Command(name, ("FT.DROPINDEX", name)))


class State(Enum):
    READY = "it is ready"
    INDEXING = "it is still being built"
    PARTIAL = "it could not take in every record"


class Answer(NamedTuple):
    total: int
    hits: list[tuple[int, bytes]]  # sort key and id


class SearchKeys(Located):
    """It can be searched once `prepare` has found it ready."""

    def __init__(self, table: Table, partition: Partition, index: Search) -> None:
        super().__init__(partition, index)
        self.table, self.index = table, index
        self.evicted = 0  # records that the partition's ledger still counts

    def prepare(self, patience: float) -> State:
        """Declare the index if the server lacks it, and then wait a while for it to fill."""
        with suppress(Stale):
            return self._state()
        self._run([DECLARE(self.partition.script_keys, self.name, *self._schema())])
        deadline = time.monotonic() + patience
        while (state := self._state()) is State.INDEXING and time.monotonic() < deadline:
            time.sleep(0.02)
        return state

    def search(self, queries: Sequence[str], count: int = 0, *sort: str) -> list[Answer]:
        """The server's cap may allow fewer than `count` hits. The totals are always right."""
        header = (self.name, self._generation)
        keys = self.partition.script_keys
        replies = self._run([QUERY(keys, *header, query, count, *sort) for query in queries])
        if self.table.server.faults != self._faults:
            raise Stale("Redis restarted or moved during a search.")
        return [
            Answer(total, [*zip(map(int, map(float, rest[::2])), rest[1::2], strict=True)])
            for total, *rest in replies
        ]

    def _state(self) -> State:
        (reply,) = self._run([READINESS(self.partition.script_keys, self.name)])
        state, self._generation, self.evicted = reply
        self._faults = self.table.server.faults
        return State[state.decode()]

    def _run(self, commands: Sequence[Command]) -> list[Any]:
        try:
            replies = self.table.server.run(commands)
        except Refused as error:
            if not _NO_INDEX.search(str(error)):
                raise
            replies = [STALE]
        if STALE in replies:
            raise Stale("The search index was dropped or replaced while it was being read.")
        return replies

    def _schema(self) -> list[str]:
        index = self.index
        stored = {f"num_{alias}": alias for alias in index.numbers}  # the rest are tokens
        tags, numbers = [f"tag_{alias}" for alias in index.tags], [*stored, RANK]
        if _lacks_extra(self.table.config):
            raise ConfigError(Obstacle.EXTRA.value)
        if self.table.config.driver == "redis_om":
            from .om import declarations

            parts = declarations(tags, numbers)
        else:
            parts = [f"{name} TAG CASESENSITIVE" for name in tags]
            parts += [f"{name} NUMERIC SORTABLE" for name in numbers]
        parts += ["deadline NUMERIC", *(f"tri_{x} TAG CASESENSITIVE" for x in index.texts)]
        words: list[str] = []
        for attribute, *options in map(str.split, parts):
            words += (stored.get(attribute, f"{self.name}:{attribute}"), "AS", attribute, *options)
        return words
