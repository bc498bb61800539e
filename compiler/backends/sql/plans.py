"""The steps that run in DuckDB. The topmost one runs them all, as one statement."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from resultql.storage.record import Row, rows_of

from ... import ir
from ...execution import printing
from ...execution.operators import Plan, Runner
from ...optimizer import costs
from ...semantics.types import Type
from .statements import Select
from .terms import Untranslatable

FETCH_ROWS = 2048


@dataclass(eq=False, kw_only=True)
class SqlPlan(Plan):
    place = "DuckDB"

    # What the statement will be like. The real one is made once the data's tag values are known.
    draft: Select
    types: dict[str, Type]  # of its columns
    work: float  # its cost without that of handing its rows to Python

    def load(self, connection: Any) -> tuple[Select, Any]:
        """The real statement, and the data that it knows as `blocks`."""
        raise NotImplementedError

    def output_cost(self, select: Select, rows: float) -> float:
        return rows * (costs.SQL_ROW + len(select.columns) * costs.SQL_VALUE)

    def run(self, run: Runner) -> Iterator[Row]:
        from .database import execute, session

        with session() as connection:
            (select, blocks), names = self.load(connection), list(self.types)
            self.draft = select
            execute(connection, select.statement(names), select.parameters, blocks)
            while found := connection.fetchmany(FETCH_ROWS):
                columns = [
                    select.columns[name].decoded(self.types[name], column)
                    for name, column in zip(names, zip(*found, strict=True), strict=False)
                ]
                yield from rows_of(names, columns, len(found))

    def then(self, operator: ir.Relation, keep: int | None = None) -> Plan:
        try:
            draft = self.draft.then(operator)
        except Untranslatable:
            return super().then(operator, keep)
        given = self.after(operator)
        work = self.work + costs.in_duckdb(operator, self.rows)
        sorts = isinstance(self, SqlStep) and isinstance(self.operator, ir.Sort)
        if sorts and isinstance(operator, ir.Limit) and operator.count:
            work -= costs.saved_by_limit(self.rows, operator.offset + operator.count)
        types = self.types  # which may have columns that the operator's input does not name
        if isinstance(operator, ir.Project | ir.Aggregate):
            types = {name: column.type for name, column in operator.output.items()}
        cost = work + self.output_cost(draft, given["rows"])
        return SqlStep(**given, draft=draft, types=types, work=work, cost=cost)

    def sql(self) -> str:
        return self.draft.statement(self.types)


@dataclass(eq=False, kw_only=True)
class SqlStep(SqlPlan):
    operator: ir.Relation

    @property
    def below(self) -> SqlPlan:
        (below,) = self.inputs
        assert isinstance(below, SqlPlan)
        return below

    def load(self, connection: Any) -> tuple[Select, Any]:
        select, blocks = self.below.load(connection)
        return select.then(self.operator), blocks

    def output_cost(self, select: Select, rows: float) -> float:
        return self.below.output_cost(select, rows)

    def title(self) -> str:
        return printing.operator(self.operator)
