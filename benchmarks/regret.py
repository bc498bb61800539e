"""How well the planner chooses: force every candidate of many queries, and compare with the best.

    python -m benchmarks.regret [--rows N] [--queries N] [--url URL of a loaded store]

The data is skewed (Zipf names, few failures) and correlated (queues follow names, workers are
short-lived). Regret is the time of the planner's own run, restarts included, over the time of the
best candidate; both include planning. Column blocks are cached, but no search is remembered.
"""

import argparse
import statistics
import time
from collections import defaultdict
from contextlib import ExitStack
from datetime import UTC, timedelta
from functools import partial
from itertools import islice
from random import Random

from resultql.cli.demo.history import history, load
from resultql.cli.local_server import LocalServer
from resultql.compiler import engine, ir
from resultql.compiler.backends.columns.blocks import cache
from resultql.compiler.execution import explanation
from resultql.compiler.execution.operators import Overrun, run_plainly
from resultql.compiler.optimizer.rewrites import rewrite
from resultql.compiler.planner import Planner
from resultql.compiler.semantics.calendar import Unit
from resultql.storage.config import Config
from resultql.storage.server import Meter, meter
from resultql.storage.store import Store

HOPELESS = 30  # a candidate costed at this many times the planner's measured time is not run
TAGS = ("status", "task_name", "worker", "queue")


def queries(scan, samples, random):
    column = scan.column

    def test(row):
        kinds = ("tag", "tags", "since", "period", "text", "slow")
        tag, done = random.choice(TAGS), row["date_done"]
        since = ir.Compare(ir.Op.GE, column("date_done"), ir.Literal(done))
        match random.choices(kinds, (8, 2, 1, 2, 1, 1))[0]:
            case "tag":
                equal = ir.Compare(ir.Op.EQ, column(tag), ir.Literal(row[tag]))
                return ir.Not(equal) if random.random() < 0.2 else equal
            case "tags":
                return ir.In(column(tag), frozenset(x[tag] for x in random.sample(samples, 3)))
            case "since":
                return since
            case "period":
                end = ir.Literal(done + timedelta(hours=random.choice((1, 24, 168))))
                return ir.And((since, ir.Compare(ir.Op.LT, column("date_done"), end)))
            case "text":
                part = ir.Literal(row["task_id"][: random.choice((2, 8))])
                return ir.Match(ir.Pattern.CONTAINS, column("task_id"), part, ignore_case=True)
        return ir.Compare(ir.Op.GT, column("duration"), ir.Literal(timedelta(seconds=5)))

    newest = (ir.SortKey(column("date_done"), True), ir.SortKey(column("task_id"), True))
    count = (("rows", ir.Measure(ir.Fold.COUNT)),)
    day = ir.Trunc(Unit.DAY, ir.Local(column("date_done"), UTC))
    while True:
        # Values from one row occur together, and values from several often never do.
        row = random.choice(samples)
        tests = [test(random.choice((row, random.choice(samples)))) for _ in range(3)]
        junction = random.choice((ir.And, ir.And, ir.Or))
        rows = ir.Filter(scan, junction(tuple(tests[: random.choice((1, 2, 2, 3))])))
        first = random.choice(((), (), (ir.SortKey(column(random.choice(TAGS))),)))
        yield random.choice(
            (
                ir.Limit(ir.Sort(rows, first + newest), 100, random.choice((0, 0, 0, 5000))),
                ir.Limit(ir.Sort(rows, newest), 100),
                ir.Aggregate(rows, (), count),
                ir.Aggregate(rows, (("key", random.choice((day, *map(column, TAGS)))),), count),
            )
        )


def timed(run):
    """Microseconds: the best of three runs, or of fewer if they are slow."""
    times = []
    while len(times) < 3 and sum(times) < 0.15:
        cache.forget_memos()
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return min(times) * 1e6


def plan_of(store, query, position=0):
    return Planner(store, choose=lambda ranked: ranked[position]).plan(rewrite(query))


def force(store, query, position):
    """Run the candidate of this rank, well past where a walk would give up."""
    plan = plan_of(store, query, position)
    for step in plan.walk():
        if hasattr(step, "budget"):
            step.budget = max(step.budget, 30_000)
    list(run_plainly(plan))


def kind(plan):
    return next(type(step).__name__ for step in plan.walk() if not step.inputs)


def measure(store, count, worst):
    scan, random = ir.Scan(store.tasks.schema), Random(1)
    total = engine.execute(store, ir.Aggregate(scan, (), (("n", ir.Measure(ir.Fold.COUNT)),)))[0]
    by_date = ir.Sort(scan, (ir.SortKey(scan.column("date_done")),))
    places = (random.randrange(total["n"]) for _ in range(200))
    samples = [engine.execute(store, ir.Limit(by_date, 1, place))[0] for place in places]
    engine.execute(store, ir.Limit(ir.Sort(scan, (ir.SortKey(scan.column("retries")),)), 1))

    regrets, planning, trips, ratios = [], [], [], defaultdict(list)
    for query in islice(queries(scan, samples, random), count):
        planning.append(timed(partial(plan_of, store, query)))
        token = meter.set(counter := Meter())
        plan = plan_of(store, query)
        meter.reset(token)
        trips.append(counter.round_trips)
        own = timed(partial(engine.execute, store, query))
        best, winner = own, plan
        for position, candidate in enumerate([plan, *plan.rejected]):
            if candidate.cost < HOPELESS * own and kind(candidate) != "ScanKeys":
                try:
                    took = timed(partial(force, store, query, position))
                except Overrun:
                    continue
                ratios[kind(candidate)].append(max(took - planning[-1], 1) / max(candidate.cost, 1))
                if took < best:
                    best, winner = took, candidate
        regrets.append((own / best, own, explanation.outline(plan), explanation.outline(winner)))

    regrets.sort(reverse=True)
    within = sum(regret <= 2 for regret, *_ in regrets) / count
    print(f"{count} queries on {total['n']:,} rows")
    print(f"Regret: within 2x for {within:.1%}, at worst {regrets[0][0]:.1f}x")
    print(f"Planning: median {statistics.median(planning):.0f} µs;", end=" ")
    print(f"at most one round trip for {sum(each <= 1 for each in trips) / count:.1%}")
    for name, each in sorted(ratios.items()):
        each.sort()
        low, middle, high = (each[len(each) * tenth // 10] for tenth in (1, 5, 9))
        print(f"{name:14} measured/estimated: {middle:.2f} (deciles {low:.2f} to {high:.2f})")
    for regret, own, chosen, better in regrets[:worst]:
        print(f"{regret:.1f}x at {own / 1000:.1f} ms\n  chose {chosen}\n  best  {better}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--workers", type=int, default=200)
    parser.add_argument("--queries", type=int, default=300)
    parser.add_argument("--worst", type=int, default=0, help="show this many of the worst choices")
    parser.add_argument("--url")
    options = parser.parse_args()
    with ExitStack() as stack:
        url = options.url or stack.enter_context(LocalServer()).url
        store = Store(Config.parse({"URL": url, "SLOW_QUERY": 0}))
        if not options.url:
            load(store.tasks, history(options.rows, workers=options.workers, short_lived=True))
        measure(store, options.queries, options.worst)


if __name__ == "__main__":
    main()
