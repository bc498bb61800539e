"""The planner: list the ways to answer a query, cost each from live counts, take the cheapest.

    TaskResult.objects.filter(status="FAILURE", worker="w1", result__contains="card")[:20]

    Limit 20
    └─ Filter … result CONTAINS 'card'                  in memory: the sets do not cover it
       └─ Fetch
          └─ Catch up
             └─ Walk status:'FAILURE', newest first     if failures are the rarer; else worker:'w1'
                ZMSCORE worker:'w1'

It works from the top down. Each relation is planned against what its parent requires: some
columns, an order and a slice. Here the limit and the sort turn into requirements, and the walk
meets the order by itself. What a plan does not give is added on top of it. `Plan.then` puts an
operator in DuckDB while everything below it is there and it has a translation, or else in memory.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from resultql.storage.reader import REQUEST_ROWS
from resultql.storage.store import Store

from . import ir
from .access import TableAccess, arranged
from .backends.base import Required
from .execution.fetch import Fetch, Spool
from .execution.operators import Assumption, InMemory, Plan
from .optimizer import costs
from .optimizer.rewrites import inlined, is_volatile


@dataclass(frozen=True)
class Planner:
    store: Store
    distrusted: frozenset[Assumption] = frozenset()  # those that an earlier attempt found false
    # Given this, every candidate is listed, and it picks one of them, the cheapest being first.
    choose: Callable[[list[Plan]], Plan] | None = None

    def plan(self, query: ir.Relation) -> Plan:
        return self._best(self._plans(query, Required(columns=frozenset(query.output))))

    def plan_stream(self, query: ir.Relation) -> Plan | None:
        """Sets aside the rows, or else just their ids, whose records it reads as they are wanted.

        It gives None for a query whose rows are not those of a table.
        """
        match query:
            case ir.Project(rows):
                plan = self._stream(rows, ir.names_read(query.expressions))
                return plan if not plan or query.only_picks else plan.then(query)
            case ir.Limit(ir.Project(rows, columns), count, offset):
                return self.plan_stream(ir.Project(ir.Limit(rows, count, offset), columns))
        return self._stream(query, frozenset(query.output))

    def _stream(self, rows: ir.Relation, columns: frozenset[str]) -> Plan | None:
        if not (table := _table_under(rows)):
            return None
        access = self._access(table)
        key = access.table.schema.key
        ids = self._best(self._plans(rows, Required(columns=frozenset({key}))))
        plans = [access.fetched(Spool.of(ids), columns)]
        if ids.rows > REQUEST_ROWS or self.choose:
            whole = self._best(self._plans(rows, Required(columns=columns)))
            plans += [] if any(isinstance(x, Fetch) for x in whole.walk()) else [Spool.of(whole)]
        return min(plans, key=lambda plan: plan.cost)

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

    def _plans(self, relation: ir.Relation, required: Required) -> Iterator[Plan]:
        """Plans that give all that is required. The requirements go as far down as they can."""
        match relation:
            case ir.Scan() | ir.Filter(ir.Scan()):
                yield from self._access(relation).plans(required)
            case ir.Sort(rows, keys):
                yield from self._plans(rows, replace(required, order=(*required.order, *keys)))
            case ir.Limit(rows, count, offset) if not (required.order or required.sliced):
                yield from self._plans(rows, replace(required, offset=offset, limit=count))
            case ir.Project() if not (
                required.order and any(map(is_volatile, relation.expressions))
            ):
                yield from self._projections(relation, required)
            case _:
                yield from self._fetched_late(relation, required)
                yield from self._arranged(relation, required)

    def _arranged(self, relation: ir.Relation, required: Required) -> Iterator[Plan]:
        columns = required.columns | ir.names_read(required.order)
        for plan in self._operators(relation, columns):
            yield arranged(plan, relation, required)

    def _operators(self, relation: ir.Relation, columns: frozenset[str]) -> Iterator[Plan]:
        """Plans for a relation that neither an order nor a slice can be pushed through."""
        match relation:
            case ir.Aggregate(rows, keys, measures):
                query = ir.Aggregate(rows, keys, _only(measures, columns) if keys else measures)
                required = Required(columns=ir.names_read(query.expressions))
                if _table_under(rows) is rows:
                    access = self._access(rows)
                    yield from access.summaries(query)
                    yield from (plan.then(query) for plan in access.plans(required))
                else:
                    yield from (plan.then(query) for plan in self._plans(rows, required))
            case ir.Filter(rows) | ir.Distinct(rows):
                required = Required(columns=columns | ir.names_read(relation.expressions))
                yield from (plan.then(relation) for plan in self._plans(rows, required))
            case ir.Combine(_, sides):
                inputs = tuple(map(self.plan, sides))
                given = sum(each.rows for each in inputs)
                cost = sum(each.cost for each in inputs) + costs.in_memory(relation, given)
                output = frozenset(relation.output)
                yield InMemory(
                    operator=relation, inputs=inputs, columns=output, rows=given, cost=cost
                )
            case _:
                yield from self._plans(relation, Required(columns=columns))

    def _projections(self, relation: ir.Project, required: Required) -> Iterator[Plan]:
        """The rows are sorted and sliced first, and only the required columns are worked out."""
        kept = _only(relation.columns, required.columns)
        project = relation if kept == relation.columns else ir.Project(relation.input, kept)
        order = tuple(inlined(key, relation) for key in required.order)
        below = replace(required, columns=ir.names_read(project.expressions), order=order)
        for plan in self._plans(relation.input, below):
            yield plan if project.only_picks else plan.then(project)

    def _fetched_late(self, relation: ir.Relation, required: Required) -> Iterator[Plan]:
        """Plans that choose among a table's rows by a few fields, and only then read the rest."""
        if table := _table_under(relation):
            access = self._access(table)
            if narrow := access.narrowed(required):
                for chosen in self._arranged(relation, narrow):
                    yield access.fetched_late(chosen, required)

    def _access(self, table: ir.Relation) -> TableAccess:
        return TableAccess(self.store, table, self.distrusted, exhaustive=bool(self.choose))


def _table_under(relation: ir.Relation) -> ir.Relation | None:
    """The table, with its filter, of which a relation only drops or reorders rows."""
    match relation:
        case ir.Scan() | ir.Filter(ir.Scan()):
            return relation
        case ir.Sort(rows) | ir.Limit(rows) | ir.Distinct(rows):
            return _table_under(rows)
    return None


def _only[T](named: tuple[tuple[str, T], ...], names: frozenset[str]) -> tuple[tuple[str, T], ...]:
    return tuple(each for each in named if each[0] in names)
