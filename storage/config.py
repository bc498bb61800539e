"""The settings, checked once and frozen."""

import difflib
import keyword
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Self

from .errors import ConfigError
from .schema import RESERVED_NAMES

DRIVERS = ("indexed", "raw", "keyed", "redis_om")
SCHEMES = ("redis", "rediss", "unix", "socket", "redis+socket", "sentinel")
MAX_PARTITIONS = 256


@dataclass(frozen=True)
class Config:
    """Each attribute is the setting of the same name in upper case. Times are in seconds."""

    url: str = field(default="redis://localhost:6379/0", repr=False)
    options: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)
    retry_for: float = 20.0
    driver: str = "indexed"
    key_prefix: str = "resultql"
    partitions: int | None = None
    result_ttl: float | None = None
    search: str | None = None
    search_max_text: int = 4096
    search_max_candidates: int = 50_000
    tags: tuple[str, ...] = ()
    allow_edits: bool = False
    track_pending: bool = True
    capture_arguments: bool = True
    max_result_bytes: int = 64 * 2**20
    slow_query: float = 1.0
    column_cache_bytes: int = 256 * 2**20

    @classmethod
    def parse(cls, settings: object, **fallbacks: Any) -> Self:
        """Check a user's settings. Raises one ConfigError that lists every problem."""
        if settings is None:
            return cls(**fallbacks)
        if not isinstance(settings, Mapping):
            raise ConfigError('The settings must be a dict, such as {"URL": "redis://host/0"}.')
        values = fallbacks
        problems = []
        for key, value in settings.items():
            if key not in PARSERS:
                problems.append(f"{key!r} is not a setting. {_suggest(key, PARSERS)}")
            elif value is not None:
                try:
                    values[key.lower()] = PARSERS[key](value)
                except ValueError as error:
                    problems.append(f"{key} {error}")
        if problems:
            raise ConfigError(*problems)
        if str(values.get("url")).startswith("sentinel://"):
            values.setdefault("retry_for", 60.0)  # sentinels take 30 s to give a primary up
        return cls(**values)


def _suggest(given: object, known: Iterable[str]) -> str:
    spelling = {name.lower(): name for name in known}
    if close := difflib.get_close_matches(str(given).lower(), spelling, n=1):
        return f"Did you mean {spelling[close[0]]!r}?"
    return f"Choose from {', '.join(spelling.values())}."


def _one_of(*choices: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        if (choice := str(value).strip().lower()) not in choices:
            raise ValueError(f"cannot be {value!r}. {_suggest(value, choices)}")
        return choice

    return parse


def _url(value: object) -> str:
    url = str(value).strip()
    if url.partition("://")[0] not in SCHEMES or "://" not in url:
        raise ValueError("must start with redis://, rediss://, unix:// or sentinel://.")
    return url


def _options(value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError("must be a dict of redis-py connection arguments.")
    return dict(value)


def _prefix(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[^\s{}]+", value):
        raise ValueError(f"must be text without spaces or braces, not {value!r}.")
    return value


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"must be True or False, not {value!r}.")
    return value


def _whole(most: int) -> Callable[[object], int]:
    def parse(value: object) -> int:
        if not str(value).strip().isdecimal() or not 1 <= int(str(value)) <= most:
            raise ValueError(f"must be a whole number from 1 to {most:,}, not {value!r}.")
        return int(str(value))

    return parse


def _seconds(value: object) -> float:
    text = str(value.total_seconds() if isinstance(value, timedelta) else value).strip()
    if not re.fullmatch(r"\d{1,10}(\.\d*)?", text):
        raise ValueError(f"must be a number of seconds or a timedelta, not {value!r}.")
    return float(text)


def _tags(value: object) -> tuple[str, ...]:
    if not isinstance(value, list | tuple):
        raise ValueError(f'must be a list of names, such as ["tenant"], not {value!r}.')
    for name in value:
        if not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", str(name)) or keyword.iskeyword(name):
            raise ValueError(f"holds {name!r}. Use a lower-case field name, such as 'tenant_id'.")
        if name in RESERVED_NAMES:
            raise ValueError(f"holds {name!r}, which is already in use. Choose another name.")
    return tuple(dict.fromkeys(value))


PARSERS: dict[str, Callable[[object], object]] = {
    "URL": _url,
    "OPTIONS": _options,
    "RETRY_FOR": _seconds,
    "DRIVER": _one_of(*DRIVERS),
    "KEY_PREFIX": _prefix,
    "PARTITIONS": _whole(MAX_PARTITIONS),
    "RESULT_TTL": lambda value: _seconds(value) or None,
    "SEARCH": _one_of("redisearch"),
    "SEARCH_MAX_TEXT": _whole(2**20),
    "SEARCH_MAX_CANDIDATES": _whole(10**7),
    "TAGS": _tags,
    "ALLOW_EDITS": _flag,
    "TRACK_PENDING": _flag,
    "CAPTURE_ARGUMENTS": _flag,
    "MAX_RESULT_BYTES": _whole(500 * 2**20),
    "SLOW_QUERY": _seconds,
    "COLUMN_CACHE_BYTES": _whole(2**40),
}
