"""A real RediSearch for tests: the server in RESULTQL_TEST_SEARCH_URL, or one that they start."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path
from unittest import mock
from uuid import uuid4

import pytest
import redis

from resultql.cli.local_server import LocalServer
from tests.needs import lacking

SCRIPT = Path(__file__).with_name("redis_stack.sh")
CAP = 10  # hits to a search, so that a few rows go past it


@contextmanager
def stack(module_arguments, *options):
    prepared = subprocess.run([SCRIPT, "--prepare"], capture_output=True, text=True)
    if prepared.returncode:
        lacking(f"No RediSearch. Set RESULTQL_TEST_SEARCH_URL. {prepared.stderr[-300:]}")
    with (
        mock.patch.dict(os.environ, REDISEARCH_ARGS=module_arguments),
        LocalServer(*options, program=[str(SCRIPT)]) as running,
    ):
        yield running.url


@pytest.fixture(scope="session")
def search_url():
    """A server of our own is as hostile as a server can be set: a tiny cap and a tiny timeout."""
    if given := os.environ.get("RESULTQL_TEST_SEARCH_URL"):
        yield given
    else:
        with stack(f"MAXSEARCHRESULTS {CAP} TIMEOUT 1") as url:
            yield url


@pytest.fixture
def search_client(search_url):
    with redis.Redis.from_url(search_url, protocol=2) as connected:
        yield connected


@pytest.fixture
def search_options(search_url, search_client):
    prefix = f"test-{uuid4().hex[:8]}"
    yield {"URL": search_url, "KEY_PREFIX": prefix, "RETRY_FOR": 2, "SLOW_QUERY": 0}
    empty(search_client, prefix)


def search_indexes(client, prefix):
    searches = any(module[b"name"] == b"search" for module in client.module_list())
    names = client.execute_command("FT._LIST") if searches else []
    return [name for name in names if name.startswith(prefix.encode())]


def empty(client, prefix):
    """The server may be someone's own, so it is never flushed."""
    for name in search_indexes(client, prefix):
        client.execute_command("FT.DROPINDEX", name)
    if keys := client.keys(f"{prefix}:*"):
        client.delete(*keys)
