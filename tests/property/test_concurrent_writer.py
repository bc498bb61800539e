"""A row that matches for the whole of a query is seen exactly once, whatever is written meanwhile.

The writer takes its turn between any two of the query's commands, even those of one pipeline.
"""

import threading
from collections import Counter
from contextlib import contextmanager, suppress
from datetime import UTC, timedelta
from functools import partial
from itertools import batched

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from resultql.compiler import engine, ir, mutations
from resultql.compiler.execution.operators import Overrun, run_plainly
from resultql.compiler.semantics.calendar import Unit
from resultql.compiler.semantics.scalars import meaning
from resultql.storage import journal, layout, markers, table
from resultql.storage.changes import IF_STORED, Change, Now
from resultql.storage.config import Config
from resultql.storage.store import Store
from tests.asking import SCAN, compare, contains, counting, listing
from tests.property.checking import candidates, take_small_steps
from tests.rows import NOON, change, load, task
from tests.search_server import empty, search_client, search_options, search_url  # noqa: F401

STATUS, DONE = SCAN.column("status"), SCAN.column("date_done")
DAY = ir.Trunc(Unit.DAY, ir.Local(DONE, UTC))
FIELDS = {
    "status": ["SUCCESS", "STARTED", "PROGRESS"],
    "task_name": ["a", "b"],
    "worker": ["w", "v", None],
    "result": ["x", "y"],
}
ROWS = [
    task(
        f"t{n:02}",
        20_000 * n,
        **{name: x[n // (at + 1) % len(x)] for at, (name, x) in enumerate(FIELDS.items())},
    )
    for n in range(18)
]
FILTERS = [
    ir.TRUE,
    compare("status", "=", "PROGRESS"),
    compare("status", "=", "SUCCESS"),
    compare("task_name", "=", "a"),
    ir.And((compare("task_name", "=", "a"), compare("status", "=", "PROGRESS"))),
    ir.In(STATUS, frozenset({"STARTED", "PROGRESS", "PROGRESS 2"})),
    contains("status", "R"),
    ir.Not(ir.In(SCAN.column("worker"), frozenset({"w"}))),
    ir.Or((compare("status", "=", "STARTED"), compare("worker", "=", "w"))),
    ir.Or((compare("status", "=", "STARTED"), contains("result", "x"))),
    ir.And((compare("status", "<>", "SUCCESS"), compare("date_done", ">", NOON))),
]
# Some of the values are new to their tag, and some dates lie beyond those of all the rows.
assignments = st.fixed_dictionaries(
    {},
    optional={
        "status": st.sampled_from([*FIELDS["status"], "PROGRESS 2"]),
        "worker": st.sampled_from([*FIELDS["worker"], "new"]),
        "result": st.sampled_from(FIELDS["result"]),
        "date_done": st.integers(-2, 8).map(lambda days: NOON + timedelta(days, 1)),
    },
)
writes = st.lists(
    st.tuples(st.sampled_from([x["task_id"] for x in ROWS]), assignments), min_size=8, max_size=24
)


class Race:
    """One query against a writer, with every version that each row had while the query ran."""

    def __init__(self, store, where, planned):
        self.store, self.writer, self.matches = store, Store(store.config), meaning(where)
        self.planned = planned

    @contextmanager
    def running(self):
        load(self.writer, ROWS)
        self.versions = {row["task_id"]: [row] for row in ROWS}
        turns, server = batched(self.planned, 2), self.store.server

        def run(commands):
            replies = []
            for each in commands:
                replies += type(server).run(server, [each])
                for id, values in next(turns, ()):
                    if self.writer.tasks.write(Change(id, values, IF_STORED)):
                        self.versions[id].append(self.versions[id][-1] | values)
            return replies

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(server, "run", run)
            patch.setattr(server, "begin", lambda commands: partial(list, run(commands)))
            yield

    def ids(self, when):
        return {id for id, rows in self.versions.items() if when(map(self.matches, rows))}

    def check_ids(self, ids):
        assert len(ids) == len(set(ids))
        assert self.ids(all) <= set(ids) <= self.ids(any)

    def check_rows(self, rows):
        self.check_ids([row["task_id"] for row in rows])
        assert all(self.matches(row) for row in rows if "content_type" in row)

    def check_count(self, rows):
        assert len(self.ids(all)) <= sum(row["rows"] for row in rows) <= len(self.ids(any))

    def check_exists(self, rows):
        assert bool(self.ids(all)) <= len(rows) <= bool(self.ids(any))

    def check_page(self, rows):
        """A row is on the newest four unless four others could have been ahead of it."""
        ids, places = [row["task_id"] for row in rows], self.places()
        assert len(ids) == len(set(ids)) >= min(len(self.ids(all)), 4)
        assert set(ids) <= self.ids(any)
        for id in self.ids(all) - set(ids):
            assert sum(max(places[x]) > min(places[id]) for x in self.ids(any) - {id}) >= 4

    def check_latest(self, rows):
        certain = [min(self.places()[id])[0] for id in self.ids(all)]
        assert not certain or rows[0]["latest"] >= max(certain)

    def places(self):
        return {id: [(x["date_done"], id) for x in rows] for id, rows in self.versions.items()}


def shapes(where):
    rows = ir.Filter(SCAN, where)
    count = (("rows", ir.Measure(ir.Fold.COUNT)),)
    return [
        (rows, Race.check_rows),
        (listing(where), Race.check_rows),
        (listing(where, ("date_done", "task_id")), Race.check_rows),
        (listing(where, ("status", "-date_done", "-task_id"), 30), Race.check_rows),
        (listing(where, limit=4), Race.check_page),
        (listing(where, limit=4).input, Race.check_page),
        (ir.Project(ir.Limit(rows, 1), (("one", ir.TRUE),)), Race.check_exists),
        (counting(where), Race.check_count),
        (counting(where, "status"), Race.check_count),
        (ir.Aggregate(rows, (("day", DAY),), count), Race.check_count),
        (ir.Aggregate(rows, (), (("latest", ir.Measure(ir.Fold.MAX, DONE)),)), Race.check_latest),
    ]


@pytest.fixture(params=["indexed", "indexed in 2", "keyed", "raw", "redis_om"])
def racing(request, monkeypatch):
    take_small_steps(monkeypatch)
    monkeypatch.setattr(markers, "SCAN_STEP", 5)
    monkeypatch.setattr(table, "SCAN_STEP", 5)
    monkeypatch.setattr(journal, "STEP", 3)
    driver, _, partitions = request.param.partition(" in ")
    options = request.getfixturevalue("search_options" if driver == "redis_om" else "options")
    store = Store(Config.parse({**options, "DRIVER": driver, "PARTITIONS": partitions or 1}))
    load(store, ROWS)
    return store


def examples(store):
    """RediSearch may be running under emulation, which is slow."""
    share = {"indexed": 1.2, "redis_om": 0.15}.get(store.config.driver, 0.4)
    return settings(max_examples=int(settings().max_examples * share))


def test_every_plan_of_every_read(racing):
    @examples(racing)
    @given(st.sampled_from(FILTERS), st.integers(0, len(shapes(ir.TRUE)) - 1), writes)
    def holds(where, shape, planned):
        race, (query, check) = Race(racing, where, planned), shapes(where)[shape]
        load(racing, ROWS)
        for plan in list(candidates(racing, query)):
            # The last race changed the rows, so they are put back and the plan is made again.
            with suppress(Overrun):
                load(racing, ROWS)
                plan = next(x for x in candidates(racing, query) if outline(x) == outline(plan))
                with race.running():
                    rows = list(run_plainly(plan))
                check(race, rows)
        for read in (engine.execute, engine.stream):
            if read is engine.execute or check not in (Race.check_page, Race.check_exists):
                with race.running():
                    rows = list(read(racing, query))
                check(race, rows)

    holds()


def outline(plan):
    return [(type(step), step.title()) for step in plan.walk()]


def test_update_and_delete(racing):
    @examples(racing)
    @given(st.sampled_from(FILTERS), writes)
    def holds(where, planned):
        race, tasks = Race(racing, where, planned), racing.tasks
        once_more = ir.Case(((ir.IsNull(SCAN.column("retries")), ir.Literal(1)),), ir.Literal(2))
        with race.running():
            changed = mutations.update(racing, tasks, where, {"retries": once_more})
        retries = {id: row["retries"] for id, row in tasks.get_many([*race.versions]).items()}
        assert Counter(retries.values()) == +Counter({1: changed, None: len(ROWS) - changed})
        race.check_ids([id for id in retries if retries[id]])

        with race.running():
            removed = mutations.delete(racing, tasks, where)
        gone = race.versions.keys() - tasks.get_many([*race.versions])
        assert removed == len(gone)
        race.check_ids(gone)

    holds()


def test_more_changes_than_the_journal_holds(options, monkeypatch):
    monkeypatch.setattr(layout, "JOURNAL_LENGTH", 1)
    take_small_steps(monkeypatch)
    store, where = Store(Config.parse(options)), compare("status", "=", "PROGRESS")
    writer, original = Store(store.config), journal.Journal.read
    load(store, ROWS)

    def read(self):
        moved = [change(row | {"date_done": Now()}) for row in ROWS]
        writer.tasks.write_many(moved * 20)
        return original(self)

    monkeypatch.setattr(journal.Journal, "read", read)
    with engine.recording() as traces:
        found = engine.execute(store, listing(where))
    assert sorted(x["task_id"] for x in found) == [
        x["task_id"] for x in filter(meaning(where), ROWS)
    ]
    assert traces[0].summary.startswith("Scan cells")


@pytest.mark.parametrize("driver", ["indexed", "keyed"])
def test_a_task_that_keeps_reporting_progress_is_never_missed(options, driver):
    store, stop = Store(Config.parse({**options, "DRIVER": driver})), threading.Event()
    load(store, [task(f"t{n}", n, task_name="job") for n in range(500)])
    load(store, [task("live", task_name="job", status="PROGRESS")])
    where = ir.And((compare("task_name", "=", "job"), compare("status", "=", "PROGRESS")))

    def report():
        while not stop.is_set():
            store.tasks.write(Change("live", {"date_done": Now()}))

    (writer := threading.Thread(target=report)).start()
    try:
        for _ in range(60):
            assert engine.execute(store, counting(where)) == [{"rows": 1}]
            for limit in (None, 1):
                page = engine.execute(store, listing(where, limit=limit))
                assert [row["task_id"] for row in page] == ["live"]
    finally:
        stop.set()
        writer.join()
