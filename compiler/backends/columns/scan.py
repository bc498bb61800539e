"""The step that hands a table's columns to DuckDB, with the part of the filter that it can test."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from resultql.storage import ledger
from resultql.storage.block_cache import CELLS, cache
from resultql.storage.ledger import BLOCK_ROWS, PAGE_ROWS
from resultql.storage.schema import Kind

from ... import ir
from ...execution import printing
from ...execution.operators import Assumption, Overrun
from ...optimizer import costs
from ...optimizer.predicates import Condition, Interval, all_of, condition_of, conjuncts
from ..sql.plans import SqlPlan
from ..sql.statements import Select, aliased
from ..sql.terms import Term
from .stored import ADDRESS, KEEP, StoredColumns


class Reading(NamedTuple):
    """What a scan reads and gives."""

    stored: StoredColumns
    tests: Sequence[ir.Expr]
    columns: frozenset[str]
    look_up_ids: bool  # It gives addresses in place of ids, which saves reading their column.

    @property
    def condition(self) -> Condition:
        return condition_of(ir.And(tuple(self.tests)), self.stored.schema)

    @property
    def intervals(self) -> list[Interval]:
        return [part for part in conjuncts(self.condition) if isinstance(part, Interval)]

    @property
    def in_sql(self) -> ir.And:
        return ir.And(tuple(test for test in self.tests if not self.stored.tag_of(test)))

    @property
    def given(self) -> list[str]:
        return sorted(self.columns - {self.stored.schema.key} if self.look_up_ids else self.columns)

    @property
    def names(self) -> frozenset[str]:
        """The fields that DuckDB needs."""
        return ir.names_read([self.in_sql]).union(self.given)

    def select(self, tag_values: Mapping[str, Sequence[str | None]], masked: bool) -> Select:
        """Over the table `blocks`. Its source is one SELECT, of `given` and then the address."""
        sql = self.stored.translator(self.names, tag_values)
        terms = {name: sql.columns[name] for name in self.given}
        listed, columns = aliased(terms | {"": Term(ADDRESS)})
        address = columns.pop("").sql
        if self.look_up_ids:
            columns[self.stored.schema.key] = Term(address, resolve=self._ids)
        where = " AND ".join([f"{KEEP} = 1"] * masked + [sql.plain(self.in_sql)])
        source = f"(SELECT {listed} FROM blocks WHERE {where})"
        return Select(columns, sql.parameters, sql.dates, source, ties=(address,))

    def _ids(self, addresses: Sequence[int]) -> list[str | None]:
        statistics = self.stored.statistics
        if None in (ids := ledger.ids_at(statistics.table, statistics.ledgers, addresses)):
            raise Overrun(Assumption.CHOSEN_ROWS_STAY)
        return ids


@dataclass(eq=False, kw_only=True)
class ColumnScan(SqlPlan):
    reads_index = True

    reading: Reading

    @classmethod
    def of(cls, reading: Reading) -> Self:
        statistics, output = reading.stored.statistics, ir.Scan(reading.stored.schema).output
        draft = reading.select({}, masked=any(map(reading.stored.tag_of, reading.tests)))
        plan = cls(
            reading=reading,
            draft=draft,
            types={name: output[name].type for name in draft.columns},
            columns=reading.columns,
            rows=statistics.estimate(statistics.refine(reading.condition)),
            work=_cost(reading),
            cost=0,
        )
        plan.cost = plan.work + plan.output_cost(draft, plan.rows)
        return plan

    def select(self, connection: Any) -> Select:
        from .loading import Loader  # It needs NumPy, which most processes never load.

        return Loader(self.reading, connection).load()

    def output_cost(self, select: Select, rows: float) -> float:
        cost = super().output_cost(select, rows)
        if any(term.resolve for term in select.columns.values()):
            pages = min(rows, self.reading.stored.statistics.rows / PAGE_ROWS + 1)
            cost += costs.ROUND_TRIP + rows * costs.COLUMN_ID + pages * costs.COLUMN_ID_PAGE
        return cost

    def title(self) -> str:
        names = f" {printing.listing(self.reading.given)}" if self.reading.given else ""
        return f"Scan columns{names}{printing.where(self.reading.condition)}"

    def notes(self) -> list[str]:
        texts = sorted(self.reading.stored.texts(self.reading.names))
        with_text = f", with the text of {', '.join(texts)}" if texts else ""
        ids = ["ids are looked up for the rows that leave DuckDB"] * self.reading.look_up_ids
        return [f"HGETALL blocks, then MGET the pages of each that is not cached{with_text}", *ids]


def _cost(reading: Reading) -> float:
    stored, statistics = reading.stored, reading.stored.statistics
    # Rows that are close in date are mostly close in the pages too, so whole blocks are skipped.
    dated = all_of(x for x in reading.intervals if x.field.kind is Kind.TIMESTAMP)
    scanned = min(statistics.estimate(dated) + BLOCK_ROWS, statistics.rows)
    on_tags = [test for test in reading.tests if stored.tag_of(test)]
    masked = statistics.refine(condition_of(ir.And(tuple(on_tags)), stored.schema))
    cost = costs.SQL_START + scanned * costs.COLUMN_VALUE * (1 + len(on_tags) + len(reading.names))
    cost += scanned * statistics.share(masked) * costs.sql_expressions(reading.in_sql.operands)
    texts = [stored.schema.by_name[name].alias for name in stored.texts(reading.names)]
    for alias in (CELLS, *texts):
        # Columns that are loaded serve later queries too. The newest block is seldom current.
        cached = sum(cache.rows(keys.stem, alias) for keys in statistics.ledgers)
        loaded = max(scanned - cached, 0) * costs.LOAD_CHARGED + min(scanned, BLOCK_ROWS) / 4
        cost += loaded * costs.COLUMN_LOAD
    return cost
