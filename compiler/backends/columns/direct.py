"""Plans that need only the sieve: counts, a few rows, and pages in the order of a date.

DuckDB takes over a millisecond for any statement, which is longer than these take in all.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from resultql.storage.ledger import BLOCK_ROWS
from resultql.storage.record import Row
from resultql.storage.schema import Kind, Role

from ... import ir
from ...execution import printing
from ...execution.operators import Assumption, Overrun, Plan, Runner
from ...optimizer import costs
from ...optimizer.predicates import Condition, all_of, condition_of, leaves
from ...optimizer.statistics import Statistics
from ..base import Backend, Budget, Selection, Summary, counts_rows
from .stored import READING, StoredColumns

CELL_BYTES = 48  # about what a row's cells take in the cache


@dataclass(eq=False, kw_only=True)
class CellScan(Plan):
    place = "memory"
    reads_index = True

    statistics: Statistics
    condition: Condition
    first_batch: int
    budget: Budget | None

    def run(self, run: Runner) -> Iterator[Row]:
        from .decoding import Decoder  # It needs NumPy, which most processes never load.

        fields = [self.statistics.schema.by_name[name] for name in self.columns]
        decoder = Decoder(self.statistics, self.condition, fields)
        if not self.order:
            rows = decoder.unordered(self.first_batch)
        else:
            rows = decoder.ordered(self.order[0], self.skipped, self.first_batch)
        for count, row in enumerate(rows):
            if self.budget and not self.budget(count):
                raise Overrun(Assumption.PAGE_FILLS_EARLY)
            yield row

    def title(self) -> str:
        names = f" {printing.listing(sorted(self.columns))}" if self.columns else ""
        order = f", by {printing.sort_keys(self.order)}" if self.order else ""
        return f"Scan cells{names}{printing.where(self.condition)}{order}"

    def notes(self) -> list[str]:
        return [READING, *["blocks are taken in the order of their bounds"] * bool(self.order)]


@dataclass(eq=False, kw_only=True)
class CellCounts(Plan):
    place = "memory"
    reads_index = True

    summary: Summary
    condition: Condition
    wheres: list[Condition]

    def run(self, run: Runner) -> Iterator[Row]:
        from . import sieve

        statistics, counts = self.summary.statistics, [0] * len(self.wheres)
        tests = [sieve.compiled(all_of([self.condition, x]), statistics) for x in self.wheres]
        read = [statistics.field_of(leaf) for where in self.wheres for leaf in leaves(where)]
        for block in sieve.blocks(statistics, self.condition, filter(None, read)):
            for at, test in enumerate(tests):
                counts[at] += piece.size if (piece := sieve.sifted(block, test)) else 0
        yield dict(zip(self.summary.query.output, counts, strict=True))

    def title(self) -> str:
        return f"Cells give {printing.summary(self.summary.query)}{printing.where(self.condition)}"

    def notes(self) -> list[str]:
        return [READING]


class Cells(Backend):
    startup_cost = costs.CELLS_START

    def summarize(self, summary: Summary) -> Iterator[Plan]:
        if summary.keys or not all(map(counts_rows, summary.measures)):
            return
        stored = StoredColumns(summary.selection)
        wheres = [measure.where for measure in summary.measures]
        if stored.exists and not stored.unsifted and all(map(stored.sifts, wheres)):
            yield CellCounts(
                summary=summary,
                condition=stored.sifted,
                wheres=[condition_of(where, stored.schema) for where in wheres],
                columns=summary.columns,
                rows=1,
                cost=stored.cost_of_blocks() + len(wheres) * stored.cost_of_sifting(),
            )

    def select(self, selection: Selection) -> Iterator[Plan]:
        stored, schema = StoredColumns(selection), selection.statistics.schema
        if not stored.exists:
            return
        in_memory = ir.And(tuple(x for x in stored.unsifted if stored.in_cells(ir.names_read([x]))))
        left_out = ir.And(tuple(x for x in stored.unsifted if x not in in_memory.operands))
        columns = selection.columns | ir.names_read(selection.order)
        if left_out.operands or not stored.in_cells(columns - {schema.key}):
            sorted_by = ir.names_read(selection.order)
            columns = frozenset({schema.key, *(sorted_by if stored.in_cells(sorted_by) else ())})
        columns |= ir.names_read([in_memory])
        plan = _scan(stored, selection, columns, exact=not left_out.operands)
        plan.unanswered = tuple(leaves(condition_of(left_out, schema)))
        yield plan.then(ir.Filter(ir.Scan(schema), in_memory)) if in_memory.operands else plan


def _scan(
    stored: StoredColumns, selection: Selection, columns: frozenset[str], exact: bool
) -> CellScan:
    order = selection.order[:1] if _can_order(stored, selection) else ()
    in_order, all_match = order == selection.order, not stored.unsifted
    read = selection.needed(stored.passing, in_order=in_order or bool(order), all_match=all_match)
    share = min(read / max(stored.passing, 1) + BLOCK_ROWS / max(stored.scanned, 1), 1)
    skip = selection.offset if order and in_order and all_match else 0
    rows = max(read - skip, 0) + (not in_order)
    cost = stored.cost_of_blocks() + share * stored.cost_of_sifting()
    cost += share * stored.scanned / BLOCK_ROWS * costs.GATHER_BLOCK * (1 + len(columns))
    cost += share * stored.passing * costs.RANK_ROW * bool(order)
    cost += rows * (row_cost := costs.CELL_ROW + len(columns) * costs.CELL_VALUE)
    cost += stored.cost_of_ids(rows, share) if stored.schema.key in columns else 0
    row_cost += costs.COLUMN_ID + costs.fetching(not exact, len(selection.columns))
    # A page may take far longer than expected if few rows match, or if very many tie.
    hopeful = (read < stored.passing and not all_match) or bool(order and not in_order)
    return CellScan(
        statistics=selection.statistics,
        condition=stored.sifted,
        columns=columns,
        order=order,
        skipped=skip,
        first_batch=math.ceil(rows * (1 if all_match else 1.2)) + 1,
        exact=exact,
        budget=selection.budget(read, row_cost + 2 * costs.EVALUATE) if hopeful else None,
        rows=rows,
        cost=cost,
    )


def _can_order(stored: StoredColumns, selection: Selection) -> bool:
    """A sort by bounds holds all the blocks at once, so they must fit in the cache."""
    hopeful = len(selection.order) > 1 or stored.unsifted
    if selection.limit is None or (hopeful and Assumption.PAGE_FILLS_EARLY in selection.distrusted):
        return False
    match selection.order:
        case (ir.SortKey(ir.Column(name)), *_) if stored.holds([name]):
            field, room = stored.schema.by_name[name], selection.statistics.table.config
            is_date = field.role is Role.NUMBER and field.kind is Kind.TIMESTAMP
            return is_date and stored.scanned * CELL_BYTES <= room.column_cache_bytes
    return False
