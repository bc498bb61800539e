from uuid import uuid4

import pytest

from resultql.cli.local_server import LocalServer
from tests.integration.operations.deployments import Cluster, Sentinels
from tests.integration.operations.probes import using


@pytest.fixture
def durable(server_program):
    """A server of this test's own that syncs every write, with the models pointed at it."""
    syncing = ("--appendonly", "yes", "--appendfsync", "always")
    with LocalServer(*syncing, program=server_program) as server, using({"URL": server.url}):
        yield server


@pytest.fixture
def sentinels(server_program, tmp_path):
    with Sentinels(server_program, tmp_path) as group:
        yield group.start()


@pytest.fixture(scope="session")
def _cluster(server_program):
    with Cluster(server_program) as cluster:
        yield cluster.start()


@pytest.fixture
def cluster(_cluster):
    """With the models pointed at an empty store on it. Tests leave every slot served."""
    _cluster.options = {"URL": _cluster.url, "KEY_PREFIX": f"test-{uuid4().hex[:8]}"}
    with using(_cluster.options):
        yield _cluster
    for client in _cluster.clients:
        client.flushall()
