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
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, timedelta
from functools import partial
from itertools import islice
from random import Random

from resultql.cli.demo.history import history, load
from resultql.cli.local_server import LocalServer
from resultql.compiler import engine, ir
from resultql.compiler.semantics.calendar import Unit
from resultql.storage.config import Config
from resultql.storage.server import Meter, meter
from resultql.storage.store import Store

from .internals import Candidate, GaveUp, candidates, forget_searches, kind, outline
from .time_limit import CutOff, time_limit

HOPELESS = 3  # a candidate is cut off after this many times the time of the planner's own run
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


def timed(run: Callable[[], object], limit: float = 0) -> float:
    """Microseconds: the best of three runs, or of fewer if they are slow."""
    times: list[float] = []
    while len(times) < 3 and sum(times) < 0.15:
        forget_searches()
        with time_limit(limit):
            started = time.perf_counter()
            run()
            times.append(time.perf_counter() - started)
    return min(times) * 1e6


@dataclass(frozen=True)
class TimedPlan:
    """The estimated cost and the measured time are both in microseconds."""

    kind: str
    outline: str
    cost: float
    time: float

    @classmethod
    def of(cls, candidate: Candidate, time: float) -> TimedPlan:
        plan = candidate.plan()
        return cls(kind(plan), outline(plan), plan.cost, time)

    def __str__(self) -> str:
        return f"estimated {self.cost / 1e3:,.1f} ms, took {self.time / 1e3:,.1f}: {self.outline}"


@dataclass(frozen=True)
class Comparison:
    """The planner's own run of a query, and each candidate that finished when it was forced."""

    label: str
    own: TimedPlan
    forced: list[TimedPlan]
    planning_time: float

    @property
    def best(self) -> TimedPlan:
        return min([self.own, *self.forced], key=lambda plan: plan.time)

    @property
    def regret(self) -> float:
        return self.own.time / self.best.time


def compare(store: Store, query: ir.Relation, label: str = "") -> Comparison:
    options = candidates(store, query)
    own = TimedPlan.of(options[0], timed(partial(engine.execute, store, query)))
    limit = HOPELESS * own.time / 1e6 + 0.02
    forced = []
    for candidate in options:
        try:
            forced.append(TimedPlan.of(candidate, timed(candidate.run, limit)))
        except GaveUp, CutOff:
            continue
    return Comparison(label, own, forced, timed(options[0].plan))


def summary(comparisons: list[Comparison], worst: int) -> str:
    ranked = sorted(comparisons, key=lambda each: -each.regret)
    within = statistics.mean(each.regret <= 2 for each in ranked)
    lines = [
        f"Regret: within 2x for {within:.1%} of {len(ranked)}, at worst {ranked[0].regret:.1f}x",
        f"Planning: median {statistics.median(each.planning_time for each in ranked):.0f} µs",
    ]
    ratios = defaultdict(list)
    for each in ranked:
        for plan in each.forced:
            ratios[plan.kind].append(max(plan.time - each.planning_time, 1) / max(plan.cost, 1))
    for name, found in sorted(ratios.items()):
        low, middle, high = (sorted(found)[len(found) * tenth // 10] for tenth in (1, 5, 9))
        lines += [f"{name:14} measured/estimated: {middle:.2f} (deciles {low:.2f} to {high:.2f})"]
    for each in ranked[:worst]:
        lines += [f"\n{each.regret:.1f}x {each.label}"]
        lines += [f"  chosen: {each.own}", f"  best:   {each.best}"]
    return "\n".join(lines)


def measure(store, count, worst):
    scan, random = ir.Scan(store.tasks.schema), Random(1)
    total = engine.execute(store, ir.Aggregate(scan, (), (("n", ir.Measure(ir.Fold.COUNT)),)))[0]
    by_date = ir.Sort(scan, (ir.SortKey(scan.column("date_done")),))
    places = (random.randrange(total["n"]) for _ in range(200))
    samples = [engine.execute(store, ir.Limit(by_date, 1, place))[0] for place in places]
    engine.execute(store, ir.Limit(ir.Sort(scan, (ir.SortKey(scan.column("retries")),)), 1))

    comparisons, trips = [], []
    for query in islice(queries(scan, samples, random), count):
        comparisons.append(compare(store, query))
        token = meter.set(counter := Meter())
        Candidate(store, query).plan()
        meter.reset(token)
        trips.append(counter.round_trips)

    print(f"{count} queries on {total['n']:,} rows")
    print(f"Planned in at most one round trip: {sum(each <= 1 for each in trips) / count:.1%}")
    print(summary(comparisons, worst))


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
