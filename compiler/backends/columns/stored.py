"""What a table's columns can do for one selection, and what it costs to read them."""

from collections.abc import Iterable, Mapping
from functools import cached_property

from resultql.storage.block_cache import CELLS, cache
from resultql.storage.ledger import BLOCK_ROWS, PAGE_ROWS
from resultql.storage.schema import OWN_ID, Field, Kind, Role

from ... import ir
from ...execution.operators import Assumption
from ...optimizer import costs
from ...optimizer.predicates import (
    Interval,
    Leaf,
    Test,
    all_of,
    condition_of,
    conjuncts,
    leaves,
)
from ...semantics.types import Type
from ..base import Selection
from ..sql.expressions import Translator
from ..sql.terms import Parameters, Term, Untranslatable

READING = "HGETALL blocks, then MGET the pages of each that is not cached"


def sql_name(alias: str) -> str:
    """An alias has only letters, digits and underscores."""
    return f"_{alias}"


class StoredColumns:
    def __init__(self, selection: Selection) -> None:
        self.statistics, self.schema = selection.statistics, selection.statistics.schema
        self.exists = bool(self.statistics.ledgers)
        self._values_known = Assumption.FEW_CHANGES not in selection.distrusted
        predicate = selection.predicate
        tests = predicate.operands if isinstance(predicate, ir.And) else [predicate]
        # The conjuncts that the sieve tests, the condition that they make, and the others.
        self.sifted_tests = [test for test in tests if self.sifts(test)]
        self.sifted = all_of(condition_of(test, self.schema) for test in self.sifted_tests)
        self.unsifted = [test for test in tests if test not in self.sifted_tests]

    def sifts(self, test: ir.Expr) -> bool:
        """Whether it has only ranges, and tests of one tag that fail on none of its values."""
        return all(map(self._sifts, leaves(condition_of(test, self.schema))))

    def _sifts(self, leaf: Leaf) -> bool:
        if isinstance(leaf, Test):
            return self._values_known and self.statistics.refine(leaf) is not leaf
        return self.in_cells([leaf.field.name])

    def holds(self, names: Iterable[str]) -> bool:
        return all(self.statistics.holds(self.schema.by_name[name]) for name in names)

    def in_cells(self, names: Iterable[str]) -> bool:
        fields = (self.schema.by_name[name] for name in names)
        return all(x.role in (Role.TAG, Role.NUMBER) and self.statistics.holds(x) for x in fields)

    def fields(self, names: Iterable[str]) -> list[Field]:
        """The columns to read for these fields."""
        fields = [self.schema.by_name[name] for name in sorted(names)]
        key = [self.schema.by_name[self.schema.key]] * any(x.usual is OWN_ID for x in fields)
        return list(dict.fromkeys(fields + key))

    def texts(self, names: Iterable[str]) -> set[str]:
        return {x.name for x in self.fields(names) if x.has_text_column}

    def translates(self, test: ir.Expr) -> bool:
        try:
            return bool(self.translator(ir.names_read([test]), {}).plain(test))
        except Untranslatable:
            return False

    def translator(self, names: Iterable[str], found: Mapping[str, Term]) -> Translator:
        """`found` has, by alias, the terms for which the data has told values or bounds."""
        parameters, columns = Parameters(), {}
        for field in self.fields(names):
            sql = sql_name(field.alias)
            if field.alias in found or field.role is Role.TAG:
                columns[field.name] = found.get(field.alias) or Term(sql, [None])
            elif field.usual:  # It is stored as the empty text, and the empty text as it.
                own_id = field.usual is OWN_ID
                usual = sql_name("id") if own_id else parameters.value(field.usual, Type.TEXT)
                swapped = f"(CASE {sql} WHEN '' THEN {usual} WHEN {usual} THEN '' ELSE {sql} END)"
                columns[field.name] = Term(swapped)
            else:
                in_digits = field.role is Role.SEARCHED and field.kind is not Kind.TEXT
                columns[field.name] = Term(f"{sql}::BIGINT" if in_digits else sql)
        return Translator(columns, parameters, self.statistics.dates)

    @cached_property
    def scanned(self) -> float:
        """Rows that are close in date are mostly close in the pages, so blocks are skipped."""
        ranges = (x for x in conjuncts(self.sifted) if isinstance(x, Interval))
        dated = all_of(x for x in ranges if x.field.kind is Kind.TIMESTAMP)
        return min(self.statistics.estimate(dated) + BLOCK_ROWS, self.statistics.rows)

    @cached_property
    def passing(self) -> float:
        return self.statistics.estimate(self.statistics.refine(self.sifted))

    def cost_of_blocks(self) -> float:
        return costs.CELLS_START + self.cost_of_loading(CELLS)

    def cost_of_sifting(self) -> float:
        return self.scanned * costs.SIFT_ROW * len([*leaves(self.sifted)])

    def cost_of_loading(self, alias: str) -> float:
        """A column that is loaded serves later queries too, so those that want it share the cost.

        The newest block is seldom current.
        """
        stems = [keys.stem for keys in self.statistics.ledgers]
        absent = max(self.scanned - sum(cache.rows(stem, alias) for stem in stems), 0)
        loaded = absent / cache.demand(stems[0], alias) + min(self.scanned, BLOCK_ROWS) / 8
        return loaded * costs.COLUMN_LOAD

    def cost_of_ids(self, rows: float, share: float = 1) -> float:
        """For rows that lie in this share of the scanned pages."""
        cached = sum(cache.rows(keys.stem, "id") for keys in self.statistics.ledgers)
        pages = min(rows, share * self.scanned / PAGE_ROWS + 1)
        asked = costs.ROUND_TRIP + pages * costs.COLUMN_ID_PAGE
        return rows * costs.COLUMN_ID + asked * max(1 - cached / max(self.scanned, 1), 0)
