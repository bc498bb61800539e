"""The planner: list the ways to answer a query, cost each from live counts, take the cheapest.

    TaskResult.objects.filter(status="FAILURE", worker="w1", result__contains="card")[:20]

    Limit 20
    └─ Filter … result CONTAINS 'card'                  in memory: no index covers it
       └─ Fetch
          └─ Walk status:'FAILURE', newest first        if failures are the rarer; else worker:'w1'
             ZMSCORE worker:'w1'

Two shapes of subtree are offered to the backends: a *selection* (filter, sort and limit of a
table) and a *summary* (an aggregate of a filtered table). Whatever is above them runs in memory.
Backends only ever yield ids. The planner adds the fetch and tests every fetched row against the
whole filter, which also catches a row that changed after the index was read.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from resultql.storage.store import Store
from resultql.storage.table import Table

from . import ir
from .backends.base import Access, Backend, Selection, Summary, counts_rows
from .backends.drivers import backends
from .backends.records import by_id
from .execution import printing
from .execution.fetch import Fetch, FetchRest
from .execution.operators import CountIds, InMemory, Plan, Sort
from .optimizer import costs
from .optimizer.predicates import EVERYTHING, Condition, condition_of
from .optimizer.statistics import Statistics
from .semantics.evaluator import inputs_of

FEW_IDS = 100  # fetching this many costs less than finding out whether anything would be cheaper
LATE = 3  # with this many candidates for each row of a page, consider fetching twice


@dataclass(frozen=True)
class Source:
    """The parts of `Limit(Sort(Filter(Scan)))`, of which all but the scan are optional."""

    scan: ir.Scan
    predicate: ir.Expr = ir.TRUE
    order: tuple[ir.SortKey, ...] = ()
    offset: int = 0
    limit: int | None = None

    @classmethod
    def of(cls, query: ir.Relation) -> Source | None:
        predicate: ir.Expr = ir.TRUE
        order: tuple[ir.SortKey, ...] = ()
        offset, limit = 0, None
        if isinstance(query, ir.Limit):
            offset, limit, query = query.offset, query.count, query.input
        if isinstance(query, ir.Sort):
            order, query = query.keys, query.input
        if isinstance(query, ir.Filter):
            predicate, query = query.predicate, query.input
        if not isinstance(query, ir.Scan):
            return None
        # Nothing is left to break a tie after the primary key, and a constant breaks none.
        key = query.column(query.schema.key)
        end = next((at + 1 for at, each in enumerate(order) if each.expr == key), None)
        order = tuple(each for each in order[:end] if not isinstance(each.expr, ir.Literal))
        return cls(query, predicate, order, offset, limit)


@dataclass(frozen=True)
class Planner:
    store: Store
    cautious: bool = False
    # Given this, every candidate is listed, and it picks one of them, the cheapest being first.
    choose: Callable[[list[Plan]], Plan] | None = None

    def plan(self, query: ir.Relation, needed: Iterable[str] | None = None) -> Plan:
        """`needed` names the columns that the caller will read; by default, all.

        A plan's rows may have other columns too.
        """
        if source := Source.of(query):
            return self._best(self._selections(source, query.output if needed is None else needed))
        match query:
            case ir.Aggregate(ir.Scan() | ir.Filter(ir.Scan()) as rows) if found := Source.of(rows):
                return self._best(self._summaries(found, query))
            case ir.Limit(ir.Project(rows, _) as project, count, offset):
                page = self.plan(ir.Limit(rows, count, offset), _read_by(project))
                return page if project.only_picks else _in_memory(project, page)
            case ir.Limit(ir.Sort(rows, keys), count, offset) if count is not None:
                return _in_memory(query, _sorted(self.plan(rows), keys, offset + count))
            case ir.Project(rows) if query.only_picks:
                return self.plan(rows, query.output)
            case ir.Project(rows) | ir.Aggregate(rows):
                return _in_memory(query, self.plan(rows, _read_by(query)))
        return _in_memory(query, *map(self.plan, inputs_of(query)))

    def _best(self, candidates: Iterable[Plan]) -> Plan:
        ranked = []
        for plan in candidates:
            ranked.append(plan)
            if plan.cost < costs.NOT_WORTH_PLANNING and not self.choose:
                break
        ranked.sort(key=lambda plan: plan.cost)
        chosen = self.choose(ranked) if self.choose else ranked[0]
        chosen.rejected = [plan for plan in ranked if plan is not chosen]
        return chosen

    def _selections(self, source: Source, needed: Iterable[str]) -> Iterator[Plan]:
        table = self.store.tables[source.scan.schema.name]
        condition = condition_of(source.predicate, table.schema)
        complete = partial(_rows, table, source, wanted := {*needed})
        if (named := by_id(condition)) and named.plan.rows <= FEW_IDS:
            yield complete(named, matching=named.plan.rows)
            return
        statistics = Statistics(table, [condition], [key.expr for key in source.order])
        condition = statistics.refine(condition)
        selection = Selection(
            statistics, condition, source.order, source.offset, source.limit, self.cautious
        )
        for backend in self._backends():
            for access in backend.select(selection):
                access.plan.partitions = len(statistics.census)
                yield complete(access, matching=selection.matching)
                if source.limit and access.plan.rows > LATE * source.limit and not self.cautious:
                    page = _rows(table, source, set(), access, selection.matching)
                    yield FetchRest.of(table, wanted, page)

    def _summaries(self, source: Source, query: ir.Aggregate) -> Iterator[Plan]:
        table = self.store.tables[source.scan.schema.name]
        measures = [measure for _, measure in query.measures]
        predicates = [source.predicate, *(measure.where for measure in measures)]
        conditions = [condition_of(each, table.schema) for each in predicates]
        only_counts = not query.keys and all(map(counts_rows, measures))
        only_counts &= all(where == EVERYTHING for where in conditions[1:])

        def over(access: Access, matching: float) -> Plan:
            if access.exact and only_counts:
                plan, names = access.plan, tuple(query.output)
                return CountIds(names=names, inputs=(plan,), rows=1, cost=plan.cost)
            return _in_memory(query, _rows(table, source, _read_by(query), access, matching))

        if (named := by_id(conditions[0])) and named.plan.rows <= FEW_IDS:
            yield over(named, named.plan.rows)
            return
        exprs = [*(key for _, key in query.keys), *(measure.argument for measure in measures)]
        statistics = Statistics(table, conditions, exprs)
        condition, *wheres = map(statistics.refine, conditions)
        selection = Selection(statistics, condition)
        summary = Summary(statistics, condition, query, tuple(wheres), self.cautious)
        for backend in self._backends():
            for plan in backend.summarize(summary):
                plan.partitions = len(statistics.census)
                yield plan
            for access in backend.select(selection):
                access.plan.partitions = len(statistics.census)
                yield over(access, selection.matching)

    def _backends(self) -> tuple[Backend, ...]:
        return backends(self.store.config.driver, self.store.config.search)


def _rows(table: Table, source: Source, needed: set[str], access: Access, matching: float) -> Plan:
    """Complete an access: skip, fetch, filter, sort and limit, as far as it has not."""
    plan, offset, limit = access.plan, source.offset - access.skipped, source.limit
    in_order = access.sorted_by >= len(source.order)
    if offset and access.exact and in_order:
        plan, offset = _in_memory(ir.Limit(source.scan, None, offset), plan), 0

    exprs = [source.predicate, *(key.expr for key in source.order if not in_order)]
    tested = {column.name for expr in exprs for column in expr.columns}
    stops_early = limit is not None and (in_order or access.sorted_by > 0)
    first_batch = offset + (limit or 1) + (not in_order) if stops_early else None
    plan = Fetch.of(table, needed | tested, plan, first_batch)
    if source.predicate != ir.TRUE:
        plan = InMemory(
            operator=ir.Filter(source.scan, source.predicate),
            why=partial(_why_in_memory, access.unanswered),
            inputs=(plan,),
            rows=min(plan.rows, matching),
            cost=plan.cost + plan.rows * costs.EVALUATE,
        )
    if not in_order:
        keep = None if limit is None else offset + limit
        plan = _sorted(plan, source.order, keep, access.sorted_by)
    if offset or limit is not None:
        plan = _in_memory(ir.Limit(source.scan, limit, offset), plan)
    return plan


def _why_in_memory(unanswered: tuple[Condition, ...]) -> str:
    if not unanswered:
        return "a recheck, in case a row has just changed"
    return f"its input does not test {printing.listing([*map(printing.condition, unanswered)], 3)}"


def _sorted(rows: Plan, keys: tuple[ir.SortKey, ...], keep: int | None, presorted: int = 0) -> Plan:
    cost = rows.cost + (rows.rows * costs.EVALUATE if presorted else costs.sorting(rows.rows))
    return Sort(
        keys=keys, keep=keep, presorted=presorted, inputs=(rows,), rows=rows.rows, cost=cost
    )


def _in_memory(operator: ir.Relation, *inputs: Plan) -> Plan:
    given = rows = sum(each.rows for each in inputs)
    work = given * costs.EVALUATE
    match operator:
        case ir.Limit(_, count, offset):
            rows, work = min(max(given - offset, 0), math.inf if count is None else count), 0
        case ir.Aggregate(_, keys, measures):
            rows = math.sqrt(given) if keys else 1
            work *= 2 + len(keys) + len(measures)
        case ir.Sort():
            work = costs.sorting(given)
    cost = sum(each.cost for each in inputs) + work
    return InMemory(operator=operator, inputs=inputs, rows=rows, cost=cost)


def _read_by(operator: ir.Project | ir.Aggregate) -> set[str]:
    if isinstance(operator, ir.Project):
        exprs = [expr for _, expr in operator.columns]
    else:
        exprs = [key for _, key in operator.keys]
        exprs += [expr for _, each in operator.measures for expr in (each.argument, each.where)]
    return {column.name for expr in exprs for column in expr.columns}
