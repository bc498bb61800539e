"""The keyed driver: marker keys follow their records, and their names answer queries."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from resultql.compiler import engine, ir
from resultql.compiler.execution.operators import run_plainly
from resultql.storage.changes import Change, Lifetime
from resultql.storage.config import Config
from resultql.storage.errors import Stale
from resultql.storage.rebuild import rebuild
from resultql.storage.record import LARGEST, from_micros
from resultql.storage.store import Store
from tests.asking import compare, contains, count, counting, ids, listing
from tests.property.checking import check
from tests.rows import NOON, load, task
from tests.workers import eventually

SIMULATE = compare("task_name", "=", "simulate")


@pytest.fixture
def keyed(options):
    return Store(Config.parse({**options, "DRIVER": "keyed"}))


def markers(client):
    return {key.partition(b"celery-task-meta-")[2]: key for key in client.keys("*-task-meta-*")}


def test_a_marker_moves_and_goes_with_its_record(keyed, client):
    keyed.tasks.create()
    keyed.tasks.remove(["a-1"])  # so that this writer's receipt is counted
    empty = client.dbsize()
    load(keyed, [task("a-1", queue="eu-west", task_name="app.add")])
    assert [*markers(client)] == [b"eu%2Dwest-app.add-20260302T120000.000000-a-1"]
    assert client.mget(markers(client).values()) == [b""]
    assert client.dbsize() == empty + 2

    keyed.tasks.write(Change("a-1", {"queue": None, "date_done": NOON + timedelta(days=1)}))
    assert [*markers(client)] == [b"~-app.add-20260303T120000.000000-a-1"]
    keyed.tasks.remove(["a-1"])
    assert client.delete(*client.keys("*:journal")) == 1
    assert client.dbsize() == empty


def test_a_marker_has_its_record_s_deadline(keyed, options, client):
    def deadlines():
        (marker,) = markers(client).values()
        return client.pexpiretime(marker), client.pexpiretime(keyed.tasks.record_key("a"))

    load(keyed, [task("a")], lifetime=100)
    keyed.tasks.write(Change("a", {"task_name": "moved"}))
    assert deadlines()[0] == deadlines()[1] > 0
    keyed.tasks.write(Change("a", {}, lifetime=Lifetime.FOREVER))
    assert deadlines() == (-1, -1)

    Store(Config.parse({**options, "RESULT_TTL": 0.05})).tasks.write(Change("a", {}))
    eventually(lambda: not client.exists(keyed.tasks.record_key("a")))
    assert count(keyed) == 0
    assert not markers(client)


def test_dates_are_spelt_as_the_calendar_has_them(keyed, client):
    chance = random.Random(1)
    dates = [from_micros(chance.randint(-LARGEST, LARGEST)) for _ in range(300)]
    dates += [from_micros(micros) for micros in (-LARGEST, -1, 0, LARGEST)]
    for year in (1700, 1900, 2000, 2024, 2100):
        for month in (1, 3):
            first = datetime(year, month, 1, tzinfo=UTC)
            dates += [first, first - timedelta(microseconds=1)]
    load(keyed, [task(str(n), date_done=date) for n, date in enumerate(dates)])
    spelt = {f"~-~-{date:%Y%m%dT%H%M%S.%f}-{n}".encode() for n, date in enumerate(dates)}
    assert markers(client).keys() == spelt


def test_hyphens_and_glob_characters_confuse_no_match(keyed):
    values = [None, "", "~", "a", "a-b", "b", "a%2Db", "*", "?", "[a]", "\\", "{a}"]
    rows = [
        task(f"{q}-a-{n}-{x}-{y}", queue=q, task_name=n)
        for x, q in enumerate(values)
        for y, n in enumerate(values)
    ]
    load(keyed, rows)
    for value in values[1:]:
        for name in ("queue", "task_name"):
            assert "MatchKeys" in check(keyed, listing(compare(name, "=", value)), rows)
            check(keyed, counting(contains(name, value, ignore_case=False)), rows)


def test_names_alone_give_counts_and_groups(keyed, client):
    load(keyed, [task(f"t{n}", n - 5, task_name=["simulate", "other"][n % 2]) for n in range(20)])
    since = ir.And((SIMULATE, compare("date_done", ">=", NOON)))
    client.config_resetstat()
    assert count(keyed, since) == 7
    groups = engine.execute(keyed, counting(compare("date_done", "<", NOON), "task_name"))
    assert {row["task_name"]: row["rows"] for row in groups} == {"simulate": 3, "other": 2}
    assert not {"cmdstat_hmget", "cmdstat_hget"} & client.info("commandstats").keys()
    plan = engine.explain(keyed, counting(since))
    assert "SCAN MATCH 'celery-task-meta-*-simulate-2[0-2]*-*'" in plan


def test_what_names_do_not_say_is_rechecked(keyed):
    load(keyed, [task(w, task_name="simulate", worker=w) for w in "ab"] + [task("c", worker="a")])
    where = ir.And((SIMULATE, compare("worker", "=", "a")))
    assert count(keyed, where) == 1
    assert "its input does not test worker" in engine.explain(keyed, counting(where))


@pytest.mark.parametrize("again", [[], [task("a", task_name="other")], [task("a", 5)]])
def test_an_evicted_record_s_marker_counts_for_nothing(keyed, client, again):
    load(keyed, [task("a", task_name="simulate"), task("b", task_name="simulate")])
    client.delete(keyed.tasks.record_key("a"))
    load(keyed, again)
    assert count(keyed, SIMULATE) == 1
    assert len(markers(client)) == 1 + len(again)
    assert count(keyed) == 1 + len(again)


def test_groups_have_markers_too(keyed):
    values = {name: task("")[name] for name in keyed.groups.schema.by_name if name in task("")}
    keyed.groups.write(Change("g-1", values | {"group_id": "g-1"}))
    query = ir.Aggregate(ir.Scan(keyed.groups.schema), (), (("n", ir.Measure(ir.Fold.COUNT)),))
    assert engine.execute(keyed, query) == [{"n": 1}]


def test_answers_are_right_throughout_a_switch(store, keyed, client):
    load(store, [task(f"t{n:03}", n, task_name="simulate") for n in range(100)])
    fields = client.hkeys(store.tasks.record_key("t050"))

    def meanwhile(_=None):
        store.tasks.write(Change("t000", {"date_done": NOON - timedelta(random.random())}))
        assert count(keyed, SIMULATE) == count(store, SIMULATE) == 100

    meanwhile()
    rebuild(keyed.tasks, meanwhile)
    meanwhile()
    assert "Match key names" in engine.explain(keyed, counting(SIMULATE))
    assert len(markers(client)) == 100
    assert ids(keyed, SIMULATE, limit=2, offset=1) == ["t098", "t097"]

    rebuild(store.tasks, meanwhile)
    assert not markers(client)
    assert client.hkeys(store.tasks.record_key("t050")) == fields


def test_a_plan_notices_that_its_markers_were_retired(store, keyed):
    load(keyed, [task("a", task_name="simulate")])
    with engine.recording() as traces:
        count(keyed, SIMULATE)
    rebuild(store.tasks)
    with pytest.raises(Stale):
        list(run_plainly(traces[0].root))
