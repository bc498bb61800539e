"""States, waiting and chords over TLS and on a cluster."""

from contextlib import ExitStack

import pytest
from celery import chord
from redis import Redis

from resultql.celery_integration import waiting
from resultql.cli.local_server import LocalServer, free_port
from resultql.storage.errors import Unavailable
from tests.needs import certificate, has_tls, lacking
from tests.workers import Worker, eventually


@pytest.fixture(autouse=True)
def only_messages_wake(monkeypatch):
    monkeypatch.setattr(waiting, "REREAD", 3600)
    monkeypatch.setattr(waiting, "REREAD_UNSUBSCRIBED", 3600)


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    """A URL, and the certificate that its server shows."""
    if not has_tls():
        lacking("TLS needs openssl, and redis-server or valkey-server, on the PATH.")
    own, port = certificate(tmp_path_factory.mktemp("tls") / "own"), free_port()
    files = ("--tls-cert-file", own, "--tls-key-file", f"{own}.key", "--tls-auth-clients", "no")
    with LocalServer("--tls-port", str(port), *files, "--requirepass", "s3cret"):
        yield f"rediss://:s3cret@127.0.0.1:{port}/0", own


@pytest.mark.parametrize("spelling", ["required", "CERT_REQUIRED", "redis_backend_use_ssl"])
def test_tls_with_the_right_authority(new_app, tls, spelling):
    url, authority = tls
    if spelling == "redis_backend_use_ssl":
        app = new_app({"URL": url}, redis_backend_use_ssl={"ssl_ca_certs": authority})
    else:
        app = new_app({"URL": f"{url}?ssl_cert_reqs={spelling}&ssl_ca_certs={authority}"})
    result = app.send_task("send")
    finish = lambda: app.backend.mark_as_done(result.id, 1)  # noqa: E731
    assert result.get(timeout=20, interval=0.05, on_interval=finish) == 1


@pytest.mark.parametrize("other_authority", [False, True])
def test_tls_is_verified_by_default(new_app, tls, tmp_path, other_authority):
    query = f"?ssl_ca_certs={certificate(tmp_path / 'other')}" if other_authority else ""
    with pytest.raises(Unavailable, match="certificate verify failed") as failure:
        new_app({"URL": tls[0] + query, "RETRY_FOR": 0}).backend.get_state("t")
    assert "s3cret" not in str(failure.value)


@pytest.fixture
def cluster():
    with ExitStack() as stack:
        buses = [str(free_port()) for _ in range(2)]
        enabled = ("--cluster-enabled", "yes", "--cluster-port")
        nodes = [stack.enter_context(LocalServer(*enabled, bus)) for bus in buses]
        first, second = (stack.enter_context(Redis.from_url(node.url)) for node in nodes)
        first.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 8191)
        second.execute_command("CLUSTER", "ADDSLOTSRANGE", 8192, 16383)
        first.execute_command("CLUSTER", "MEET", "127.0.0.1", nodes[1].port, buses[1])
        for node in first, second:
            eventually(lambda node=node: node.cluster("INFO")["cluster_state"] == "ok")
        yield nodes[0].url


def test_chords_and_ignored_results_on_a_cluster(lasting_server, cluster):
    with Worker(lasting_server.url, {"URL": cluster}, task_default_queue="cluster") as worker:
        worker.app.set_current()
        echo = worker.task("echo")
        results = [chord([echo.s(n), echo.s(-n)], echo.s()).delay() for n in range(12)]
        assert [result.get(timeout=30) for result in results] == [[n, -n] for n in range(12)]
        ignored = worker.task("ignore").apply_async(countdown=0.3)
        assert worker.app.backend.task_result_exists(ignored.id)
        eventually(lambda: not worker.app.backend.task_result_exists(ignored.id))
