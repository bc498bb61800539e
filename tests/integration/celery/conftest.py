"""Workers are slow to start, so they live for the session, on a server that no test flushes."""

from uuid import uuid4

import pytest
from celery import _state

from resultql.cli.local_server import LocalServer
from tests.workers import Worker, make_app


@pytest.fixture(scope="session")
def lasting_server(server_program):
    with LocalServer(program=server_program) as running:
        yield running


def _worker(server, name, options=(), **conf):
    options = {"URL": server.url, "KEY_PREFIX": name, **dict(options)}
    return Worker(server.url, options, task_default_queue=name, control_exchange=name, **conf)


@pytest.fixture(scope="session")
def _plain(lasting_server):
    with _worker(lasting_server, "plain", concurrency=3) as worker:
        yield worker


@pytest.fixture(scope="session")
def _extended(lasting_server):
    options = {"TAGS": ["tenant"], "MAX_RESULT_BYTES": 10_000}
    conf = {"result_extended": True, "task_track_started": True}
    with _worker(lasting_server, "extended", options, **conf) as worker:
        yield worker


@pytest.fixture(autouse=True)
def _restore_current_app():
    before = _state._tls.current_app
    yield
    _state._set_current_app(before)


@pytest.fixture
def worker(_plain):
    """With default settings."""
    _plain.app.set_current()
    return _plain


@pytest.fixture
def extended_worker(_extended):
    """Captures arguments, tracks STARTED, has the tag `tenant` and a limit of 10,000 bytes."""
    _extended.app.set_current()
    return _extended


@pytest.fixture
def new_app(options):
    """Makes apps on this test's store, with an in-memory broker and no worker."""

    def new(settings=(), **conf):
        conf = {"task_default_queue": f"queue-{uuid4().hex[:8]}", **conf}
        app = make_app("memory://", {**options, **dict(settings)}, **conf)
        app.set_current()
        return app

    return new


@pytest.fixture
def app(new_app):
    return new_app()
