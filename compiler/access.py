"""The ways to a table's rows: each backend's offers, completed with what they do not give."""

import math
from collections.abc import Collection, Iterator
from copy import copy
from dataclasses import replace
from functools import partial

from resultql.storage.store import Store

from . import ir
from .backends.base import Required, Selection, Summary
from .backends.drivers import backends
from .backends.records import by_id
from .execution.catch_up import CatchUp
from .execution.fetch import Fetch, FetchChosen, Recheck
from .execution.operators import Assumption, Order, Plan
from .optimizer import costs
from .optimizer.predicates import Condition, condition_of
from .optimizer.statistics import Statistics

FEW_IDS = 100  # Fetching this many costs less than finding out whether anything would be cheaper.
LATE = 3  # With this many candidates for each row of a page, it may pay to fetch the page apart.


def arranged(plan: Plan, relation: ir.Relation, required: Required) -> Plan:
    """Sort and slice the rows of a relation, as far as its plan has not."""
    offset, limit = required.offset - plan.skipped, required.limit
    if plan.sorted_by(required.order) < len(required.order):
        keep = None if limit is None else offset + limit
        plan = plan.then(ir.Sort(relation, required.order), keep)
    if offset or limit is not None:
        plan = plan.then(ir.Limit(relation, limit, offset))
    return replace(plan, skipped=0) if plan.skipped else plan


class TableAccess:
    """A table with its filter, if it has one."""

    def __init__(
        self, store: Store, rows: ir.Relation, distrusted: frozenset[Assumption], exhaustive: bool
    ) -> None:
        scan, self.predicate = (
            (rows.input, rows.predicate) if isinstance(rows, ir.Filter) else (rows, ir.TRUE)
        )
        assert isinstance(scan, ir.Scan)
        self.rows, self.table = rows, store.tables[scan.schema.name]
        self.condition = condition_of(self.predicate, self.table.schema)
        self._key = scan.column(scan.schema.key)
        self._distrusted, self._exhaustive = distrusted, exhaustive
        self._backends = backends(store.config.driver, store.config.search)
        self._statistics: Statistics | None = None
        named = by_id(self.condition, self.table.schema)
        self._few_ids = named if named and named.rows <= FEW_IDS else None

    def summaries(self, query: ir.Aggregate) -> Iterator[Plan]:
        if self._few_ids:
            return
        wheres = [condition_of(measure.where, self.table.schema) for _, measure in query.measures]
        exprs = [*(key for _, key in query.keys), *(each.argument for _, each in query.measures)]
        selection = self._selection(Required(columns=frozenset()), wheres, exprs)
        summary = Summary(selection, query, tuple(map(selection.statistics.refine, wheres)))
        for backend in self._backends:
            for plan in backend.summarize(summary):
                plan.partitions = len(summary.statistics.census)
                yield plan

    def plans(self, required: Required) -> Iterator[Plan]:
        required = replace(required, order=self._deciding(required.order))
        if self._few_ids:
            yield self._completed(self._few_ids, required, self._few_ids.rows)
            return
        selection = self._selection(required, [], [key.expr for key in required.order])
        # Whatever finds the rows of a page, their records will most likely be read.
        page = costs.fetching(min(required.limit or 0, selection.matching), len(required.columns))
        best = math.inf
        for backend in self._backends:
            if best > backend.startup_cost + page or self._exhaustive:
                for offer in backend.select(selection):
                    for plan in self._completions(offer, selection):
                        best = min(best, plan.cost)
                        yield plan

    def fetched(self, plan: Plan, columns: Collection[str], first: int | None = None) -> Plan:
        """The records of a plan's rows, if they match when they are read."""
        plan = Fetch.of(self.table, {*columns, *ir.names_read([self.predicate])}, plan, first)
        if not isinstance(self.rows, ir.Filter):
            return replace(plan, exact=True)
        kept = frozenset({self.table.schema.key, *columns})
        given = plan.passed_on(columns=kept, exact=True, unanswered=())
        cost = plan.cost + costs.in_memory(self.rows, plan.rows)
        return Recheck(**given, operator=self.rows, rows=plan.rows, cost=cost)

    def fetched_late(self, chosen: Plan, required: Required) -> Plan:
        """The records of rows that were chosen by their ids and what they are sorted by."""
        kept = required.columns | ir.names_read((self._key, *required.order))
        fetch = Fetch.of(self.table, kept | ir.names_read([self.predicate]), chosen)
        recheck = costs.in_memory(self.rows, fetch.rows) + fetch.rows * costs.EVALUATE
        given = vars(replace(fetch, columns=kept, order=required.order, cost=fetch.cost + recheck))
        return FetchChosen(**given, where=self.rows, ends_page=required.limit is not None)

    def narrowed(self, required: Required) -> Required | None:
        """What to require of a plan for `fetched_late`, or None if that would save nothing."""
        columns = ir.names_read((self._key, *required.order))
        if required.columns <= columns or Assumption.CHOSEN_ROWS_STAY in self._distrusted:
            return None
        return replace(required, columns=columns)

    def _selection(
        self, required: Required, wheres: list[Condition], exprs: list[ir.Expr]
    ) -> Selection:
        """The first call reads the statistics, in one round trip."""
        if self._statistics is None:
            self._statistics = Statistics(self.table, [self.condition, *wheres], exprs)
        return Selection(
            **vars(required),
            statistics=self._statistics,
            predicate=self.predicate,
            condition=self._statistics.refine(self.condition),
            distrusted=self._distrusted,
            find_sure_cost=partial(self._sure_cost, required),
        )

    def _sure_cost(self, required: Required) -> float:
        wary = copy(self)
        wary._distrusted |= {Assumption.PAGE_FILLS_EARLY}
        return min(plan.cost for plan in wary.plans(required))

    def _deciding(self, order: Order) -> Order:
        """Nothing is left to break a tie after the primary key, and a constant breaks none."""
        end = next((at + 1 for at, each in enumerate(order) if each.expr == self._key), None)
        return tuple(each for each in order[:end] if not isinstance(each.expr, ir.Literal))

    def _completions(self, offer: Plan, selection: Selection) -> Iterator[Plan]:
        statistics = selection.statistics
        for step in offer.walk():
            step.partitions = 1 if step.inputs else len(statistics.census)
        if any(step.rows_can_move for step in offer.walk()):
            if Assumption.FEW_CHANGES in self._distrusted:
                return
            whole = selection.limit is None or bool(selection.order and not offer.order)
            offer = CatchUp.of(offer, statistics, self.predicate, whole=whole)
        yield self._completed(offer, selection, selection.matching)
        many = selection.limit and offer.rows > LATE * selection.limit
        lacking = not (offer.exact and selection.columns <= offer.columns)
        pays = (many or offer.place == "DuckDB") and selection.sliced and lacking
        if pays and (narrow := self.narrowed(selection)):
            yield self.fetched_late(self._completed(offer, narrow, selection.matching), selection)

    def _completed(self, plan: Plan, required: Required, matching: float) -> Plan:
        sorted_by = plan.sorted_by(required.order)
        in_order = sorted_by == len(required.order)
        columns = required.columns | ir.names_read(() if in_order else required.order)
        if not (plan.exact and columns <= plan.columns):
            if (offset := required.offset - plan.skipped) and plan.exact and in_order:
                # The rows before the page need not be read.
                plan = plan.then(ir.Limit(self.rows, None, offset))
                plan.skipped, offset = required.offset, 0
            first = None
            if required.limit is not None and (in_order or sorted_by):
                first = offset + (required.limit or 1) + (not in_order)
            plan = self.fetched(plan, columns, first)
            plan.rows = min(plan.rows, matching)
        return arranged(plan, self.rows, required)
