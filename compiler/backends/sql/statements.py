"""Relational operators as one SELECT, built from the bottom up."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from ... import ir
from ...optimizer.rewrites import is_volatile
from .expressions import Translator
from .terms import Term, Untranslatable


@dataclass(frozen=True)
class Select(Translator):
    """A relation in SQL. Its columns are expressions over `source`, and are selected last."""

    source: str
    order: tuple[str, ...] = ()
    ties: tuple[str, ...] = ()  # What tells rows apart, so that pages of a sort do not overlap.

    def then(self, operator: ir.Relation) -> Select:
        match operator:
            case ir.Filter(_, predicate):
                return self._from(f"SELECT * FROM {self.source} WHERE {self.plain(predicate)}")
            # A column's SQL is repeated wherever it is used, and a random one must be drawn once.
            case ir.Project(_, columns) if not any(map(is_volatile, operator.expressions)):
                return replace(self, columns={name: self.term(expr) for name, expr in columns})
            case ir.Sort(_, keys):
                return replace(self, order=(*map(self.sort_key, keys), *(self.order or self.ties)))
            case ir.Limit(_, count, offset):
                page = f"LIMIT {'ALL' if count is None else count} OFFSET {offset}"
                return self._from(f"SELECT * FROM {self.source}{self._order_by()} {page}")
            case ir.Distinct():
                on = ", ".join(self.ranked(expr).sql for expr in operator.expressions)
                return self._from(
                    f"SELECT DISTINCT ON ({on}) * FROM {self.source}{self._order_by()}"
                )
            case ir.Aggregate():
                return self._grouped(operator)
        raise Untranslatable

    def statement(self, names: Iterable[str]) -> str:
        listed = ", ".join(self.columns[name].sql for name in names) or "TRUE"
        return f"SELECT {listed} FROM {self.source}{self._order_by()}"

    def _grouped(self, query: ir.Aggregate) -> Select:
        names: dict[str, str] = {}  # of what the groups are given, by its SQL

        def select(sql: str) -> str:
            return names.setdefault(sql, f"c{len(names)}")

        ranked = {name: self.ranked(key) for name, key in query.keys}
        columns = {name: term._replace(sql=select(term.sql)) for name, term in ranked.items()}
        keys = tuple(names.values())
        columns |= {name: self.measure(measure, select) for name, measure in query.measures}
        listed = ", ".join(f"{sql} AS {name}" for sql, name in names.items()) or "TRUE"
        rows = f"(SELECT {listed} FROM {self.source} GROUP BY {_positions(len(keys))})"
        return replace(self, source=rows, columns=columns, order=(), ties=keys)

    def _from(self, statement: str) -> Select:
        return replace(self, source=f"({statement})")

    def _order_by(self) -> str:
        return f" ORDER BY {', '.join(self.order)}" if self.order else ""


def aliased(terms: Mapping[str, Term]) -> tuple[str, dict[str, Term]]:
    """A select list, and its columns as the next SELECT sees them. No user's name gets into SQL."""
    listed = ", ".join(f"{term.sql} AS c{n}" for n, term in enumerate(terms.values()))
    columns = {name: term._replace(sql=f"c{n}") for n, (name, term) in enumerate(terms.items())}
    return listed or "TRUE", columns


def _positions(count: int) -> str:
    return ", ".join(str(n + 1) for n in range(count)) or "()"
