"""Each way in which RediSearch can return too little, on a server with a tiny cap and timeout."""

from datetime import timedelta

import pytest
import redis
from django.test import override_settings

from resultql.compiler import engine, ir
from resultql.compiler.backends.redisearch import offers, paging
from resultql.compiler.backends.redisearch.steps import SearchIds
from resultql.compiler.execution.catch_up import CatchUp
from resultql.compiler.execution.operators import run_plainly
from resultql.compiler.optimizer.rewrites import rewrite
from resultql.compiler.planner import Planner
from resultql.django_integration.models import TaskResult
from resultql.storage.changes import Change
from resultql.storage.config import Config
from resultql.storage.errors import Stale
from resultql.storage.rebuild import rebuild
from resultql.storage.record import LARGEST, from_micros
from resultql.storage.store import Store
from tests.asking import SCAN, compare, count, counting, ids, listing
from tests.property.checking import candidates, check
from tests.rows import NOON, load, task
from tests.search_server import CAP, search_indexes, stack
from tests.workers import eventually

SUCCESS = compare("status", "=", "SUCCESS")


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(offers, "PATIENCE", 60)  # the server may be emulated


def searched(store, query, rows):
    return {"SearchIds", "SearchCounts"} & check(store, query, rows)


def index_of(store, client):
    (name,) = search_indexes(client, store.config.key_prefix)
    return name


def test_explain_shows_a_query_that_gives_the_same_total(om, search_client):
    load(om, [task("a", status="FAILURE"), task("b", 1, status="FAILURE"), task("c", 2)])
    where = ir.And((compare("status", "=", "FAILURE"), compare("date_done", ">", NOON)))
    query = f"(@tag_s:{{x{b'FAILURE'.hex()}}} @num_d:[1772452800000001 {LARGEST}])"
    assert f"'{query} @deadline:[<now> +inf]' NOCONTENT LIMIT 0 0" in engine.explain(
        om, counting(where)
    )
    by_hand = ("FT.SEARCH", index_of(om, search_client), query, "DIALECT", 2, "TIMEOUT", 0)
    assert search_client.execute_command(*by_hand)[0] == count(om, where) == 1
    assert "SORTBY num_d DESC" in engine.explain(om, listing(where, limit=5))
    assert "Counters give" in engine.explain(om, counting(ir.TRUE, "status"))


def test_the_orm(search_options):
    options = {**search_options, "DRIVER": "redis_om", "SEARCH": "redisearch"}
    with override_settings(DJANGO_CELERY_RESULTS_REDIS=options):
        for n in range(3 * CAP):
            TaskResult.objects.create(task_id=f"t{n}", task_name="app.add", task_args=f"[{n}, 7]")
        found = TaskResult.objects.filter(task_name="app.add", task_args__icontains="9, 7")
        assert [each.pk for each in found] == ["t29", "t19", "t9"]
        assert "@tri_a" in found.explain()
        assert found.update(status="FAILURE") == 3
        assert TaskResult.objects.exclude(status="FAILURE").delete()[0] == 3 * CAP - 3
        assert TaskResult.objects.count() == 3


def test_every_tag_value_matches_only_itself(om):
    long = "x" * 5000
    values = ["a", "A", " a", "a ", "a,b", "a|b", "a\0b", "a\rb", "a b", "a.b", "a-b", "_", ""]
    values += [" ", "é", "É", "null", "1e3", "a*", "{@$\\}", long, long + "y", "x" * 31, "x" * 32]
    load(om, [task(f"id {value}", worker=value) for value in values] + [task("none")])
    for value in values:
        assert ids(om, compare("worker", "=", value)) == [f"id {value}"]
    assert ids(om, ir.IsNull(SCAN.column("worker"))) == ["none"]
    assert count(om, compare("worker", "<>", "a")) == len(values) - 1


def test_ids_may_hold_a_nul(om):
    rows = [task(id) for id in ("a", "a\0b", "q\0c")]
    load(om, rows)
    assert searched(om, listing(SUCCESS), rows)


def test_more_values_than_a_prefix_expands_to(om):
    load(om, [task(str(n), task_name=f"app.{n}") for n in range(230)])
    starts = ir.Match(ir.Pattern.STARTS, SCAN.column("task_name"), ir.Literal("app."))
    assert "Search totals" in engine.explain(om, counting(starts))
    assert count(om, starts) == 230


@pytest.mark.parametrize("sign", ["", "-"])
def test_pages_past_the_cap_among_tied_dates(om, sign):
    rows = [task(f"t{n:02}", n // (2 * CAP + 5) if n < 50 else n) for n in range(70)]
    load(om, rows[::2] + rows[1::2])
    order = (f"{sign}date_done", f"{sign}task_id")
    for limit, offset in [(None, 0), (CAP, CAP - 3), (5, CAP), (20, 60)]:
        assert searched(om, listing(SUCCESS, order, limit, offset), rows)


def test_rewriting_rows_while_they_are_read_repeats_none(om, monkeypatch):
    monkeypatch.setattr(paging, "STEP", 4)
    load(om, [task(f"t{n:02}", n) for n in range(30)])
    plans = candidates(om, listing(SUCCESS, ("date_done", "task_id")))
    (search,) = (step for plan in plans for step in plan.walk() if isinstance(step, CatchUp))
    assert isinstance(search.inputs[0], SearchIds)
    met, search.first_batch = [], 4
    for row in run_plainly(search):
        met.append(id := row["task_id"])
        om.tasks.write(Change(id, {"date_done": NOON + timedelta(days=len(met))}))
        assert len(met) <= 30
    assert met == [f"t{n:02}" for n in range(30)]


def test_nulls_take_their_place_in_either_direction(om):
    rows = [task(f"t{n:02}", n, retries=[None, 0, -1][n % 3]) for n in range(36)]
    rows += [task(f"w{n}", worker=[None, "b", "B", ""][n % 4]) for n in range(8)]
    load(om, rows)
    for sign in ("", "-"):
        for names in (["retries", "task_id"], ["worker", "date_done", "task_id"]):
            assert searched(om, listing(ir.TRUE, [sign + x for x in names], 15, 3), rows)
    assert searched(om, counting(compare("retries", "<", 5)), rows)
    assert searched(om, counting(ir.IsNull(SCAN.column("retries"))), rows)


def test_neighbouring_microseconds_differ_at_both_ends_of_time(om):
    micros = [-LARGEST, 1 - LARGEST, -1, 0, LARGEST - 1, LARGEST]
    rows = [task(str(each), date_done=from_micros(each)) for each in micros]
    load(om, rows)
    for each in micros:
        assert ids(om, compare("date_done", "=", from_micros(each))) == [str(each)]
    assert ids(om, order=["date_done"]) == [*map(str, micros)]


def test_wide_and_deep_filters(om):
    rows = [task(str(n), n, worker="a") for n in range(4)]
    load(om, rows)
    dates = [compare("date_done", "=", NOON + timedelta(seconds=2 * n)) for n in range(300)]
    assert searched(om, counting(ir.Or(tuple(dates))), rows)
    deep = dates[0]
    for level in range(45):
        deep = ir.Or((dates[level], ir.And((compare("worker", "=", "a"), deep))))
        if level == 6:
            assert "SearchCounts" in check(om, counting(deep), rows)
    check(om, counting(deep), rows)
    assert "nested more than" in engine.explain(om, counting(deep))


def test_under_a_timeout_and_while_the_index_is_built_again(om, search_client, monkeypatch):
    load(om, [task(f"t{n:04}", n, worker=f"w{n % 300}") for n in range(1200)])
    slow = compare("worker", "<>", "w0")
    slow = ir.And(
        (slow, ir.Or(tuple(compare("date_done", ">", from_micros(n)) for n in range(40))))
    )
    assert "Search totals" in engine.explain(om, counting(slow))
    assert count(om, slow) == 1196
    assert ids(om, slow, limit=2) == ["t1199", "t1198"]

    earlier = Planner(om).plan(rewrite(counting(SUCCESS)))
    search_client.execute_command("FT.DROPINDEX", index_of(om, search_client))
    with pytest.raises(Stale):
        list(run_plainly(earlier))
    monkeypatch.setattr(offers, "PATIENCE", 0)
    with engine.recording() as traces:
        assert count(om, SUCCESS) == 1200
    assert "still being built" in traces[0].plan
    with pytest.raises(Stale):
        list(run_plainly(earlier))
    eventually(lambda: "Search totals" in engine.explain(om, counting(SUCCESS)))
    assert count(om, SUCCESS) == 1200


def test_an_index_that_rejected_a_record_is_not_trusted(om, search_client):
    load(om, [task("a"), task("b")])
    assert count(om, SUCCESS) == 2
    search_client.hset(om.tasks.record_key("a"), "y", "")
    assert count(om, SUCCESS) == 2
    assert "could not take in every record" in engine.explain(om, counting(SUCCESS))


def test_an_evicted_record_is_in_no_answer(om, search_client):
    rows = [task("a", worker="old"), task("b", worker="kept")]
    load(om, rows)
    search_client.delete(om.tasks.record_key("a"))
    assert searched(om, counting(ir.TRUE, "worker"), rows[1:])
    rows[0] = task("a", worker="new")
    load(om, rows[:1])
    assert "TagCounts" in check(om, counting(ir.TRUE, "worker"), rows)


@pytest.mark.parametrize("protocol", [2, 3])
def test_either_protocol(connect, search_url, protocol):
    store = connect(DRIVER="redis_om", URL=f"{search_url}?protocol={protocol}")
    load(store, rows := [task("a"), task("b", 1)])
    assert searched(store, listing(SUCCESS), rows)


def test_a_switch_is_right_throughout_and_leaves_nothing(connect, om, search_client):
    plain = connect()
    load(plain, [task(f"t{n:02}", n) for n in range(60)])
    fields = search_client.hkeys(plain.tasks.record_key("t30"))

    def meanwhile(_=None):
        plain.tasks.write(Change("t59", {"status": "FAILURE"}))
        assert count(om, SUCCESS) == count(plain, SUCCESS) == 59

    meanwhile()
    assert "celery_results_redis_rebuild_index" in engine.explain(om, counting(SUCCESS))
    for _ in range(2):
        rebuild(om.tasks, meanwhile)
        assert "Search totals" in engine.explain(om, counting(SUCCESS))
        assert index_of(om, search_client)
    rebuild(plain.tasks, meanwhile)
    assert not search_indexes(search_client, om.config.key_prefix)
    assert search_client.hkeys(plain.tasks.record_key("t30")) == fields


@pytest.fixture
def own_server():
    """For tests that change the server or its other databases."""
    with stack("", "--enable-debug-command", "local") as url, redis.Redis.from_url(url) as client:
        yield Store(Config.parse({"URL": url, "DRIVER": "redis_om"})), client


def test_expired_records_that_redis_has_yet_to_remove(own_server):
    store, client = own_server
    client.execute_command("DEBUG", "SET-ACTIVE-EXPIRE", 0)
    load(store, rows := [task("kept", worker="kept")])
    assert count(store) == 1
    load(store, [task("gone", worker="gone")], lifetime=0.3)
    deadline = client.pexpiretime(store.tasks.record_key("gone"))
    eventually(lambda: client.time()[0] * 1000 > deadline)
    assert count(store, SUCCESS) == 1
    assert "TagCounts" in check(store, counting(ir.TRUE, "worker"), rows)


def test_other_databases_neither_add_rows_nor_lose_any(own_server):
    store, _ = own_server
    other = Store(Config.parse({"URL": store.config.url[:-1] + "1", "DRIVER": "redis_om"}))
    load(store, rows := [task("ours")])
    load(other, [task("theirs")])
    assert searched(store, counting(), rows)
    assert ids(other) == ["theirs"]
    assert "only database 0" in engine.explain(other, listing())

    with redis.Redis.from_url(other.config.url) as client:
        client.flushdb()  # which drops every index
    assert searched(store, counting(), rows)
