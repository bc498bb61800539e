"""Waiting on a cluster, where a state is published only on the node of its record."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from redis.crc import key_slot

from resultql.celery_integration import waiting
from resultql.storage import subscriber
from tests.rows import load, task
from tests.workers import eventually, make_app

IDS = [f"t{n}" for n in range(60)]


@pytest.fixture
def backend(cluster):
    return make_app("memory://", cluster.options).backend


@pytest.fixture
def wait(backend):
    """Starts to wait for some ids in a thread, and gives the future of their results."""

    def results(ids):
        return {id: meta["result"] for id, meta in backend.get_many(ids, timeout=20)}

    with ThreadPoolExecutor() as threads:
        yield lambda ids: threads.submit(results, ids)


@pytest.fixture
def only_messages_wake(monkeypatch):
    monkeypatch.setattr(waiting, "REREAD", 3600)


def channels(cluster, kind="SHARDCHANNELS"):
    return [len(each.execute_command("PUBSUB", kind, "*:r:*")) for each in cluster.clients]


def subscribed(cluster, count):
    eventually(lambda: sum(channels(cluster)) == count)


def test_a_state_is_not_sent_to_other_nodes(cluster, backend):
    def sent():
        infos = [each.cluster("INFO") for each in cluster.clients]
        return [int(n) for x in infos for name, n in x.items() if "publish" in name]

    before = sent()
    for id in IDS:
        backend.mark_as_done(id, 1)
    assert sent() == before


def test_a_waiter_hears_each_node_on_one_connection(cluster, backend, wait, only_messages_wake):
    for ids in IDS[:30], IDS[30:]:  # The second wait uses the connections of the first again.
        waiter = wait(ids)
        subscribed(cluster, len(ids))
        assert all(channels(cluster))
        assert [len(each.client_list("pubsub")) for each in cluster.clients] == [1, 1, 1]
        for id in ids:
            backend.mark_as_done(id, id)
        assert waiter.result() == {id: id for id in ids}
        subscribed(cluster, 0)
        eventually(lambda: not any(channels(cluster, "CHANNELS")))


def test_a_waiter_follows_a_slot_that_moves(cluster, backend, wait, only_messages_wake):
    backend.store_result("t", None, "STARTED")
    waiter, slot = wait(["t"]), key_slot(backend.store.tasks.record_key("t"))
    subscribed(cluster, 1)
    cluster.move(slot)
    eventually(lambda: channels(cluster)[cluster.owner(slot)] == 1)
    backend.mark_as_done("t", 1)
    assert waiter.result() == {"t": 1}


def test_a_waiter_hears_a_worker_that_publishes_to_all(cluster, backend, wait, only_messages_wake):
    waiter = wait(IDS)
    subscribed(cluster, len(IDS))
    load(backend.store, [task(id, status="SUCCESS", result="1") for id in IDS])
    for id in IDS:
        cluster.clients[0].publish(backend.store.tasks.record_key(id), "SUCCESS")
    assert waiter.result() == dict.fromkeys(IDS, 1)


def test_a_waiter_that_knows_no_shards_still_returns(cluster, backend, wait, monkeypatch):
    class Unsharded(subscriber.Subscriber):
        def __init__(self, server):
            super().__init__(server)
            self.sharded = False

    monkeypatch.setattr("resultql.celery_integration.pubsub.Subscriber", Unsharded)
    waiter = wait(["t"])
    eventually(lambda: any(channels(cluster, "CHANNELS")))
    assert not any(channels(cluster))
    backend.mark_as_done("t", 1)
    assert waiter.result(timeout=10) == {"t": 1}
