"""The start of a store in a database that has many other keys."""

import pytest

from resultql.django_integration.models import GroupResult
from resultql.storage.audit import audit, shortfall
from resultql.storage.config import Config
from resultql.storage.store import Store
from tests.integration.operations.probes import (
    answers,
    answers_from,
    assert_sound,
    many,
    rebuild_index,
    using,
)
from tests.rows import change, load, task

OTHER_KEYS = 60_000


@pytest.fixture(autouse=True)
def _crowd(options, client):
    client.eval("for n = 1, ARGV[1] do redis.call('SET', 'other:' .. n, '') end", 0, OTHER_KEYS)


def scans(client):
    return client.info("commandstats").get("cmdstat_scan", {"calls": 0})["calls"]


def test_the_first_write_scans_only_a_little(orm, client):
    client.config_resetstat()
    load(orm, rows := many(1))
    assert scans(client) < 40  # a whole scan of one table takes 60
    assert answers() == answers_from(rows)


@pytest.mark.parametrize("partitions", [1, 3])
def test_later_writes_complete_the_indexes_of_both_tables(options, client, partitions):
    with using(options, PARTITIONS=partitions) as store:
        for row in (rows := many(150 * partitions)):
            store.tasks.write(change(row))
        assert (shortfall(store.tasks), shortfall(store.groups)) == (None, None)
        client.config_resetstat()
        store.tasks.write(change(rows[0]))
        assert (answers(), GroupResult.objects.count()) == (answers_from(rows), 0)
        assert scans(client) == 0
        assert list(audit(store.tasks)) == []


def test_another_process_can_finish_at_once(orm, options, client):
    load(orm, many(2))
    assert shortfall(orm.tasks)
    Store(orm.config).tasks.finish_backfill()
    assert shortfall(orm.tasks) is None
    client.config_resetstat()
    load(orm, many(5))
    assert scans(client) == 0
    assert_sound()


def test_the_first_query_completes_the_indexes(orm, client):
    load(orm, rows := many(2))
    answers()
    client.config_resetstat()
    assert answers() == answers_from(rows)
    assert scans(client) == 0


def test_a_rebuild_takes_over(orm):
    load(orm, many(2))
    rebuild_index()
    load(orm, rows := many(5))
    assert shortfall(orm.tasks) is None
    assert answers() == answers_from(rows)


@pytest.mark.parametrize("driver", ["indexed", "keyed"])
def test_a_record_that_the_first_write_did_not_find_is_in_every_answer(options, client, driver):
    """Nothing else is left of the earlier store, and SCAN reaches its record last."""
    earlier = Store(Config.parse({**options, "DRIVER": driver}))
    load(earlier, rows := many(50, "old"))
    (partition,) = earlier.tasks.partitions
    *_, last = client.scan_iter(partition.records + b"*", 1000)
    client.delete(*set(client.keys(f"{options['KEY_PREFIX']}:*")) - {last})
    rows = [row for row in rows if earlier.tasks.record_key(row["task_id"]) == last]
    with using(options, DRIVER=driver) as store:
        load(store, new := [task("new")])
        assert answers() == answers_from(rows + new)
        store.tasks.finish_backfill()
        assert shortfall(store.tasks) is None
        assert answers() == answers_from(rows + new)
        assert list(audit(store.tasks)) == []
