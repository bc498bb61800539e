"""EXPLAIN: a plan as a tree of text, or as data."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from resultql.storage.server import Meter, meter

from .. import ir
from ..semantics.evaluator import inputs_of
from . import printing
from .operators import Plan

type Tree = dict[str, Any]


@dataclass
class Actual:
    """What a step did. Time and round trips include those of its inputs."""

    rows: int = 0
    seconds: float = 0
    round_trips: int = 0


def analyze(root: Plan) -> dict[Plan, Actual]:
    """Run the plan, measuring each step."""
    actuals: dict[Plan, Actual] = defaultdict(Actual)
    trips, end = Meter(), object()

    def run(plan: Plan) -> Iterator[Any]:
        actual, rows = actuals[plan], None
        while True:
            started, before = time.perf_counter(), trips.round_trips
            rows = rows or iter(plan.run(run))
            row = next(rows, end)
            actual.seconds += time.perf_counter() - started
            actual.round_trips += trips.round_trips - before
            if row is end:
                return
            actual.rows += 1
            yield row

    token = meter.set(trips)
    try:
        for _ in run(root):
            pass
    finally:
        meter.reset(token)
    return actuals


def outline(plan: Plan) -> str:
    """The steps that read the data, on one line."""
    return "; ".join(step.title() for step in plan.walk() if not step.inputs)


@dataclass(frozen=True)
class Report:
    plan: Plan
    actuals: dict[Plan, Actual] | None = None
    queries: tuple[ir.Relation, ir.Relation] | None = None  # before and after rewriting: verbose

    def json(self) -> str:
        return json.dumps(self.data(), indent=2)

    def data(self) -> Tree:
        data = {"plan": self._step(self.plan)}
        if self.queries:
            data["query"], data["rewritten"] = map(_relation, self.queries)
        return data

    def text(self) -> str:
        data = self.data()
        if not self.queries:
            return "\n".join(_draw(data["plan"]))
        lines = []
        for heading in ("query", "rewritten", "plan"):
            lines += [f"{heading.capitalize()}:", *(f"  {line}" for line in _draw(data[heading]))]
        return "\n".join(lines)

    def _step(self, plan: Plan, chosen: bool = True, within_sql: bool = False) -> Tree:
        step: Tree = {
            "step": plan.title(),
            "in": plan.place,
            "notes": [*plan.notes(), *plan.remarks],
        }
        if plan.partitions > 1:
            step["notes"].append(f"in each of {plan.partitions} partitions, and merged")
        step |= {"rows": round(plan.rows), "cost": round(plan.cost)}
        if chosen and self.actuals is not None and (actual := self.actuals.get(plan)):
            milliseconds = round(actual.seconds * 1000, 2)
            step["actual"] = {"rows": actual.rows, "ms": milliseconds, "trips": actual.round_trips}
        if self.queries and chosen and (sql := plan.sql()) and not within_sql:
            step["sql"] = sql
        if self.queries and plan.rejected:
            step["rejected"] = [
                {"outline": outline(each), **self._step(each, chosen=False)}
                for each in plan.rejected
            ]
        return step | {"inputs": [self._step(x, chosen, bool(plan.sql())) for x in plan.inputs]}


def _relation(query: ir.Relation) -> Tree:
    return {"step": printing.operator(query), "inputs": [*map(_relation, inputs_of(query))]}


def _draw(node: Tree) -> Iterator[str]:
    figures = (
        f"  [{node['in']}: rows≈{node['rows']:,} cost≈{node['cost']:,}]" if "in" in node else ""
    )
    if actual := node.get("actual"):
        figures += f" [actual: rows={actual['rows']:,} ms={actual['ms']} trips={actual['trips']}]"
    yield node["step"] + figures
    rejected = (f"rejected at cost≈{x['cost']:,}: {x['outline']}" for x in node.get("rejected", ()))
    sql = [f"SQL: {node['sql']}"] if "sql" in node else []
    for note in (*node.get("notes", ()), *sql, *rejected):
        yield f"{'│' if node['inputs'] else ' '} · {note}"
    for number, child in enumerate(node["inputs"], 1):
        first, later = ("└─ ", "   ") if number == len(node["inputs"]) else ("├─ ", "│  ")
        for at, line in enumerate(_draw(child)):
            yield (later if at else first) + line
