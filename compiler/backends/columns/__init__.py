"""Columns: pages of tag codes, numbers and text, cached in blocks and scanned by DuckDB.

Redis only hands over strings, so no command is long. A row never leaves its page, so a scan meets
each row exactly once however it changes.
"""

from collections.abc import Iterator, Sequence

from ... import ir
from ...execution.operators import Assumption, Plan
from ...optimizer import costs
from ...optimizer.predicates import condition_of, leaves
from ..base import Backend, Selection
from ..sql.plans import SqlPlan
from .scan import ColumnScan, Reading
from .stored import StoredColumns

MAX_SHOWN_TEXTS = 3  # Rows with more text than this are better read from their records.


class Columns(Backend):
    startup_cost = costs.SQL_START

    def select(self, selection: Selection) -> Iterator[Plan]:
        """Scans that differ in how much text they read, which is what a scan mostly costs."""
        if not selection.statistics.ledgers or Assumption.DUCKDB_ANSWERS in selection.distrusted:
            return
        stored, tests = StoredColumns(selection.statistics), _conjuncts(selection.predicate)
        held = [test for test in tests if stored.holds(ir.names_read([test]))]
        key, sorted_by = frozenset({stored.schema.key}), ir.names_read(selection.order)
        ids = key | sorted_by if stored.holds(sorted_by) else key
        whole = selection.columns | sorted_by
        shown = stored.texts(whole - key - ir.names_read([*held, *selection.order]))
        covers = held == tests and stored.holds(whole) and len(shown) <= MAX_SHOWN_TEXTS
        if covers:
            yield from _scans(stored, selection, held, whole)
        if shown or not covers:
            yield from _scans(stored, selection, held, ids)
        if (cheap := [x for x in held if not stored.texts(ir.names_read([x]))]) != held:
            yield from _scans(stored, selection, cheap, ids)


def _scans(
    stored: StoredColumns, selection: Selection, tests: Sequence[ir.Expr], columns: frozenset[str]
) -> Iterator[Plan]:
    """The ids come from their own column, or are looked up for just the rows that are returned."""
    table, key = ir.Scan(stored.schema), stored.schema.key
    left_out = ir.And(tuple(x for x in _conjuncts(selection.predicate) if x not in tests))
    in_memory = ir.And(tuple(test for test in tests if not stored.translates(test)))
    pushed = [test for test in tests if test not in in_memory.operands]
    columns |= ir.names_read([in_memory])
    only_shown = key in columns - ir.names_read([*tests, *selection.order])
    for look_up in {False, only_shown and Assumption.CHOSEN_ROWS_STAY not in selection.distrusted}:
        plan: Plan = ColumnScan.of(Reading(stored, pushed, columns, look_up))
        plan.exact = not left_out.operands
        plan.unanswered = tuple(leaves(condition_of(left_out, stored.schema)))
        # A sort here spares reading the records of all the rows after a page.
        if selection.order and ir.names_read(selection.order) <= columns:
            ordered = plan.then(ir.Sort(table, selection.order))
            plan = ordered if isinstance(ordered, SqlPlan) else plan
        yield plan.then(ir.Filter(table, in_memory)) if in_memory.operands else plan


def _conjuncts(predicate: ir.Expr) -> list[ir.Expr]:
    operands = predicate.operands if isinstance(predicate, ir.And) else [predicate]
    return [test for test in operands if test != ir.TRUE]
