"""Which server holds a key: the one server, the primary that Sentinel names, or a cluster node."""

import re
from typing import Any, Protocol

from redis import ConnectionPool, RedisCluster
from redis.backoff import NoBackoff
from redis.connection import SSLConnection, parse_url
from redis.retry import Retry
from redis.sentinel import Sentinel, SentinelConnectionPool

from .config import Config
from .errors import ConfigError

DEFAULTS: dict[str, Any] = {"socket_connect_timeout": 2.0, "socket_timeout": 10.0}
# Replies are read as RESP2 bytes, and retrying is `Server`'s job.
FIXED: dict[str, Any] = {"protocol": 2, "decode_responses": False, "retry": Retry(NoBackoff(), 0)}


class Topology(Protocol):
    clustered: bool

    def pool(self, key: bytes) -> ConnectionPool: ...

    def refresh(self) -> None:
        """Learn again where keys are, after a failure."""


class Single:
    """One primary. A Sentinel pool asks where it is whenever it connects."""

    clustered = False

    def __init__(self, pool: ConnectionPool) -> None:
        self._pool = pool

    def pool(self, key: bytes) -> ConnectionPool:
        return self._pool

    def refresh(self) -> None:
        pass


class Cluster:
    clustered = True

    def __init__(self, arguments: dict[str, Any]) -> None:
        arguments = dict(arguments)
        if arguments.pop("db", 0):
            raise ConfigError("Redis Cluster has only database 0. End the URL with /0.")
        secure = arguments.pop("connection_class", None) is SSLConnection
        self._client = RedisCluster(
            **{"port": 6379, **arguments}, ssl=secure, require_full_coverage=False
        )

    def pool(self, key: bytes) -> ConnectionPool:
        node = self._client.get_node_from_key(key)  # type: ignore[no-untyped-call]
        pool: ConnectionPool = self._client.get_redis_connection(node).connection_pool
        return pool

    def refresh(self) -> None:
        self._client.nodes_manager.initialize()


def discover(config: Config) -> Topology:
    """Connect to the configured URL and find out what is behind it."""
    if config.url.startswith("sentinel://"):
        return Single(_sentinel_pool(config))
    arguments = connection_arguments(config.url, config)
    pool = ConnectionPool(**arguments)
    connection = pool.connection_class(**pool.connection_kwargs)
    try:
        connection.send_command("HELLO", 2)  # type: ignore[no-untyped-call]
        hello = connection.read_response()
    finally:
        connection.disconnect()  # type: ignore[no-untyped-call]
    mode = hello[hello.index(b"mode") + 1]
    return Cluster(arguments) if mode == b"cluster" else Single(pool)


def connection_arguments(url: str, config: Config) -> dict[str, Any]:
    """redis-py's arguments for a URL in its own spelling or in Celery's."""
    url = re.sub(r"^(redis\+)?socket://", "unix://", url).replace("virtual_host=", "db=")
    try:
        parsed = parse_url(url.replace("sentinel://", "redis://", 1))  # type: ignore[no-untyped-call]
    except ValueError:
        raise ConfigError(
            f"URL {masked(url)} cannot be read. Check its port and options, and percent-encode "
            "any / ? or # in the password."
        ) from None
    arguments = {**DEFAULTS, **config.options, **parsed, **FIXED}
    if isinstance(required := arguments.get("ssl_cert_reqs"), str):
        arguments["ssl_cert_reqs"] = required.lower().removeprefix("cert_")
    if arguments.pop("ssl", False) or any(name.startswith("ssl_") for name in arguments):
        arguments["connection_class"] = SSLConnection
    return arguments


def _sentinel_pool(config: Config) -> ConnectionPool:
    """As in Celery, the URLs name the sentinels but their password and database the primary's."""
    each = [connection_arguments(url.strip(), config) for url in config.url.split(";") if url]
    addresses = [(one.pop("host", "localhost"), one.pop("port", 26379)) for one in each]
    primary = each[0]
    if not (name := primary.pop("master_name", None)):
        raise ConfigError('A sentinel:// URL needs "OPTIONS": {"master_name": "mymaster"}.')
    primary["ssl"] = primary.pop("connection_class", None) is SSLConnection
    shared = {key: primary[key] for key in primary if key.startswith(("ssl", "socket_", "retry"))}
    own = primary.pop("sentinel_kwargs", None) or {}
    sentinel = Sentinel(  # type: ignore[no-untyped-call]
        addresses, primary.pop("min_other_sentinels", 0), sentinel_kwargs={**shared, **own}
    )
    if not primary["ssl"]:
        del primary["ssl"]
    return SentinelConnectionPool(name, sentinel, **primary)  # type: ignore[no-untyped-call]


def masked(url: str) -> str:
    """The URL, or the list of Sentinel URLs, without any password."""
    parts = re.split(r";(?=\s*sentinel://)", url)
    hidden = (re.sub(r"(://[^:@/]*):.*@", r"\1:**@", part, flags=re.DOTALL) for part in parts)
    return ";".join(re.sub(r"(password=)[^&]*", r"\1**", part) for part in hidden)


def database(config: Config) -> int:
    return int(connection_arguments(config.url.split(";sentinel")[0], config).get("db", 0))
