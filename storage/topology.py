"""Which server holds a key: the one server, the primary that Sentinel names, or a cluster node.

redis-py makes the connections. Its Sentinel and cluster clients are not used, as they retry by
their own rules, cannot be hurried, and in some releases put passwords in their errors.
"""

import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from math import inf
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from redis import ConnectionPool, exceptions
from redis.backoff import NoBackoff
from redis.connection import SSLConnection, parse_url
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot
from redis.retry import Retry

from .config import PARSERS, Config
from .errors import ConfigError, Refused

type Connection = Any  # redis-py's connection classes are untyped
type Arguments = dict[str, Any]

DEFAULTS: Arguments = {"socket_connect_timeout": 2.0, "socket_timeout": 10.0}
# Replies are read as RESP2 bytes, and retrying is `Server`'s job.
FIXED: Arguments = {"protocol": 2, "decode_responses": False, "retry": Retry(NoBackoff(), 0)}

OLDEST_SERVER = 7
MAX_IDLE_CONNECTIONS = 32
LONGEST_ASK = 10.0  # seconds, where connecting has no timeout
# After a planned failover the old primary accepts writes, which are then lost, until Sentinel gets
# round to demoting it. So a busy process asks this often, in seconds, and not only after a fault.
SENTINEL_LEASE = 0.25


class Node:
    """One server, and the connections to it that are not in use. A `timeout` only ever shortens."""

    def __init__(self, arguments: Arguments) -> None:
        self.arguments = arguments
        self.idle: list[Connection] = []
        try:
            pool = ConnectionPool(**{**arguments, "max_connections": None})  # see rationing.py
            self._make: Callable[..., Connection] = partial(
                pool.connection_class, **pool.connection_kwargs
            )
            self._make()
        except (TypeError, ValueError, exceptions.RedisError) as error:
            reason = str(error).rpartition("() ")[2]
            raise ConfigError(f"URL or OPTIONS do not suit redis-py: {reason}.") from None

    def __str__(self) -> str:
        return str(self.arguments.get("path") or "{host}:{port}".format_map(self.arguments))

    def connect(self, timeout: float | None) -> Connection:
        shorter = {x: min(self.arguments[x] or inf, timeout) for x in DEFAULTS} if timeout else {}
        connection = self._make(**shorter)
        connection.connect()
        return connection

    def borrow(self, timeout: float | None) -> Connection:
        """One that was made in a hurry has short timeouts for good, and suits only the hurried."""
        try:
            connection = self.idle.pop()
        except IndexError:
            return self.connect(timeout)
        if timeout or connection.socket_timeout == self.arguments["socket_timeout"]:
            return connection
        connection.disconnect()
        return self.connect(timeout)

    def give_back(self, connection: Connection) -> None:
        if len(self.idle) < MAX_IDLE_CONNECTIONS:
            self.idle.append(connection)
        else:
            connection.disconnect()

    def expect(self, connection: Connection, timeout: float) -> None:
        """Wait for a reply to begin."""
        if not connection.can_read(min(connection.socket_timeout or inf, timeout)):
            raise exceptions.TimeoutError(f"Timeout reading from {self}")

    def ask(self, timeout: float | None, *arguments: object) -> Any:
        """A question that a live server answers as soon as it would accept a connection."""
        timeout = min(self.arguments["socket_connect_timeout"] or LONGEST_ASK, timeout or inf)
        connection = self.borrow(timeout)
        try:
            connection.send_command(*arguments, check_health=False)
            self.expect(connection, timeout)
            reply = connection.read_response()
        except BaseException:
            connection.disconnect()
            self.idle = []
            raise
        self.give_back(connection)
        return reply


class Topology:
    """Connects to nothing until `refresh`, which is due whenever the clock is past `good_until`."""

    def __init__(self, config: Config) -> None:
        self.good_until = 0.0
        self.clustered = False
        self.upsets = 0  # faults, and changes of primary
        self._owners: list[Node] = []  # the primary, or one for each slot
        self._sentinel: tuple[str, int] | None = None  # the primary's name, and the least peers
        self._nodes: dict[tuple[str, int], Node] = {}
        urls = split(config.url)
        self._arguments = connection_arguments(urls[0], config)
        if config.url.startswith("sentinel://"):
            self._guides = self._sentinels([connection_arguments(url, config) for url in urls])
            Node(self._arguments)
        else:
            self._guides = [Node(self._arguments)]
        self._seeds = list(self._guides)

    def _sentinels(self, each: list[Arguments]) -> list[Node]:
        """As in Celery, the URLs name the sentinels but their password is the primary's."""
        primary = self._arguments
        if not (name := primary.pop("master_name", None)):
            raise ConfigError('A sentinel:// URL needs "OPTIONS": {"master_name": "mymaster"}.')
        own, peers = primary.pop("sentinel_kwargs", None), primary.pop("min_other_sentinels", None)
        if not isinstance(own := own or {}, Mapping) or not str(peers or 0).isdecimal():
            raise ConfigError("sentinel_kwargs must be a dict, and min_other_sentinels a number.")
        self._sentinel = (name, int(peers or 0))
        shared = {key: primary[key] for key in primary if key.startswith(("ssl_", "socket_"))}
        shared["ssl"] = primary.get("connection_class") is SSLConnection or None
        arguments = _normal({**shared, **own, **FIXED})
        return [Node({**arguments, "host": one["host"], "port": one["port"]}) for one in each]

    @property
    def known(self) -> bool:
        return bool(self._owners)

    def node(self, key: bytes) -> Node:
        owners = self._owners
        return owners[key_slot(key)] if len(owners) > 1 else owners[0]

    def at(self, host: str, port: int) -> Node:
        if (known := self._nodes.get((host, port))) is None:
            known = self._nodes[host, port] = Node({**self._arguments, "host": host, "port": port})
        return known

    def doubt(self) -> None:
        """After a fault. Whoever gave the last answer may be cut off, so another is asked first."""
        self.good_until = 0.0
        self.upsets += 1
        self._guides = self._guides[1:] + self._guides[:1]

    def refresh(self, timeout: float | None) -> None:
        """If nobody answers, what was known before is worth a try."""
        started, before = time.monotonic(), self._owners
        try:
            if not (self._sentinel or self._owners):
                self._greet(self._guides[0], timeout)
            if self._sentinel:
                self._owners = [self._first_answer(self._primary, timeout)]
            elif self.clustered:
                self._owners = self._first_answer(self._slots, timeout)
            else:
                self._owners = self._guides
        except exceptions.RedisError:
            if not self._owners:
                raise
        self.upsets += bool(before) and before != self._owners
        now = time.monotonic()  # slow sentinels are asked less often
        self.good_until = now + max(SENTINEL_LEASE, 10 * (now - started)) if self._sentinel else inf

    def _greet(self, node: Node, timeout: float | None) -> None:
        hello = node.ask(timeout, "HELLO", 2)
        version, mode = (hello[hello.index(name) + 1].decode() for name in (b"version", b"mode"))
        if mode == "sentinel":
            raise ConfigError(f"{node} is a sentinel, so its URL must start with sentinel://.")
        if int(version.partition(".")[0]) < OLDEST_SERVER:
            raise Refused(
                f"Redis at {node} is version {version}. "
                f"ResultQL needs Redis {OLDEST_SERVER}.0 or later, or Valkey."
            )
        self.clustered = mode == "cluster"

    def _first_answer[T](self, ask: Callable[[Node, float | None], T], timeout: float | None) -> T:
        *others, last = guides = self._guides
        for position, guide in enumerate(others):
            with suppress(exceptions.RedisError):
                self._guides = guides[position:] + guides[:position]
                return ask(guide, timeout)
        self._guides = [last, *others]
        return ask(last, timeout)

    def _primary(self, sentinel: Node, timeout: float | None) -> Node:
        assert self._sentinel
        name, least_peers = self._sentinel
        if not (address := sentinel.ask(timeout, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", name)):
            raise exceptions.ResponseError(f"The sentinel at {sentinel} knows no master {name!r}.")
        if least_peers and len(sentinel.ask(timeout, "SENTINEL", "SENTINELS", name)) < least_peers:
            raise exceptions.ConnectionError(f"The sentinel at {sentinel} has too few peers.")
        primary = self.at(address[0].decode(), int(address[1]))
        if not self._owners:
            self._greet(primary, timeout)
        return primary

    def _slots(self, guide: Node, timeout: float | None) -> list[Node]:
        owners = [guide] * REDIS_CLUSTER_HASH_SLOTS  # which will say that a slot is not served
        members = []
        for first, last, *copies in guide.ask(timeout, "CLUSTER", "SLOTS"):
            nodes = [
                self.at(host.decode() if host else guide.arguments["host"], port)
                for host, port, *_ in copies
            ]
            owners[first : last + 1] = nodes[:1] * (last + 1 - first)
            members += nodes
        self._guides = list(dict.fromkeys((guide, *members, *self._seeds)))
        return owners


def validate(config: Config) -> None:
    """Raises ConfigError for a URL or options that no connection could be made with."""
    connection_limit(config)
    Topology(config)


def connection_arguments(url: str, config: Config) -> Arguments:
    """redis-py's arguments for a URL in its own spelling or in Celery's."""
    spelt = re.sub(r"^(redis\+)?socket://", "unix://", url).replace("virtual_host=", "db=")
    try:
        parsed = parse_url(spelt.replace("sentinel://", "redis://", 1))  # type: ignore[no-untyped-call]
        if not spelt.startswith("unix://"):
            # redis-py would take the first half of such a password for the host and port.
            parts = urlsplit(spelt)
            if "@" in parts.fragment + parts.query.partition("=")[0]:
                raise ValueError
            int(parts.path.strip("/") or 0)
    except ValueError:
        raise ConfigError(
            f"URL {masked(url)} cannot be read. Check its port, database number and options, and "
            "percent-encode any / ? or # in the password."
        ) from None
    address = {"host": "localhost", "port": 26379 if url.startswith("sentinel") else 6379}
    defaults = DEFAULTS if "path" in parsed else DEFAULTS | address
    return _normal({**defaults, **config.options, **parsed, **FIXED})


def _normal(arguments: Arguments) -> Arguments:
    """Timeouts may be text. Any `ssl_` argument asks for TLS, unless `ssl` is False."""
    for name in DEFAULTS:
        if arguments[name] is not None:
            try:
                arguments[name] = PARSERS["RETRY_FOR"](arguments[name]) or None
            except ValueError as error:
                raise ConfigError(f"{name} {error}") from None
    if (secure := arguments.pop("ssl", None)) is False and "connection_class" not in arguments:
        return {name: value for name, value in arguments.items() if not name.startswith("ssl_")}
    if isinstance(required := arguments.get("ssl_cert_reqs"), str):
        arguments["ssl_cert_reqs"] = required.lower().removeprefix("cert_")
    if secure or any(name.startswith("ssl_") for name in arguments):
        arguments["connection_class"] = SSLConnection
    return arguments


def split(url: str) -> list[str]:
    """Several sentinels share one URL."""
    if not url.startswith("sentinel://"):
        return [url]
    return re.split(r"\s*;\s*(?=sentinel://)", url.rstrip("; "))


def masked(url: str) -> str:
    """The URL, or the list of Sentinel URLs, without any password."""
    hidden = (re.sub(r"(password=)[^&]*", r"\1**", part) for part in split(url))
    return ";".join(re.sub(r"(?s)://([^:@/]*:)?.*@", r"://\1**@", part) for part in hidden)


def connection_limit(config: Config) -> int:
    """`max_connections`, from the URL or the options. 0 for none."""
    asked = dict(parse_qsl(split(config.url)[0].partition("?")[2]))
    limit = asked.get("max_connections", config.options.get("max_connections")) or 0
    if not str(limit).strip().isdecimal():
        raise ConfigError(f"max_connections must be a whole number, not {limit!r}.")
    return int(limit)


def database(config: Config) -> int:
    return int(connection_arguments(split(config.url)[0], config).get("db", 0))


def socket_timeout(config: Config) -> float:
    """The seconds for which a reply is awaited. 0 for no limit."""
    return float(connection_arguments(split(config.url)[0], config)["socket_timeout"] or 0)
