import signal

from resultql.cli.local_server import LocalServer
from resultql.storage.changes import Now
from resultql.storage.config import Config
from resultql.storage.store import Store
from tests.rows import load, task

IDS = ("--format", "csv", "--columns", "id")


def publish(store, id, status="FAILURE", message=b"changed"):
    load(store, [task(id, status=status, date_done=Now())], message=message)


def test_shows_each_matching_change_once(start, where, store, client):
    publish(store, "before")
    tail = start("tail", "status:failure age<1m", *IDS, *where)
    tail.until("Following")
    publish(store, "good", "SUCCESS")
    publish(store, "odd}:task:r:*")
    tail.until("odd")
    client.publish(store.tasks.record_key("odd}:task:r:*"), b"again")
    publish(store, "last")
    tail.until("last")
    tail.process.send_signal(signal.SIGTERM)
    tail.finish()
    assert tail.printed.splitlines()[1:] == ["task_id", "odd}:task:r:*", "last"]


def test_hears_every_partition_of_a_store_created_later(start, options):
    tail = start("tail", "--limit", "20", *IDS, "--url", options["URL"], "--prefix", "a[b]*")
    tail.until("Following")
    store = Store(Config.parse({**options, "PARTITIONS": 8, "KEY_PREFIX": "a[b]*"}))
    ids = [f"id-{n}" for n in range(20)]
    for id in ids:
        publish(store, id)
    assert tail.finish() == 0
    assert sorted(tail.printed.splitlines()[-20:]) == sorted(ids)


def test_catches_up_after_a_restart(start, server_program):
    durable = ("--appendonly", "yes", "--appendfsync", "always")
    with LocalServer(*durable, program=server_program) as server:
        store = Store(Config(url=server.url))
        publish(store, "before")
        tail = start("tail", *IDS, "--limit", "3", "--url", server.url)
        tail.until("Following")
        publish(store, "first")
        tail.until("first")
        publish(store, "unheard", message=b"")
        server.kill()
        tail.until("Lost Redis")
        server.start()
        tail.until("unheard")
        publish(store, "last")
        assert tail.finish() == 0
    rows = [line for line in tail.printed.splitlines() if " " not in line]
    assert rows == ["task_id", "first", "unheard", "last"]


def test_a_forbidden_subscription_is_reported(start, server_program):
    limited = ("--user", "default", "on", "nopass", "~*", "resetchannels", "+@all")
    with LocalServer(*limited, program=server_program) as server:
        tail = start("tail", "--url", server.url)
        assert tail.finish() == 3
    assert "permissions" in tail.printed
