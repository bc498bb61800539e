import threading
import time
from collections import Counter
from uuid import UUID

import pytest
from celery import chord
from django.db import OperationalError
from redis.crc import key_slot

from resultql.django_integration.conf import get_store
from resultql.django_integration.models import TaskResult
from resultql.storage import table
from resultql.storage.changes import Change
from resultql.storage.config import Config
from resultql.storage.errors import Refused, Unavailable
from resultql.storage.store import Store
from tests.integration.operations.deployments import PASSWORD, Cluster
from tests.integration.operations.probes import (
    Repeating,
    answers,
    answers_from,
    assert_sound,
    many,
    using,
    writer,
)
from tests.rows import change, load, task
from tests.workers import Worker, eventually


def slots(store):
    return [key_slot(partition.layout) for partition in store.tasks.partitions]


def test_rows_spread_over_the_nodes_and_any_node_finds_them(cluster):
    store = get_store()
    rows = [{**row, "task_id": str(UUID(int=n * 3**70))} for n, row in enumerate(many(1600))]
    load(store, rows)
    assert sorted(Counter(map(cluster.owner, slots(store))).values()) == [5, 5, 6]
    for client in cluster.clients:
        assert 400 < len(list(client.scan_iter("*:task:r:*", 1000))) < 700
    for node in cluster.nodes:
        with using(cluster.options, URL=f"{node.url}?password={PASSWORD}", PARTITIONS=2):
            assert answers() == answers_from(rows)
    assert "16 partitions" in TaskResult.objects.filter(status="FAILURE")[:5].explain()
    assert_sound()


def test_a_live_resharding(server, cluster, tmp_path):
    store = get_store()
    load(store, many(800))
    stable = TaskResult.objects.filter(task_id__startswith="t", status="FAILURE")
    with Worker(server.url, cluster.options, task_default_queue=tmp_path.name) as worker:
        echo = worker.task("echo")
        joining = Repeating(
            lambda n: chord([echo.s(n), echo.s(-n)], echo.s(), app=worker.app).delay().get(60)
        )
        reading = Repeating(lambda _: (stable.count(), len(stable.all())), 0.02)
        with writer(store) as writing, reading, joining:
            for slot in slots(store)[:8]:
                cluster.move(slot, step=20, between=lambda: time.sleep(0.005))
                writing.advance(3)
            joining.advance(2)
            reading.advance(1)
    assert set(reading.results) == {(200, 200)}
    assert joining.results == [[n, -n] for n in range(len(joining.results))]
    assert_sound(writing.results)


def test_a_slow_move_outlasts_retry_for_and_results_stay_readable(cluster):
    with using(cluster.options, PARTITIONS=1, RETRY_FOR=1) as store:
        load(store, many(30))

        def between():
            assert all(store.tasks.get(f"t{n}") for n in range(0, 30, 3))
            time.sleep(0.03)

        with writer(store) as writing:
            cluster.move(*slots(store), step=1, between=between)
            writing.advance()
        assert_sound(writing.results)


def test_a_move_that_has_stalled_is_an_error(cluster):
    with using(cluster.options, PARTITIONS=1, RETRY_FOR=0.2) as store:
        load(store, many(30))
        with pytest.raises(Unavailable, match="half-way"):
            cluster.move(*slots(store), step=10, between=lambda: load(store, many(1, "late")))
        assert answers() == answers_from(many(30))


def test_a_move_between_two_steps_of_a_scan(cluster, monkeypatch):
    monkeypatch.setattr(table, "SCAN_STEP", 50)
    with using(cluster.options, DRIVER="raw", PARTITIONS=1) as store:
        load(store, many(2500))
        rows = TaskResult.objects.order_by().iterator(chunk_size=10)
        seen = [next(rows).pk]
        cluster.move(*slots(store), step=1000)
        seen += (row.pk for row in rows)
    assert sorted(seen) == sorted(f"t{n}" for n in range(2500))


@pytest.mark.parametrize("driver", ["indexed", "raw"])
def test_a_node_that_is_down_gives_an_error_and_no_partial_answer(cluster, driver):
    with using(cluster.options, DRIVER=driver, RETRY_FOR=0.05) as store:
        load(store, rows := many(200))
        answers()
        (node := cluster.nodes[cluster.owner(slots(store)[1])]).kill()
        try:
            results = TaskResult.objects
            for ask in results.count, answers, lambda: list(results.iterator()), results.last:
                with pytest.raises(OperationalError, match=f"unavailable.*{node.port}"):
                    ask()
        finally:
            node.start()
            cluster.wait()
        assert answers() == answers_from(rows)


def test_a_replica_takes_over_from_the_node_in_the_url(server_program):
    with Cluster(server_program) as cluster, using({"URL": cluster.start().url}) as store:
        replica, primary = cluster.replicate(1), cluster.clients[1]
        load(store, rows := many(200))
        sent = primary.info()["master_repl_offset"]
        eventually(lambda: replica.info()["slave_repl_offset"] >= sent)
        cluster.nodes[1].kill()
        threading.Timer(0.2, replica.execute_command, ("CLUSTER", "FAILOVER", "TAKEOVER")).start()
        load(store, later := many(100, "later"))
        assert_sound(row["task_id"] for row in rows + later)


def test_writes_that_were_answered_are_not_sent_again(cluster):
    with using(cluster.options, RETRY_FOR=0.2) as store:
        load(store, rows := many(60))
        for client in cluster.clients:
            client.config_resetstat()
        homes = [cluster.owner(key_slot(store.tasks.record_key(row["task_id"]))) for row in rows]
        cluster.nodes[2].kill()
        try:
            with pytest.raises(Unavailable):
                store.tasks.write_many([Change(row["task_id"], {"worker": "w"}) for row in rows])
        finally:
            cluster.nodes[2].start()
            cluster.wait()
        calls = cluster.clients[0].info("commandstats")["cmdstat_hmget"]["calls"]  # one a change
        assert calls == homes.count(0) > 0


def test_a_cluster_has_only_database_0(cluster):
    store = Store(Config.parse({"URL": cluster.url.replace("/0", "/1")}))
    with pytest.raises(Refused, match=r"cluster mode|DB index"):
        store.tasks.write(change(task("a")))
