"""The keys of Celery's own Redis backend as a source. Nothing is ever unpickled."""

import json
import re
from base64 import b64encode
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import batched, chain
from typing import Any

from celery import states
from kombu.exceptions import DecodeError, EncodeError, SerializerNotInstalled
from redis import ConnectionPool, Redis, RedisError

from resultql.celery_integration.payloads import BINARY, JSON, MSGPACK, Codec, to_json
from resultql.celery_integration.results import exception_name
from resultql.storage.batches import bounded
from resultql.storage.config import Config
from resultql.storage.keys import glob_escape
from resultql.storage.record import to_bytes, to_text
from resultql.storage.schema import GROUPS, TASKS, Role, Schema
from resultql.storage.table import SCAN_STEP
from resultql.storage.topology import connection_arguments, masked

from .loader import Found, SourceError, Unreadable

PREFIXES = {TASKS.name: "celery-task-meta-", GROUPS.name: "celery-taskset-meta-"}
CHORD_COUNTER = re.compile(rb"\.[jts]$")  # these share the groups' prefix
READ_STEP, READ_BYTES = 200, 2**20  # for one MGET
# Our field for each of Celery's keys that is copied as it is.
PLAIN = {
    "traceback": "traceback",
    "name": "task_name",
    "worker": "worker",
    "queue": "queue",
    "retries": "retries",
    "parent_id": "parent_id",
    "group_id": "group_id",
}


class StockRedis:
    def __init__(self, url: str, key_prefix: str, since: datetime | None) -> None:
        config = Config.parse({"URL": url})
        if config.url.startswith("sentinel://"):
            raise SourceError("--from-redis takes the URL of the primary, not of a sentinel.")
        self.client = Redis(
            connection_pool=ConnectionPool(**connection_arguments(config.url, config))
        )
        self.address, self.since = masked(config.url), since
        # Celery joins `global_keyprefix` to its keys in this way.
        self.key_prefix = key_prefix + ("" if key_prefix[-1:] in ":_-." else "_")
        self.codecs = {
            content_type: Codec(name, None, (content_type,))
            for name, content_type in (("json", JSON), ("msgpack", MSGPACK))
        }

    def count(self, schema: Schema) -> None:
        return None

    def rows(self, schema: Schema) -> Iterator[Found | Unreadable]:
        for name, data in self._values(to_bytes(self.key_prefix + PREFIXES[schema.name])):
            if schema.name == GROUPS.name and CHORD_COUNTER.search(name):
                continue
            try:
                found = Found(to_text(name), self._row(schema, data))
            except (ValueError, TypeError, OverflowError, RecursionError, EncodeError) as error:
                yield Unreadable(name.decode(errors="backslashreplace"), str(error))
            else:
                if not self.since or found.values.get("date_done", self.since) >= self.since:
                    yield found

    def _values(self, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
        try:
            keys = self.client.scan_iter(match=glob_escape(prefix) + b"*", count=SCAN_STEP)
            for some in chain.from_iterable(map(self._steps, batched(keys, READ_STEP))):
                for key, data in zip(some, self.client.mget(some), strict=True):
                    if isinstance(data, bytes):  # else it has expired since, or is no string
                        yield key[len(prefix) :], data
        except RedisError as error:
            raise SourceError(f"Cannot read from {self.address}: {error}") from None

    def _steps(self, keys: Sequence[bytes]) -> Iterator[list[bytes]]:
        """The keys in groups whose values are small enough to be read together."""
        pipeline = self.client.pipeline(transaction=False)
        for key in keys:
            pipeline.strlen(key)
        replies = zip(keys, pipeline.execute(raise_on_error=False), strict=True)
        sizes = {key: size if isinstance(size, int) else 0 for key, size in replies}
        return bounded(sizes, READ_STEP, sizes.__getitem__, READ_BYTES)

    def _decode(self, data: bytes) -> tuple[Codec, Any]:
        """The keys do not say how they were serialized."""
        if data.startswith(b"{"):
            return self.codecs[JSON], json.loads(data)  # kombu's typed values stay as they are
        for content_type, codec in self.codecs.items():
            with suppress(DecodeError, SerializerNotInstalled):
                return codec, codec.load(b64encode(data).decode(), content_type, BINARY)
        raise ValueError("It is neither JSON nor msgpack. Pickled results are never loaded.")

    def _row(self, schema: Schema, data: bytes) -> dict[str, Any]:
        codec, meta = self._decode(data)
        if not isinstance(meta, dict) or "result" not in meta:
            raise ValueError("It is not a Celery result.")
        result = meta.pop("result")
        values: dict[str, Any] = {}
        values["result"], values["content_type"], values["content_encoding"] = codec.dump(result)
        if done := meta.pop("date_done", None):
            values["date_created"] = values["date_done"] = _instant(done)
        if schema.name == GROUPS.name:
            return values
        if not (status := meta.pop("status", None)):
            raise ValueError("It has no status.")
        values["status"] = status
        if status in (states.FAILURE, states.RETRY):
            values["exception"] = exception_name(result)
        meta.pop("task_id", None)
        values.update({field: meta.pop(key, None) for key, field in PLAIN.items()})
        for key in ("args", "kwargs"):
            if (arguments := meta.pop(key, None)) is not None:
                values[f"task_{key}"] = to_json(arguments)
        for tag in schema.having(Role.TAG):
            if tag.name not in values and isinstance(meta.get(tag.name), str | int):
                values[tag.name] = str(meta[tag.name])  # a stamp
        values["meta"] = codec.dump(meta).text
        return {name: value for name, value in values.items() if value is not None}


def _instant(given: Any) -> datetime:
    """Older releases of Celery wrote UTC without saying so."""
    given = given.get("__value__") if isinstance(given, dict) else given
    moment = given if isinstance(given, datetime) else datetime.fromisoformat(given)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).astimezone(UTC)
