"""Every test gets its own key prefix on a real server that this process starts."""

import os
from uuid import uuid4

import django
import pytest
import redis
from django.core.management import call_command
from django.test import override_settings
from hypothesis import HealthCheck, Phase
from hypothesis import settings as hypothesis

from resultql.cli.local_server import LocalServer, embedded_valkey
from resultql.storage.config import Config
from resultql.storage.store import open_store

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
django.setup()
del os.environ["DJANGO_SETTINGS_MODULE"]  # subprocesses choose their own

RELAXED = {"deadline": None, "suppress_health_check": list(HealthCheck), "database": None}
# Shrinking a failure can take minutes, so only the long profile does it.
NO_SHRINKING = (Phase.explicit, Phase.generate)
hypothesis.register_profile("quick", derandomize=True, phases=NO_SHRINKING, **RELAXED)
hypothesis.register_profile("long", max_examples=3000, derandomize=False, **RELAXED)
hypothesis.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(scope="session")
def server_program():
    """What starts a server. RESULTQL_TEST_SERVER=valkey runs the suite on Valkey."""
    return [embedded_valkey()] if os.environ.get("RESULTQL_TEST_SERVER") == "valkey" else []


@pytest.fixture(scope="session")
def server(server_program):
    with LocalServer(program=server_program) as running:
        yield running


@pytest.fixture
def client(server):
    with redis.Redis.from_url(server.url, protocol=2) as connected:
        yield connected


@pytest.fixture
def options(server, client):
    """The value of DJANGO_CELERY_RESULTS_REDIS for this test. The server starts out empty."""
    client.flushall()
    yield {"URL": server.url, "KEY_PREFIX": f"test-{uuid4().hex[:8]}", "RETRY_FOR": 2}
    client.flushall()


@pytest.fixture
def store(options):
    return open_store(Config.parse(options))


@pytest.fixture
def orm(options, store):
    """Points the models and the Celery backend at this test's store, which it returns."""
    with override_settings(DJANGO_CELERY_RESULTS_REDIS=options):
        yield store


@pytest.fixture(scope="session")
def sql():
    """The tables of the SQLite database. Tests remove the rows that they add."""
    call_command("migrate", verbosity=0)
