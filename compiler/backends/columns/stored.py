"""Which fields a table's ledgers have as columns, and how SQL reads each of them."""

from collections.abc import Iterable, Mapping, Sequence

from resultql.storage.schema import OWN_ID, Field, Kind, Role

from ... import ir
from ...optimizer.statistics import Statistics, sole_field
from ...semantics.types import Type
from ..sql.expressions import Translator
from ..sql.terms import Parameters, Term, Untranslatable

# Every batch has a row's address, and may have a mask of the rows to keep.
ADDRESS, KEEP = "address", "keep"


def sql_name(alias: str) -> str:
    """An alias has only letters, digits and underscores."""
    return f"_{alias}"


class StoredColumns:
    def __init__(self, statistics: Statistics) -> None:
        self.statistics, self.schema = statistics, statistics.schema

    def holds(self, names: Iterable[str]) -> bool:
        return all(self.statistics.holds(self.schema.by_name[name]) for name in names)

    def fields(self, names: Iterable[str]) -> list[Field]:
        """The columns to read for these fields."""
        fields = [self.schema.by_name[name] for name in sorted(names)]
        key = [self.schema.by_name[self.schema.key]] * any(x.usual is OWN_ID for x in fields)
        return list(dict.fromkeys(fields + key))

    def texts(self, names: Iterable[str]) -> set[str]:
        return {x.name for x in self.fields(names) if x.role in (Role.SEARCHED, Role.KEY)}

    def tag_of(self, test: ir.Expr) -> Field | None:
        """A test of one tag is tried on that tag's values, so it needs no SQL."""
        return sole_field(test, self.schema, Role.TAG)

    def translates(self, test: ir.Expr) -> bool:
        try:
            return bool(self.tag_of(test) or self.translator(ir.names_read([test]), {}).plain(test))
        except Untranslatable:
            return False

    def translator(
        self, names: Iterable[str], tag_values: Mapping[str, Sequence[str | None]]
    ) -> Translator:
        """`tag_values` has what each tag's codes stand for, by alias, as far as that is known."""
        parameters, columns = Parameters(), {}
        for field in self.fields(names):
            sql = sql_name(field.alias)
            if field.role is Role.TAG:
                columns[field.name] = Term(sql, tag_values.get(field.alias, [None]))
            elif field.usual:  # It is stored as the empty text, and the empty text as it.
                own_id = field.usual is OWN_ID
                usual = sql_name("id") if own_id else parameters.value(field.usual, Type.TEXT)
                swapped = f"(CASE {sql} WHEN '' THEN {usual} WHEN {usual} THEN '' ELSE {sql} END)"
                columns[field.name] = Term(swapped)
            else:
                in_digits = field.role is Role.SEARCHED and field.kind is not Kind.TEXT
                columns[field.name] = Term(f"{sql}::BIGINT" if in_digits else sql)
        return Translator(columns, parameters, self.statistics.dates)
