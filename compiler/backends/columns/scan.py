"""The step that hands a table's columns to DuckDB, with the part of the filter that it can test."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from resultql.storage.ledger import ADDRESS, BLOCK_ROWS, KEEP

from ... import ir
from ...execution import printing
from ...execution.operators import Assumption, Overrun, Plan
from ...optimizer import costs
from ...optimizer.predicates import Condition, all_of, condition_of, leaves
from ...optimizer.rewrites import is_volatile
from ..base import Backend, Selection
from ..sql.plans import SqlPlan
from ..sql.statements import Select
from ..sql.terms import Term
from . import searches
from .stored import READING, StoredColumns

FEW_IDS = 500  # To look up this many is cheaper than to carry their column through DuckDB.
MAX_SHOWN_TEXTS = 3  # Rows with more text than this are better read from their records.


@dataclass(frozen=True)
class Reading:
    """What a scan reads and gives."""

    stored: StoredColumns
    tests: ir.And  # what DuckDB tests, after the sieve
    columns: frozenset[str]
    look_up_ids: bool  # It gives addresses in place of ids, which saves reading their column.
    addressed: bool  # Addresses are needed for that, and to break the ties of a sort.

    @property
    def condition(self) -> Condition:
        return all_of([self.stored.sifted, condition_of(self.tests, self.stored.schema)])

    @cached_property
    def given(self) -> list[str]:
        return sorted(self.columns - {self.stored.schema.key} if self.look_up_ids else self.columns)

    @cached_property
    def names(self) -> frozenset[str]:
        """The fields that DuckDB needs."""
        return ir.names_read([self.tests]).union(self.given)

    @property
    def searches(self) -> bool:
        """Whether its tests read text, and give the same verdict on a row every time."""
        return bool(self.stored.texts(ir.names_read([self.tests]))) and not is_volatile(self.tests)

    def select(self, found: Mapping[str, Term], masked: bool) -> Select:
        """Over the table `blocks`."""
        sql = self.stored.translator(self.names, found)
        columns = {name: sql.columns[name] for name in self.given}
        if self.look_up_ids:
            columns[self.stored.schema.key] = Term(ADDRESS, resolve=self._ids)
        tests = [f"{KEEP} = 1"] * masked + [*map(sql.plain, self.tests.operands)]
        source = f"(FROM blocks WHERE {' AND '.join(tests)})" if tests else "blocks"
        return Select(columns, sql.parameters, sql.dates, source, ties=(ADDRESS,) * self.addressed)

    def _ids(self, addresses: Sequence[int]) -> list[str | None]:
        from .sieve import reader

        if None in (ids := reader(self.stored.statistics).ids(addresses)):
            raise Overrun(Assumption.CHOSEN_ROWS_STAY)
        return ids


@dataclass(eq=False, kw_only=True)
class ColumnScan(SqlPlan):
    reads_index = True

    reading: Reading

    @classmethod
    def of(cls, reading: Reading) -> Self:
        stored, statistics = reading.stored, reading.stored.statistics
        draft, output = reading.select({}, masked=False), ir.Scan(stored.schema).output
        work = costs.SQL_START + stored.cost_of_blocks() + stored.cost_of_sifting()
        each = (
            stored.scanned / BLOCK_ROWS * costs.GATHER_BLOCK + stored.passing * costs.COLUMN_VALUE
        )
        work += each * (1 + len(reading.names))
        known = searches.findings(reading.tests) if reading.searches else ()
        untested = max(1 - len(known) * BLOCK_ROWS / max(stored.scanned, 1), 0)
        work += untested * stored.passing * costs.sql_expressions(reading.tests.operands)
        for name in stored.texts(reading.names):
            work += stored.cost_of_loading(stored.schema.by_name[name].alias)
        plan = cls(
            reading=reading,
            draft=draft,
            types={name: output[name].type for name in draft.columns},
            columns=reading.columns,
            rows=statistics.estimate(statistics.refine(reading.condition)),
            work=work,
            cost=0,
        )
        plan.cost = plan.work + plan.output_cost(draft, plan.rows)
        return plan

    def load(self, connection: Any) -> tuple[Select, Any]:
        from .loading import Loader  # It needs NumPy, which most processes never load.

        return Loader(self.reading, connection).load()

    def output_cost(self, select: Select, rows: float) -> float:
        looks_up = any(term.resolve for term in select.columns.values())
        return super().output_cost(select, rows) + looks_up * self.reading.stored.cost_of_ids(rows)

    def title(self) -> str:
        names = f" {printing.listing(self.reading.given)}" if self.reading.given else ""
        return f"Scan columns{names}{printing.where(self.reading.condition)}"

    def notes(self) -> list[str]:
        texts = sorted(self.reading.stored.texts(self.reading.names))
        with_text = f", with the text of {', '.join(texts)}" if texts else ""
        ids = ["ids are looked up for the rows that leave DuckDB"] * self.reading.look_up_ids
        kept = ["a long search runs first, and its findings are kept"] * self.reading.searches
        return [READING + with_text, *kept, *ids]


class Columns(Backend):
    startup_cost = costs.CELLS_START + costs.SQL_START

    def select(self, selection: Selection) -> Iterator[Plan]:
        """Scans that differ in how much text they read, which is what a scan mostly costs."""
        stored = StoredColumns(selection)
        if not stored.exists or Assumption.DUCKDB_ANSWERS in selection.distrusted:
            return
        held = [test for test in stored.unsifted if stored.holds(ir.names_read([test]))]
        key, sorted_by = frozenset({stored.schema.key}), ir.names_read(selection.order)
        ids = key | sorted_by if stored.holds(sorted_by) else key
        whole = selection.columns | sorted_by
        shown = stored.texts(whole - key - ir.names_read([*held, *selection.order]))
        covers = held == stored.unsifted and stored.holds(whole) and len(shown) <= MAX_SHOWN_TEXTS
        if covers:
            yield from _scans(stored, selection, held, whole)
        if not covers or (shown and selection.sliced):
            yield from _scans(stored, selection, held, ids)


def _scans(
    stored: StoredColumns, selection: Selection, tests: Sequence[ir.Expr], columns: frozenset[str]
) -> Iterator[Plan]:
    """The ids are looked up for just the rows that are returned, or come from their own column."""
    table, key = ir.Scan(stored.schema), stored.schema.key
    left_out = ir.And(tuple(test for test in stored.unsifted if test not in tests))
    in_memory = ir.And(tuple(test for test in tests if not stored.translates(test)))
    pushed = ir.And(tuple(test for test in tests if test not in in_memory.operands))
    columns |= ir.names_read([in_memory])
    only_shown = key in columns - ir.names_read([*tests, *selection.order])
    can_look_up = only_shown and Assumption.CHOSEN_ROWS_STAY not in selection.distrusted
    many = min(selection.matching, selection.limit or math.inf) > FEW_IDS
    for look_up in {can_look_up, can_look_up and not many}:
        plan: Plan = ColumnScan.of(
            Reading(stored, pushed, columns, look_up, look_up or bool(selection.order))
        )
        plan.exact = not left_out.operands
        plan.unanswered = tuple(leaves(condition_of(left_out, stored.schema)))
        # A sort here spares reading the records of all the rows after a page.
        if selection.order and ir.names_read(selection.order) <= columns:
            ordered = plan.then(ir.Sort(table, selection.order))
            plan = ordered if isinstance(ordered, SqlPlan) else plan
        yield plan.then(ir.Filter(table, in_memory)) if in_memory.operands else plan
