import threading
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import get_context

import pytest
from celery import Celery
from django.db import OperationalError
from django.db.models import F
from redis.exceptions import RedisError

from resultql.cli.local_server import LocalServer
from resultql.django_integration.conf import get_store
from resultql.django_integration.models import GroupResult, TaskResult
from resultql.storage import table
from resultql.storage.config import Config
from resultql.storage.errors import Refused, StoreFull, Unavailable
from resultql.storage.server import patience
from resultql.storage.store import Store
from tests.integration.operations.deployments import connect, frozen
from tests.integration.operations.probes import (
    Repeating,
    answers,
    answers_from,
    assert_sound,
    many,
    rebuild_index,
    stored_ids,
    using,
    varied,
    writer,
)
from tests.rows import change, load, task
from tests.workers import Worker, eventually


def test_a_worker_killed_mid_task_and_redis_killed_under_a_waiter(server, durable, tmp_path):
    options, gate = {"URL": durable.url}, tmp_path / "gate"
    with Worker(server.url, options, task_default_queue=tmp_path.name) as worker:
        done = [worker.task("add").delay(n, 1) for n in range(5)]
        assert [each.get(timeout=30) for each in done] == [1, 2, 3, 4, 5]
        waited = worker.task("gated").delay(str(gate), "through")
        orphan = worker.task("gated").delay(str(tmp_path / "never"))
        eventually(lambda: waited.state == orphan.state == "WAITING")
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(waited.get, timeout=60)
            durable.kill()
            gate.touch()  # the task ends during the outage
            time.sleep(0.3)
            durable.start()
            assert waiting.result() == "through"
    assert TaskResult.objects.get(pk=orphan.id).status == "WAITING"
    assert_sound(each.id for each in (*done, waited))


def test_redis_killed_and_restarted_from_its_log(durable):
    store = get_store()
    load(store, many(200))
    load(store, many(200, "e"), lifetime=0.2)  # these expire while it is down
    stable = TaskResult.objects.filter(task_id__startswith="t")
    with writer(store) as writing, Repeating(lambda _: stable.count()) as reading:
        for _ in range(2):
            durable.kill()
            time.sleep(0.2)
            durable.start()
            writing.advance()
    assert set(reading.results) == {200}
    assert_sound(writing.results)


@pytest.mark.parametrize("fault", [("SCRIPT", "FLUSH"), ("CLIENT", "KILL", "TYPE", "normal")])
def test_scripts_or_connections_dropped_again_and_again(orm, client, fault):
    with writer(orm) as writing, Repeating(lambda _: answers()) as reading:
        for _ in range(10):
            client.execute_command(*fault)
            writing.advance(3)
        reading.advance(1)
    assert_sound(writing.results)


def test_flushdb_under_running_readers_and_writers(orm, client):
    load(orm, many(300))
    with writer(orm) as writing, Repeating(lambda _: answers()) as reading:
        for _ in range(5):
            client.flushdb()
            since = len(writing.results) + 1
            writing.advance()
        reading.advance(1)
    assert not any(task_id.startswith("t") for task_id in stored_ids())
    assert_sound(writing.results[since:])


@pytest.mark.parametrize(
    "use",
    [
        lambda tasks, ids: [each for each in ids if tasks.get(each)],
        lambda tasks, ids: list(tasks.get_many(ids)),
        lambda tasks, ids: tasks.remove(ids),
        lambda tasks, ids: list(stored_ids()),
        lambda tasks, ids: [
            each for each in ids if tasks.write(change(task(each))).name == "UPDATED"
        ],
    ],
)
def test_a_store_made_anew_with_other_partitions(orm, options, client, use):
    load(orm, many(20, "old"))
    answers()
    client.flushdb()
    load(Store(Config.parse({**options, "PARTITIONS": 4})), rows := many(20))
    ids = sorted(row["task_id"] for row in rows)
    assert sorted(use(orm.tasks, ids)) == ids


def test_first_use_by_many_processes_at_once(orm, options):
    context = get_context("fork")
    barrier = context.Barrier(8)

    def begin(number):
        settings = {"PARTITIONS": 1 + number % 4 * 5, "DRIVER": "indexed"}
        store = Store(Config.parse({**options, **settings}))
        barrier.wait()
        load(store, many(20, f"p{number}-"))

    processes = [context.Process(target=begin, args=(number,)) for number in range(8)]
    for each in processes:
        each.start()
    for each in processes:
        each.join()
    assert [each.exitcode for each in processes] == [0] * 8
    assert "Tasks: no drift" in rebuild_index("--check")
    assert_sound(f"p{number}-{row}" for number in range(8) for row in range(20))


def test_a_store_without_groups_is_not_scanned_for_them(orm, client):
    load(orm, many(10))
    client.config_resetstat()
    assert GroupResult.objects.count() == 0
    assert "cmdstat_scan" not in client.info("commandstats")


def test_a_full_server_refuses_writes_whole_and_can_be_emptied(durable):
    store, client = get_store(), connect(durable)
    load(store, rows := many(600))
    client.config_set("maxmemory", 1)
    client.script_flush()
    for row in varied(1, "new"), {**rows[0], "status": "FAILURE"}:
        with pytest.raises(StoreFull, match=r"out of memory.*Raise maxmemory"):
            load(store, [row])
    with pytest.raises(OperationalError, match="out of memory"):
        TaskResult.objects.update(worker="w")
    assert answers() == answers_from(rows)
    assert "Tasks: no drift" in rebuild_index("--check")
    assert TaskResult.objects.filter(status="FAILURE").delete()[0] == 150
    TaskResult.objects.filter(status__in=["SUCCESS", "REVOKED"]).delete()
    Celery(backend="resultql", set_as_current=False, fixups=[]).backend.cleanup()
    assert answers() == answers_from([row for row in rows if row["status"] == "STARTED"])
    client.config_set("maxmemory", 0)
    assert_sound()


@pytest.mark.parametrize("driver", ["indexed", "raw", "keyed"])
def test_records_deleted_behind_our_back(options, client, driver):
    with using(options, DRIVER=driver) as store:
        load(store, rows := many(300))
        answers()
        client.delete(*(store.tasks.record_key(row["task_id"]) for row in rows[::3]))
        load(store, again := [task("t0", 999, status="RETRY", task_name="again")])
        kept = [row for number, row in enumerate(rows) if number % 3] + again
        page = TaskResult.objects.order_by("-date_done")[:10]
        assert [row.pk for row in page] == answers_from(kept)["newest"][:10]
        assert len(TaskResult.objects.all()) == len(kept)
        assert answers() == answers_from(kept)
        assert_sound()


def test_records_evicted_by_redis(durable):
    store, client = get_store(), connect(durable)
    load(store, [{**row, "result": "x" * 10_000} for row in many(400)], lifetime=3600)
    limit = client.info()["used_memory"] - 2_000_000
    client.config_set("maxmemory-policy", "volatile-random", "maxmemory", limit)
    eventually(lambda: client.info()["evicted_keys"])
    client.config_set("maxmemory", 0)
    assert len(TaskResult.objects.all()) < 400
    assert_sound()


@pytest.mark.parametrize("number", [0, 2])
def test_a_partition_that_loses_its_layout(orm, options, client, number):
    first = Store(Config.parse({**options, "PARTITIONS": 4}))
    load(first, rows := many(100))
    client.delete(first.tasks.partitions[number].layout)
    assert answers() == answers_from(rows)
    load(orm, more := many(20, "m"))
    assert answers() == answers_from(rows + more)
    rebuild_index()
    assert_sound()


def test_many_writers_on_one_id(orm):
    load(orm, [task("one", retries=0), task("other")])

    def contend(number):
        for step in range(25):
            TaskResult.objects.filter(pk="one").update(
                retries=F("retries") + 1, worker=f"w{number}"
            )
            orm.tasks.write(change({**varied(number + step), "task_id": "other"}))
            if step % 5 == 0:
                orm.tasks.remove(["other"])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(contend, range(8)))
    assert TaskResult.objects.get(pk="one").retries == 200
    assert_sound()


@pytest.mark.parametrize("driver", ["indexed", "raw", "keyed"])
@pytest.mark.parametrize("order", [(), ("date_done",), ("-date_done",), ("task_name",)])
def test_iteration_while_rows_move(options, driver, order):
    with using(options, DRIVER=driver, PARTITIONS=2) as store:
        load(store, many(1500) + many(300, "m"))
        seen = []
        for step, row in enumerate(TaskResult.objects.order_by(*order).iterator(chunk_size=100)):
            seen.append(row.pk)
            if step % 5 == 0 and step < 1500:
                load(store, [task(f"m{step // 5}", step * 7919 % 1500), varied(step, "n")])
                store.tasks.remove([f"m{299 - step // 5}"])
            if step == 700:
                rebuild_index()
        assert sorted(x for x in seen if x[0] == "t") == sorted(f"t{n}" for n in range(1500))


@pytest.mark.parametrize("may_ask_who", [True, False])
def test_a_restart_between_two_steps_of_a_scan(durable, monkeypatch, may_ask_who):
    monkeypatch.setattr(table, "SCAN_STEP", 50)
    with using({"URL": durable.url}, DRIVER="raw") as store:
        load(store, many(2500))
        rows = TaskResult.objects.order_by().iterator(chunk_size=10)
        if not may_ask_who:
            connect(durable).execute_command("ACL", "SETUSER", "default", "-info")
        seen = [next(rows).pk]
        durable.kill()
        durable.start()
        if not may_ask_who:
            connect(durable).execute_command("ACL", "SETUSER", "default", "-info")
        seen += (row.pk for row in rows)
    assert sorted(seen) == sorted(f"t{n}" for n in range(2500))


def test_a_primary_that_is_demoted_and_promoted_again(durable, server_program):
    client = connect(durable)
    with LocalServer(program=server_program) as gone:
        gone.kill()
        with writer(get_store()) as writing:
            client.replicaof("127.0.0.1", gone.port)
            eventually(lambda: "errorstat_READONLY" in client.info("errorstats"))
            client.replicaof("NO", "ONE")
            client.config_set("min-replicas-to-write", 1)
            eventually(lambda: "errorstat_NOREPLICAS" in client.info("errorstats"))
            client.config_set("min-replicas-to-write", 0)
            writing.advance()
    assert_sound(writing.results)


def test_a_server_that_is_busy_with_another_script(durable):
    client = connect(durable)
    client.config_set("busy-reply-threshold", 10)

    def spin():
        with pytest.raises(RedisError):
            connect(durable).eval("while true do end", 0)

    with writer(get_store()) as writing:
        (spinner := threading.Thread(target=spin)).start()
        time.sleep(0.3)
        client.script_kill()
        spinner.join()
        writing.advance()
    assert_sound(writing.results)


@pytest.mark.timeout(60)  # far below the configured times
def test_patience_cuts_short_the_wait_for_a_hung_server(durable):
    slow = {"URL": durable.url, "RETRY_FOR": 3600, "OPTIONS": {"socket_timeout": 3600}}
    store = Store(Config.parse(slow))
    load(store, many(1))
    token = patience.set(0.2)
    try:
        with frozen(durable), pytest.raises(Unavailable, match="Timeout"):
            store.tasks.get("t0")
        assert store.tasks.get("t0")
    finally:
        patience.reset(token)


def test_the_acl_in_the_docs_is_enough(durable):
    rules = "on >secret ~resultql:* &resultql:* +@all -@dangerous"
    connect(durable).execute_command("ACL", "SETUSER", "results", *rules.split())
    with using({"URL": durable.url.replace("//", "//results:secret@")}) as store:
        load(store, many(20))
        assert TaskResult.objects.filter(status="FAILURE").delete()[0] == 5
        assert_sound()


def test_a_database_that_does_not_exist(options):
    with pytest.raises(Refused, match="DB index is out of range"):
        load(Store(Config.parse({"URL": options["URL"].replace("/0", "/99")})), many(1))
