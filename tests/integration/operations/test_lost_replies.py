"""A write takes effect once and tells the truth, though its reply is lost and others write."""

import time
from contextlib import contextmanager
from multiprocessing import get_context

import pytest
from django.db import OperationalError
from django.db.models import F

from resultql.django_integration.models import TaskResult
from resultql.storage.changes import IF_NEW, Change, Outcome
from resultql.storage.errors import Unavailable
from resultql.storage.rebuild import rebuild
from tests.integration.operations.probes import assert_sound, many, stored_ids, using
from tests.integration.operations.proxy import Proxy
from tests.rows import change, load, task

results = TaskResult.objects


@pytest.fixture
def proxy(server):
    with Proxy(server) as running:
        yield running


@pytest.fixture
def proxied(options, proxy):
    """The models' store, which is `store` as seen through the proxy."""
    with using(options, URL=proxy.url) as store:
        yield store


@contextmanager
def losing_a_reply(proxy, meanwhile=lambda: None):
    """Loses the reply to the next write that runs. Yields a list that receives its command."""
    lost = []

    def intercept(command, forward):
        reply = forward()
        numbered = command[0] == b"EVALSHA" and len(command[-2]) == 20 and command[-2].isdigit()
        if lost or not numbered or reply.startswith(b"-"):
            return reply
        lost.append(command)
        meanwhile()
        return None

    proxy.intercept = intercept
    yield lost
    assert lost


def touch(store, id):
    return lambda: store.tasks.write(Change(id, {"worker": "other"}))


@pytest.mark.parametrize("rows", [3, 100])
def test_delete_counts_what_it_removed(store, proxy, proxied, rows):
    load(store, many(rows))
    with losing_a_reply(proxy):
        assert results.all().delete()[0] == rows
    assert_sound()


def test_a_removal_spares_a_row_that_was_made_afterwards(store, proxy, proxied):
    load(store, [task("a")])
    with losing_a_reply(proxy, lambda: load(store, [task("a", worker="new")])):
        assert proxied.tasks.remove(["a"]) == ["a"]
    assert results.get().worker == "new"


@pytest.mark.parametrize("rows", [1, 100])
def test_an_increment_applies_once(store, proxy, proxied, rows):
    load(store, [task(f"t{n}", n, retries=0) for n in range(rows)])
    with losing_a_reply(proxy, lambda: [touch(store, f"t{n}")() for n in range(rows)]):
        assert results.update(retries=F("retries") + 1) == rows
    assert list(results.values_list("retries", flat=True)) == [1] * rows


def test_a_claim_that_applied_is_reported(store, proxy, proxied):
    load(store, [task("a", status="PENDING")])
    with losing_a_reply(proxy, touch(store, "a")):
        assert results.filter(status="PENDING").update(status="CLAIMED") == 1
    assert results.values_list("status", "worker").get() == ("CLAIMED", "other")


def test_create_does_not_trip_over_its_own_row(store, proxy, proxied):
    with losing_a_reply(proxy, touch(store, "a")):
        results.create(task_id="a", queue="mine")
    assert results.values_list("queue", "worker").get() == ("mine", "other")


def test_a_write_does_not_undo_a_later_one_or_bring_back_a_deleted_row(store, proxy, proxied):
    with losing_a_reply(proxy, lambda: load(store, [task("a", status="REVOKED")])):
        assert proxied.tasks.write(change(task("a", status="STARTED"))) is Outcome.CREATED
    with losing_a_reply(proxy, lambda: store.tasks.remove(["b"])):
        assert proxied.tasks.write(change(task("b"), guard=IF_NEW)) is Outcome.CREATED
    assert list(results.values_list("pk", "status")) == [("a", "REVOKED")]


def test_the_indexes_may_be_rebuilt_before_the_second_try(store, proxy, proxied):
    load(store, [task("a", retries=0)])
    with losing_a_reply(proxy, lambda: (rebuild(store.tasks), touch(store, "a")())):
        assert results.update(retries=F("retries") + 1) == 1
    assert results.get().retries == 1


def test_a_copy_that_arrives_late_does_nothing(proxy, proxied, client):
    with losing_a_reply(proxy) as lost:
        proxied.tasks.write(change(task("a", status="STARTED")))
    proxied.tasks.write(change(task("a")))
    client.execute_command(*lost[0])
    assert results.get().status == "SUCCESS"


def test_a_full_server_counts_its_deletes(store, proxy, proxied, client):
    load(store, many(3))
    client.config_set("maxmemory", 1)
    try:
        with losing_a_reply(proxy):
            assert results.all().delete()[0] == 3
    finally:
        client.config_set("maxmemory", 0)


def test_a_write_that_filled_the_server_is_not_reported_as_refused(proxy, proxied, client):
    try:
        with losing_a_reply(proxy, lambda: client.config_set("maxmemory", 1)):
            results.create(task_id="a")
        with pytest.raises(OperationalError, match="out of memory"):
            results.create(task_id="b")
    finally:
        client.config_set("maxmemory", 0)
    assert stored_ids() == {"a"}


def test_a_writer_keeps_one_receipt_that_expires(store, client):
    for row in many(200):
        store.tasks.write(change(row))
    (receipt,) = client.keys("*:receipt:*")
    assert store.config.retry_for < client.ttl(receipt) < 600


def test_a_forked_process_has_its_own_receipts(orm, client):
    load(orm, [task("parent")])
    child = get_context("fork").Process(target=load, args=(orm, [task("child")]))
    child.start()
    child.join()
    assert len(client.keys("*:receipt:*")) == 2
    assert stored_ids() == {"parent", "child"}


def test_a_session_that_another_process_has_advanced_is_given_up(orm, client):
    load(orm, [task("a")])
    for write, expected in [
        (lambda: load(orm, [task("b")]), {"a", "b"}),
        (lambda: orm.tasks.remove(["a"]), {"b"}),
    ]:
        for receipt in client.keys("*:receipt:*"):
            client.set(receipt, "9" * 20)
        write()
        assert stored_ids() == expected


@pytest.mark.timeout(30)
def test_a_server_that_never_keeps_a_script_is_unavailable(options, proxy):
    tries = []

    def forget(command, forward):
        if command[0] != b"EVALSHA":
            return forward()
        tries.append(time.monotonic())
        return b"-NOSCRIPT No matching script.\r\n"

    proxy.intercept = forget
    with (
        using(options, URL=proxy.url, RETRY_FOR=0.5) as store,
        pytest.raises(Unavailable, match="NOSCRIPT"),
    ):
        store.tasks.get_many(["a"])
    assert 3 <= len(tries) < 12
