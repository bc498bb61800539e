"""`get()`, joins and callbacks."""

import gc
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from celery import group
from celery.exceptions import TimeoutError

from resultql.celery_integration import waiting
from resultql.cli.local_server import LocalServer
from resultql.storage.changes import Change
from resultql.storage.errors import Unavailable
from resultql.storage.server import Meter, meter
from tests.workers import ROOT, eventually


@pytest.fixture
def pool():
    with ThreadPoolExecutor(50) as threads:
        yield threads


@pytest.fixture
def no_rereading(monkeypatch):
    """Only a message can wake a waiter."""
    monkeypatch.setattr(waiting, "REREAD", 3600)


def subscribed(client, count=1):
    return eventually(lambda: len(client.pubsub_channels()) == count)


def test_get_wakes_by_a_message_and_then_unsubscribes(app, client, pool, no_rereading):
    for id in "ab":  # the second wait reuses the connection
        waiter = pool.submit(app.AsyncResult(id).get, timeout=20)
        subscribed(client)
        app.backend.mark_as_done(id, id)
        assert waiter.result() == id
        subscribed(client, 0)


def test_a_write_without_a_message_is_noticed(app, store, client, pool):
    app.backend.store_result("t", 1, "STARTED")
    waiter = pool.submit(app.AsyncResult("t").get, timeout=20)
    subscribed(client)
    store.tasks.write(Change("t", {"status": "SUCCESS"}))
    assert waiter.result() == 1


@pytest.mark.parametrize("timeout", [0, 0.05])
def test_a_timeout_does_not_wait_for_the_interval(app, client, timeout, no_rereading):
    with pytest.raises(TimeoutError):
        app.AsyncResult("t").get(timeout=timeout, interval=3600)
    subscribed(client, 0)
    app.backend.mark_as_done("t", 1)
    assert app.AsyncResult("t").get(timeout=timeout) == 1


def test_on_message_hears_every_step(worker, tmp_path):
    gate, heard = tmp_path / "gate", []
    result = worker.task("progress").delay(50, str(gate))
    result.get(timeout=30, interval=0.05, on_interval=gate.touch, on_message=heard.append)
    assert [meta["result"] for meta in heard] == [*({"step": n} for n in range(50)), 50]
    assert {meta["task_id"] for meta in heard} == {result.id}


def test_a_finished_group_is_joined_in_one_round_trip(app):
    for n in range(900):
        app.backend.mark_as_done(f"t{n}", n)
    members = app.GroupResult("g", [app.AsyncResult(f"t{n}") for n in range(900)])
    app.backend.store.tasks.get_many(["t0"])  # loads the script
    token = meter.set(used := Meter())
    assert members.join_native() == list(range(900))
    meter.reset(token)
    assert used.round_trips == 1


def test_a_nested_join_keeps_its_shape_and_its_timeout(app):
    a, b, c = map(app.AsyncResult, "abc")
    nested = app.GroupResult("outer", [a, app.GroupResult("inner", [b, c])])
    app.backend.mark_as_done("a", 1)
    app.backend.mark_as_done("b", 2)
    with pytest.raises(TimeoutError):
        nested.get(timeout=0.05)
    app.backend.mark_as_done("c", 3)
    assert nested.get(timeout=5) == [1, [2, 3]]


def test_get_many_stops_after_max_iterations(app):
    app.backend.mark_as_done("a", 1)
    app.backend.store_result("b", None, "STARTED")
    for most in (1, 3):
        assert dict(app.backend.get_many("abc", interval=0.01, max_iterations=most)).keys() == {"a"}


def test_then_needs_no_waiter_and_no_reference(app, client):
    called = []
    app.AsyncResult("t").then(lambda result: called.append(result.result))
    subscribed(client)
    app.backend.mark_as_done("t", 7)
    assert eventually(lambda: called) == [7]
    subscribed(client, 0)


def test_then_fires_once_though_the_caller_polls(app):
    called = []
    for n in range(20):
        result = app.AsyncResult(f"t{n}")
        result.then(lambda done: (threading.Event().wait(0.005), called.append(done.id)))
        threading.Timer(0.03, app.backend.mark_as_done, (result.id, n)).start()
        while not result.ready():
            pass
    eventually(lambda: len(called) >= 20)
    assert sorted(called) == sorted(f"t{n}" for n in range(20))


def test_then_on_a_group(worker):
    called = []
    result = group(worker.task("nap").s(0.05, n) for n in range(3)).delay()
    result.then(lambda done: called.append(done.get()))
    assert eventually(lambda: called) == [[0, 1, 2]]


def test_forget_ends_a_callbacks_subscription(app, client):
    result = app.AsyncResult("t")
    result.then(print)
    subscribed(client)
    result.forget()
    subscribed(client, 0)


def test_results_that_nobody_waits_for_leave_nothing(app, client):
    result = group(app.signature("send") for _ in range(200)).delay()
    app.send_task("send")
    eventually(lambda: not app.backend.result_consumer._arrivals)
    assert client.pubsub_channels() == []
    del result
    gc.collect()
    eventually(lambda: not app.backend.result_consumer._running.locked())


def test_threads_get_their_own_values(worker, pool):
    def ask(n):
        result = worker.task("echo").delay(n)
        gc.collect(0)
        return result.get(timeout=60)

    assert list(pool.map(ask, range(150))) == list(range(150))


GREENLETS = """
from gevent import monkey; monkey.patch_all()
import sys, gevent
from tests.workers import make_app

app = make_app("memory://", {"URL": sys.argv[1], "KEY_PREFIX": "greenlets"})
called = []
app.AsyncResult("t0").then(called.append)
waiters = [gevent.spawn(app.AsyncResult(f"t{n}").get, timeout=20) for n in range(50)]
gevent.sleep(0.1)
for n in range(50):
    app.backend.mark_as_done(f"t{n}", n)
assert [waiter.get() for waiter in waiters] == list(range(50))
while not called:
    gevent.sleep(0.01)
"""


def test_greenlets_get_their_own_values(server, options):
    subprocess.run([sys.executable, "-c", GREENLETS, server.url], cwd=ROOT, check=True, timeout=60)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_and_its_parent_both_wait(app, no_rereading):
    def wait(id):
        finish = lambda: app.backend.mark_as_done(id, id)  # noqa: E731
        return app.AsyncResult(id).get(timeout=20, interval=0.02, on_interval=finish)

    assert wait("before") == "before"
    if not (child := os.fork()):
        try:
            os._exit(wait("child") != "child")
        finally:
            os._exit(2)
    assert wait("during") == "during"
    assert os.waitpid(child, 0)[1] == 0
    assert wait("after") == "after"


def test_a_waiter_survives_a_restart(new_app, pool, no_rereading):
    with LocalServer() as server:
        app = new_app({"URL": server.url, "RETRY_FOR": 20})
        waiting_now = threading.Event()
        get = app.AsyncResult("t").get
        waiter = pool.submit(get, timeout=25, interval=0.02, on_interval=waiting_now.set)
        waiting_now.wait()
        server.kill()
        writer = pool.submit(app.backend.mark_as_done, "t", 1)
        server.start()
        writer.result()
        assert waiter.result() == 1


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_timeout_in_an_outage_names_the_cause(new_app, fault):
    with LocalServer() as server:
        app = new_app({"URL": server.url, "RETRY_FOR": 3600})
        app.backend.mark_as_done("other", 1)
        server.process.send_signal(fault)
        with pytest.raises(TimeoutError, match="is unavailable"):
            app.AsyncResult("t").get(timeout=0.2)


def test_a_wait_without_a_timeout_gives_up_on_a_server_that_stays_away(new_app, tmp_path):
    app = new_app({"URL": f"unix://{tmp_path}/none", "RETRY_FOR": 0.1})
    with pytest.raises(Unavailable):
        app.AsyncResult("t").get()
