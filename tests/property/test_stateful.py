"""Writes, updates, deletes, evictions and rebuilds in any order leave every plan right."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from resultql.compiler import engine, ir, mutations
from resultql.compiler.semantics.scalars import meaning
from resultql.storage.changes import IF_STORED, Change
from resultql.storage.config import Config
from resultql.storage.rebuild import rebuild
from resultql.storage.store import Store
from tests.property import strategies
from tests.property.checking import check, load_scattered, take_small_steps

assignments = st.sampled_from([*["date_done", "task_args"] * 3, *strategies.VALUES]).flatmap(
    lambda name: st.tuples(st.just(name), strategies.VALUES[name])
)


class Interrupted(Exception):
    pass


def test_any_history_leaves_every_plan_right(options, client, monkeypatch):
    take_small_steps(monkeypatch)
    stores = {
        driver: Store(
            Config.parse({**options, "DRIVER": driver, "TAGS": ["tenant"], "PARTITIONS": 2})
        )
        for driver in ("indexed", "raw")
    }
    any_store, store = st.sampled_from(sorted(stores)).map(stores.get), stores["indexed"]
    scan = ir.Scan(store.tasks.schema)

    class History(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            client.flushall()
            store.tasks.create()
            self.rows = {}

        def draw(self, data, kind):
            return data.draw(kind(strategies.Queries(scan.schema, [*self.rows.values()])))

        @rule(writer=any_store, rows=st.lists(strategies.rows, min_size=1, max_size=6))
        def write(self, writer, rows):
            load_scattered(writer, rows)
            self.rows |= {row["task_id"]: row for row in rows}

        @precondition(lambda self: self.rows)
        @rule(writer=any_store, data=st.data(), assignment=assignments)
        def change_one_field(self, writer, data, assignment):
            id = data.draw(st.sampled_from(sorted(self.rows)))
            assert writer.tasks.write(Change(id, dict([assignment]), IF_STORED))
            self.rows[id] = self.rows[id] | dict([assignment])

        @rule(data=st.data(), assignment=assignments)
        def update(self, data, assignment):
            where, (name, value) = self.draw(data, strategies.Queries.predicates), assignment
            matching = [*filter(meaning(where), self.rows.values())]
            changed = mutations.update(store, store.tasks, where, {name: ir.Literal(value)})
            assert changed == len(matching)
            self.rows |= {row["task_id"]: row | {name: value} for row in matching}

        @rule(data=st.data())
        def delete(self, data):
            where = self.draw(data, strategies.Queries.predicates)
            matching = [*filter(meaning(where), self.rows.values())]
            assert mutations.delete(store, store.tasks, where) == len(matching)
            for row in matching:
                del self.rows[row["task_id"]]

        @precondition(lambda self: self.rows)
        @rule(data=st.data(), successor=strategies.rows)
        def evict_and_write_again(self, data, successor):
            id = data.draw(st.sampled_from(sorted(self.rows)))
            client.delete(store.tasks.record_key(id))
            self.write(store, [successor | {"task_id": id}])

        @rule(builder=st.sampled_from([store, store, stores["raw"]]))
        def rebuild(self, builder):
            assert rebuild(builder.tasks) == len(self.rows)

        @precondition(lambda self: self.rows)
        @rule()
        def interrupted_rebuild(self):
            def stop(rows):
                raise Interrupted

            try:
                rebuild(store.tasks, stop)
            except Interrupted:
                return
            raise AssertionError("the rebuild reported no progress")

        @rule(data=st.data())
        def query(self, data):
            for _ in range(3):
                check(store, self.draw(data, strategies.Queries.queries), [*self.rows.values()])

        @invariant()
        def each_worker_has_its_latest_date(self):
            dated = (("latest", ir.Measure(ir.Fold.MAX, scan.column("date_done"))),)
            for worker in {row["worker"] for row in self.rows.values()} - {None}:
                rows = ir.Filter(scan, ir.In(scan.column("worker"), frozenset({worker})))
                check(store, ir.Aggregate(rows, (), dated), [*self.rows.values()])

        @invariant()
        def counts_by_tag_agree(self):
            keys = tuple((name, scan.column(name)) for name in ("status", "worker"))
            query = ir.Aggregate(
                scan, keys[len(self.rows) % 2 :], (("n", ir.Measure(ir.Fold.COUNT)),)
            )
            check(store, query, [*self.rows.values()])
            assert len(engine.execute(store, scan)) == len(self.rows)

    examples = settings().max_examples // 4
    run_state_machine_as_test(
        History, settings=settings(max_examples=examples, stateful_step_count=20)
    )
