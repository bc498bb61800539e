import time
from datetime import timedelta

import pytest

from resultql.django_integration.models import GroupResult, TaskResult
from resultql.storage.changes import Change, Lifetime
from resultql.storage.config import Config
from resultql.storage.store import Store
from tests.integration.operations.probes import (
    answers,
    answers_from,
    assert_sound,
    many,
    rebuild_index,
    using,
    varied,
)
from tests.rows import change, load, task
from tests.workers import eventually

every_driver = pytest.mark.parametrize("driver", ["indexed", "raw", "keyed"])


def deadline(client, store, task_id):
    return client.pexpiretime(store.tasks.record_key(task_id))


def now(client):
    seconds, micros = client.time()
    return seconds * 1000 + micros // 1000


def outlive(client, store, rows):
    """Waits by Redis's clock, and touches no key meanwhile."""
    last = max(deadline(client, store, row["task_id"]) for row in rows)
    eventually(lambda: now(client) > last)


def doomed(size):
    return [{**row, "task_name": "gone", "status": "REVOKED"} for row in many(size, "e")]


def brief(options, seconds, **settings):
    """A writer with a TTL, on the store that the models read."""
    return Store(Config.parse({**options, **settings, "RESULT_TTL": seconds}))


@every_driver
@pytest.mark.parametrize(("size", "partitions"), [(50, 1), (3000, 1), (300, 3)])
def test_an_expired_result_is_in_no_answer(options, client, driver, size, partitions):
    """With 3,000, more falls due than one reader sweeps."""
    with using(options, DRIVER=driver, PARTITIONS=partitions) as store:
        load(store, lasting := many(40))
        load(brief(options, 1 if size > 1000 else 0.3), expiring := doomed(size))
        answers()  # fills the reader's caches
        outlive(client, store, expiring)
        assert answers() == answers_from(lasting)
        assert not TaskResult.objects.filter(pk="e1").exists()
        assert_sound()


def test_a_reader_who_may_not_sweep_is_right_too(options, client):
    client.execute_command("ACL", "SETUSER", "reader", "on", ">pw", "~*", "+@all", "-@write")
    try:
        with using(options, URL=options["URL"].replace("//", "//reader:pw@")) as store:
            load(brief(options, None), lasting := many(40))
            load(brief(options, 0.1), expiring := doomed(200))
            outlive(client, store, expiring)
            results = TaskResult.objects
            assert answers() == answers_from(lasting)
            assert results.latest("date_done").pk == "t39"
            assert [row.pk for row in results.order_by("-date_done")[5:7]] == ["t34", "t33"]
            assert results.search("name:gone").count() == 0
    finally:
        client.acl_deluser("reader")


@every_driver
def test_it_runs_from_the_last_write_in_any_state(options, client, driver):
    with using(options, DRIVER=driver, RESULT_TTL=timedelta(hours=1)) as store:
        writes = [
            lambda: store.tasks.write(change(task("a", status="PENDING"))),
            lambda: store.tasks.write(Change("a", {"status": "RETRY"}, lifetime=Lifetime.FOREVER)),
            lambda: TaskResult.objects.filter(pk="a").update(worker="w"),
        ]
        for write in writes:
            time.sleep(0.005)
            before = now(client)
            write()
            assert before <= deadline(client, store, "a") - 3_600_000 <= now(client)
        last = deadline(client, store, "a")
        rebuild_index()
        assert deadline(client, store, "a") == last
        GroupResult.objects.store_group_result("application/json", "utf-8", "g", "[]")
        assert 0 < client.ttl(store.groups.record_key("g")) <= 3600


@every_driver
def test_a_result_that_is_written_again_lives_on(options, client, driver):
    with using(options, DRIVER=driver) as store:
        load(brief(options, 0.2, DRIVER=driver), rows := many(4))
        load(brief(options, 3600), rows[:1])
        outlive(client, store, rows[1:])
        load(store, rows[1:2])
        assert answers() == answers_from(rows[:2])
        assert_sound()


@every_driver
def test_rows_still_expire_after_a_rebuild(options, client, driver):
    load(brief(options, 0.6, DRIVER="raw"), rows := many(50))
    with using(options, DRIVER=driver) as store:
        rebuild_index()
        outlive(client, store, rows)
        assert answers() == answers_from([])


@every_driver
@pytest.mark.parametrize("user", ["writer", "reader"])
def test_memory_comes_back_with_no_beat(options, client, driver, user):
    def used():
        """The journal has a fixed cap, and here holds only the rewrites that this test makes."""
        keys = (key for key in client.scan_iter(count=1000) if not key.endswith(b":journal"))
        return sum(client.memory_usage(key, 0) or 0 for key in keys)

    with using(options, DRIVER=driver) as store:
        load(brief(options, 0.8, DRIVER=driver), rows := many(1000))
        full = used()
        outlive(client, store, rows)

        def freed():
            if user == "writer":
                load(store, [varied(0, "w")])
            else:
                TaskResult.objects.count()
            return used() < full / 20

        eventually(freed, seconds=10)
