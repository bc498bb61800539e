"""System checks. Only those of `check --deploy` talk to Redis."""

import difflib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.core.checks import CheckMessage, Error, Warning

from resultql.celery_integration.settings import (
    SETTING,
    check_one_store,
    django_config,
    project_backend_url,
)
from resultql.storage.audit import shortfall
from resultql.storage.errors import ConfigError, Refused, StoreError
from resultql.storage.scripts import Command
from resultql.storage.server import patience
from resultql.storage.store import Store, open_store
from resultql.storage.topology import validate

PATIENCE = 2.0  # seconds


def check_settings(**kwargs: Any) -> list[CheckMessage]:
    messages: list[CheckMessage] = []
    try:
        validate(django_config())
        if url := project_backend_url():
            check_one_store(url, getattr(settings, "CELERY_RESULT_BACKEND_TRANSPORT_OPTIONS", None))
    except ConfigError as error:
        messages += (Error(each, obj=SETTING, id="resultql.E001") for each in error.problems)
    if not hasattr(settings, SETTING):
        for name in difflib.get_close_matches(SETTING, dir(settings), cutoff=0.85):
            hint = f"Did you mean {SETTING}? Until then ResultQL uses its defaults."
            messages.append(Warning("Nothing reads this setting.", hint, name, "resultql.W001"))
    return messages


def check_deployment(**kwargs: Any) -> list[CheckMessage]:
    token = patience.set(PATIENCE)
    try:
        store = open_store(django_config())
        return [*_check_servers(store), *_check_tables(store)]
    except ConfigError as error:  # unless it took the server to tell, it is reported already
        return [] if check_settings() else [Error(str(error), obj=SETTING, id="resultql.E001")]
    except StoreError as error:
        return [Error(str(error), obj=SETTING, id="resultql.E002")]
    finally:
        patience.reset(token)


def _check_servers(store: Store) -> Iterator[CheckMessage]:
    for address, key in store.server.primaries().items():
        where = f"Redis at {address}"
        with suppress(Refused):  # hosted servers and ACLs often withhold INFO or CONFIG
            text = store.server.call(Command(key, ("INFO",))).decode(errors="replace")
            info = dict(line.split(":", 1) for line in text.splitlines() if ":" in line)
            if info.get("role") == "slave":
                hint = "Point URL at the primary, or at the sentinels."
                yield Error("It is a read-only replica.", hint, where, "resultql.E003")
            policy = info.get("maxmemory_policy", "noeviction")
            if policy != "noeviction" and info.get("maxmemory") != "0":
                yield Warning(
                    f"When it is full, the policy {policy} drops results without a word.",
                    "Set maxmemory-policy to noeviction, and let results expire.",
                    where,
                    "resultql.W002",
                )
            if info.get("aof_enabled") == "0":
                saves = store.server.call(Command(key, ("CONFIG", "GET", "save")))
                if saves == [b"save", b""]:
                    message = "It has no persistence, so a restart loses every result."
                    yield Warning(message, "Set appendonly to yes.", where, "resultql.W003")


def _check_tables(store: Store) -> Iterator[CheckMessage]:
    for name, table in store.tables.items():
        if problem := shortfall(table):
            yield Warning(
                f"For {name} results, {problem}. Answers are right, but may be slow.",
                "Run manage.py celery_results_redis_rebuild_index.",
                SETTING,
                "resultql.W004",
            )
        if (asked := store.config.partitions) and asked != (stored := len(table.partitions)):
            yield Warning(
                f"PARTITIONS is {asked}, but {name} results were first stored with {stored}.",
                f"Set it to {stored}, or start afresh under another KEY_PREFIX.",
                SETTING,
                "resultql.W005",
            )
