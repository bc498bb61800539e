"""`resultql tail` on more than one server."""

import queue
import threading
from contextlib import contextmanager
from datetime import UTC

from redis.crc import key_slot

from resultql.cli.follow import matches
from resultql.cli.source import Source
from resultql.compiler import ir
from resultql.django_integration.conf import get_store
from resultql.storage.changes import Now
from resultql.storage.config import Config
from resultql.storage.store import Store
from tests.rows import load, task
from tests.workers import eventually

LAST = "last"


@contextmanager
def following(options, writer=None):
    """Gives a function that writes these ids, and returns once all were shown."""
    store, told, shown = Store(Config.parse(options)), queue.Queue(), []

    def follow():
        for rows in matches(
            Source(store, ir.Scan(store.tasks.schema), UTC), "", ["task_id"], told.put
        ):
            shown.extend(row["task_id"] for row in rows)
            if LAST in shown:
                return

    def write(*ids):
        load(writer or store, [task(id, date_done=Now()) for id in ids], message=b"SUCCESS")
        eventually(lambda: set(ids) <= set(shown), seconds=60)

    threading.Thread(target=follow, daemon=True).start()
    assert "Following" in told.get(timeout=60)
    yield write
    write(LAST)
    assert len(shown) == len(set(shown))


def test_it_hears_every_node_of_a_cluster(cluster):
    with following(cluster.options) as write:
        write(*(f"t{n}" for n in range(100)))


def test_it_follows_a_slot_that_moves(cluster):
    with following(cluster.options) as write:
        write("before")
        cluster.move(key_slot(get_store().tasks.partitions[1].layout))
        write(*(f"t{n}" for n in range(100)))


def test_it_hears_a_store_that_is_made_with_more_partitions_than_it_expected(cluster):
    with following({**cluster.options, "PARTITIONS": 2}, get_store()) as write:
        write(*(f"t{n}" for n in range(100)))


def test_it_follows_a_failover(sentinels):
    with following(sentinels.options) as write:
        write("before")
        (old := sentinels.primary).kill()
        write("during")
        eventually(lambda: sentinels.primary is not old)
