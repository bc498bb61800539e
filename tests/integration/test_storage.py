"""What the store promises of single writes, of its indexes' memory, and of reads."""

from datetime import UTC, datetime

import pytest

from resultql.compiler import engine, ir
from resultql.compiler.backends.sets import walking
from resultql.compiler.execution.operators import run_plainly
from resultql.storage.audit import audit
from resultql.storage.block_reader import MGET_KEYS, BlockReader
from resultql.storage.census import take_census
from resultql.storage.changes import Change, IfAbsent, Outcome, Rising
from resultql.storage.config import Config
from resultql.storage.errors import BadValue
from resultql.storage.ledger import BLOCK_PAGES, code_and_count
from resultql.storage.rebuild import rebuild
from resultql.storage.store import Store
from tests.projects import run
from tests.property.checking import candidates, check, load_scattered
from tests.rows import NOON, change, load, task

COUNT = (("rows", ir.Measure(ir.Fold.COUNT, ir.TRUE)),)


def calls(client):
    stats = client.info("commandstats")
    return {name.removeprefix("cmdstat_"): each["calls"] for name, each in stats.items()}


def everything(store):
    return ir.Scan(store.tasks.schema)


@pytest.mark.parametrize("driver", ["raw", "indexed"])
def test_a_write_is_one_script_call_and_a_read_one_hmget(options, client, driver):
    store = Store(Config.parse({**options, "DRIVER": driver}))
    load(store, [task("first")])
    client.config_resetstat()
    load(store, [task("a", worker="w")])
    assert calls(client)["evalsha"] == 1
    client.config_resetstat()
    assert store.tasks.get("a")["worker"] == "w"
    assert {x: n for x, n in calls(client).items() if "config" not in x} == {"hmget": 1}


def test_the_raw_driver_keeps_no_index_keys(options, client):
    store = Store(Config.parse({**options, "DRIVER": "raw"}))
    load(store, [task("a", worker="w")])
    (partition,) = store.tasks.partitions
    (receipt,) = client.keys(partition.base + b"receipt:*")
    expected = {partition.layout, partition.records + b"a", receipt}
    assert set(client.keys(partition.base + b"*")) == expected


def test_many_changes_keep_their_order_in_calls_of_bounded_size(store, client):
    load(store, [task("a", retries=0)])
    client.config_resetstat()
    small = [Change("a", {"retries": Rising(n // 2)}) for n in range(31)]
    late = Change("a", {"retries": Rising(3)})
    large = [Change("a", {"result": letter * 9000}) for letter in "xy"]
    outcomes = store.tasks.write_many([*small, late, *large])
    assert outcomes == [Outcome.UPDATED] * 31 + [Outcome.REFUSED] + [Outcome.UPDATED] * 2
    assert calls(client)["evalsha"] == 4
    assert store.tasks.get("a")["result"] == "y" * 9000


@pytest.mark.parametrize(("stride", "steps"), [(1, 1), (10, 3), (40, 4)])
def test_a_step_of_a_removal_is_longer_while_its_rows_share_pages(store, client, stride, steps):
    load(store, [task(f"t{n}") for n in range(128 * stride + 1)])
    store.tasks.remove(["absent"])  # This loads the script.
    client.config_resetstat()
    ids = [f"t{n * stride}" for n in range(128)]
    assert store.tasks.remove(ids) == ids
    assert calls(client)["evalsha"] == steps
    assert not store.tasks.get_many(ids)
    assert list(audit(store.tasks)) == []


def test_codes_of_values_that_no_row_has_are_freed_and_used_again(store, client):
    def workers():
        (census,) = take_census(store.tasks, (), {"w": None})
        used = {value: rows for value, rows in census.counts["w"].items() if rows}
        entries = client.hmget(client.keys("*:task:i:*:counts:w")[0], *used)
        return used, {x: code_and_count(entry)[0] for x, entry in zip(used, entries, strict=True)}

    load(store, [task(f"t{n}", worker=f"w{n}") for n in range(200)])
    store.tasks.remove(f"t{n}" for n in range(1, 200))
    load(store, [task("back", worker="w7")])
    assert workers() == ({"w0": 1, "w7": 1}, {"w0": 1, "w7": 8})
    (due,), (counts,) = client.keys("*:task:i:*:due"), client.keys("*:task:i:*:counts:w")
    client.zadd(due, dict.fromkeys(client.zrange(due, 0, -1), 0))  # a minute later
    assert workers() == ({"w0": 1, "w7": 1}, {"w0": 1, "w7": 8})
    assert client.hlen(counts) == 2
    load(store, [task(f"u{n}", worker=f"v{n}") for n in range(198)])
    assert sorted(workers()[1].values()) == list(range(1, 201))


def test_a_write_can_have_more_tags_than_lua_has_registers(options):
    tags = {f"tag{n}": f"value{n}" for n in range(300)}
    store = Store(Config.parse({**options, "TAGS": list(tags)}))
    load(store, [task("a", **tags), task("b")])
    store.tasks.write(Change("b", {"tag299": "value299"}))
    scan = everything(store)
    last = ir.Compare(ir.Op.EQ, scan.column("tag299"), ir.Literal("value299"))
    found = engine.stream(store, ir.Filter(scan, last))
    assert {row["task_id"]: row["tag0"] for row in found} == {"a": "value0", "b": None}


@pytest.mark.parametrize(
    "values",
    [
        {"status": None},
        {"worker": 1},
        {"date_done": datetime(2026, 1, 1)},
        {"date_done": datetime(2300, 1, 1, tzinfo=UTC)},
    ],
)
def test_one_bad_value_stops_the_whole_batch(store, values):
    with pytest.raises(BadValue, match=next(iter(values))):
        store.tasks.write_many([change(task("good")), change(task("bad") | values)])
    assert store.tasks.get("good") is None


def test_reading_creates_no_key(store, client):
    before = client.dbsize()
    assert engine.execute(store, everything(store)) == []
    assert store.tasks.get("a") is None
    assert client.dbsize() == before


def test_text_leaves_with_its_row_and_memory_follows_the_live_rows(store, client):
    def index_strings():
        keys = client.keys(store.tasks.partitions[0].indexes + b"*")
        return b"".join(filter(None, client.mget(keys)))

    load(store, [task(f"t{n}", n, task_args=f"secret-{n}-" + "x" * 50) for n in range(1000)])
    store.tasks.write(Change("t0", {"task_args": "masked"}))
    full = len(index_strings())
    store.tasks.remove(f"t{n}" for n in range(1000) if n % 100)
    left = index_strings()
    assert [n for n in range(1000) if b"secret-%d-" % n in left] == [*range(100, 1000, 100)]
    assert len(left) < full / 90


def test_a_page_stays_small_when_its_rows_get_their_text_later(store, client):
    rows = [task(f"t{n}", traceback=f"<{n}>".ljust(4000, "x")) for n in range(128)]
    load(store, [task(row["task_id"], status="PENDING") for row in rows])
    load(store, rows)
    (column,) = client.keys("*:task:i:*:x:tb:*")
    assert 32_000 < client.strlen(column) < 33_000
    scan = everything(store)
    for sought in ("<0>", "<127>", "x"):
        found = ir.Match(ir.Pattern.CONTAINS, scan.column("traceback"), ir.Literal(sought), False)
        for test in (found, ir.Not(found)):
            check(store, ir.Aggregate(ir.Filter(scan, test), (), COUNT), rows)
    assert list(audit(store.tasks)) == []
    client.hdel(store.tasks.record_key("t127"), "tb")
    assert [each.subject for each in audit(store.tasks)] == ["t127"]


@pytest.mark.parametrize("id", ["t0", "t60", "t127"])
@pytest.mark.parametrize("result", [None, "", "short", "long" * 30, "x" * 5000])
def test_a_text_changes_anywhere_in_a_long_column_and_leaves_no_slack(store, client, id, result):
    load(store, [task(f"t{n}", result=f"<{n}>".ljust(40, "x")) for n in range(128)])
    store.tasks.write(Change(id, {"result": result}))
    (column,) = client.keys("*:task:i:*:x:r:*")
    assert f"<{id[1:]}>".encode() not in client.get(column)
    assert client.get(column).count(b"\xff") == 127 + (result is not None)
    assert client.memory_usage(column) < 1.3 * client.strlen(column)
    assert list(audit(store.tasks)) == []


@pytest.mark.parametrize("descending", [True, False])
def test_a_walk_resumes_among_ties_after_its_last_row_has_gone(store, monkeypatch, descending):
    monkeypatch.setattr(walking, "STEP", 7)
    ids = sorted(f"{letter}{n}" for letter in "aBé" for n in range(900))
    load(store, [task(id) for id in ids])
    scan = everything(store)
    order = tuple(ir.SortKey(scan.column(name), descending) for name in ("date_done", "task_id"))
    plan = engine.Planner(store).plan(ir.Limit(ir.Sort(scan, order), 1))
    (walk,) = (step for step in plan.walk() if isinstance(step, walking.Walk))
    seen = []
    for row in walk.run(None):
        seen.append(row["task_id"])
        store.tasks.remove(seen[-1:])
    assert seen == (ids[::-1] if descending else ids)


def test_touching_each_row_of_a_stream_does_not_make_it_endless(store):
    load(store, [task(f"t{n}", n) for n in range(2500)])
    scan, seen = everything(store), []
    for row in engine.stream(store, ir.Sort(scan, (ir.SortKey(scan.column("date_done")),))):
        seen.append(row["task_id"])
        store.tasks.write(Change(row["task_id"], {"date_done": NOON.replace(year=2030)}))
        assert len(seen) <= 2500
    assert seen == [f"t{n}" for n in range(2500)]


def test_a_long_slice_is_streamed(store, client):
    load(store, [task(f"t{n}", n) for n in range(4000)])
    scan = everything(store)
    rows = ir.Limit(ir.Sort(scan, (ir.SortKey(scan.column("date_done")),)), None, 5)
    client.config_resetstat()
    assert next(engine.stream(store, rows))["task_id"] == "t5"
    assert calls(client)["hmget"] < 1100


def test_a_stream_carries_on_across_a_rebuild(store):
    load(store, [task(f"t{n:04}", n // 10) for n in range(4500)])
    rows = engine.stream(store, everything(store))
    seen = [next(rows)["task_id"] for _ in range(5)]
    rebuild(store.tasks)
    seen += (row["task_id"] for row in rows)
    assert sorted(seen) == [f"t{n:04}" for n in range(4500)]


@pytest.mark.parametrize("text", ["", "a", "application/json", "utf-8", '{"children": []}'])
def test_abbreviated_values_come_back_as_they_were(store, text):
    values = dict.fromkeys(("content_type", "content_encoding", "root_id", "meta"), text)
    load(store, [task("a", **values), task("b")])
    store.tasks.write(Change("b", {"meta": IfAbsent(text)}))
    assert values.items() <= store.tasks.get("a").items()
    assert values.items() <= store.tasks.get_many(["a"])["a"].items()
    assert store.tasks.get("b")["meta"] == text


def test_a_scan_of_some_dates_loads_only_their_blocks(store, client):
    load_scattered(store, [task(f"t{n}", n, retries=1) for n in range(60)])  # in ten blocks
    store.tasks.write(Change("t0", {"date_done": NOON.replace(second=59)}))
    scan = everything(store)
    late = ir.Compare(ir.Op.GE, scan.column("date_done"), ir.Literal(NOON.replace(second=57)))
    total = (("total", ir.Measure(ir.Fold.SUM, scan.column("retries"))),)
    (plan,) = (
        each
        for each in candidates(store, ir.Aggregate(ir.Filter(scan, late), (), total))
        if each.place == "DuckDB"
    )
    client.config_resetstat()
    assert list(run_plainly(plan)) == [{"total": 4}]
    assert calls(client)["mget"] == 2 * BLOCK_PAGES / MGET_KEYS


def test_a_null_text_is_counted_though_a_row_is_added_during_the_scan(store, monkeypatch):
    load(store, [task("null"), task("a", task_args="x")])
    scan, widened = everything(store), BlockReader.widened

    def after_a_write(reader, blocks, aliases):
        blocks = list(blocks)
        load(store, [task("b", task_args="y")])
        return widened(reader, blocks, aliases)

    tests = (ir.IsNull(scan.column("task_args")), ir.IsNull(scan.column("worker")))
    query = ir.Aggregate(ir.Filter(scan, ir.And(tests)), (), COUNT)
    (plan,) = (each for each in candidates(store, query) if each.place == "DuckDB")
    monkeypatch.setattr(BlockReader, "widened", after_a_write)
    assert list(run_plainly(plan)) == [{"rows": 1}]


def test_grouping_by_a_number_and_a_tag_of_many_values_where_no_row_matches(store):
    load(store, [task(f"t{n}", worker=f"w{n}", retries=1) for n in range(300)])
    scan = everything(store)
    none = ir.Filter(scan, ir.Compare(ir.Op.EQ, scan.column("task_args"), ir.Literal("x")))
    keys = tuple((name, scan.column(name)) for name in ("retries", "worker"))
    plans = candidates(store, ir.Aggregate(none, keys, COUNT))
    (plan,) = (each for each in plans if each.place == "DuckDB")
    assert list(run_plainly(plan)) == []


def test_a_page_is_chosen_again_if_a_row_changes_before_the_rest_is_fetched(store, monkeypatch):
    load(store, [task(f"t{n}", n, result=f"{n:03}") for n in range(200)])
    scan, read = everything(store), store.tasks.read

    def after_a_change(ids, fields, **options):
        if "worker" in fields:
            store.tasks.write(Change("t0", {"result": "999"}))
        return read(ids, fields, **options)

    monkeypatch.setattr(store.tasks, "read", after_a_change)
    page = engine.execute(store, ir.Limit(ir.Sort(scan, (ir.SortKey(scan.column("result")),)), 2))
    assert [row["task_id"] for row in page] == ["t1", "t2"]


def test_a_stream_that_is_dropped_leaves_no_reply_for_another_command(store):
    load(store, [task(f"t{n}", n) for n in range(2000)])
    newest_first = ir.SortKey(everything(store).column("date_done"), descending=True)
    rows = engine.stream(store, ir.Sort(everything(store), (newest_first,)))
    assert next(rows)["task_id"] == "t1999"
    assert store.tasks.get("t5")["task_id"] == "t5"
    del rows
    assert set(store.tasks.get_many(["t1", "t2"])) == {"t1", "t2"}


def test_a_signal_while_a_command_is_packed_does_not_crash_the_process(options):
    """Celery's soft time limit raises from a signal's handler, wherever the task then is."""
    script = """
        import contextlib, signal
        from resultql.storage.scripts import command
        from resultql.storage.server import _packed

        def expire(*_):
            raise TimeoutError

        signal.signal(signal.SIGALRM, expire)
        numbers = command("MGET", b"key", *range(10**18, 10**18 + 20_000))
        for _ in range(50):
            with contextlib.suppress(TimeoutError):
                signal.setitimer(signal.ITIMER_REAL, 0.0005)
                while True:
                    _packed(numbers)
        print("alive")
    """
    assert run(options, script) == ["alive"]
