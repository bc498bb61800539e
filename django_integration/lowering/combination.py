"""union(), intersection() and difference(). The first side says which column is which."""

from typing import Any

from django.db import DatabaseError

from resultql.compiler import ir

from ..errors import refusal
from . import clauses
from .coercion import convert, unify
from .scope import Scope
from .select import Select, ordered

OPERATIONS = {
    "union": ir.SetOp.UNION,
    "intersection": ir.SetOp.INTERSECT,
    "difference": ir.SetOp.EXCEPT,
}


def lower_query(query: Any) -> Select | Combination:
    return Combination(query) if query.combinator else Select(query)


class Combination:
    """Has the interface of `Select`."""

    def __init__(self, query: Any) -> None:
        self.query = query
        self._sides = [lower_query(self._side(each)) for each in query.combined_queries]
        self.scope: Scope = self._sides[0].scope
        self.nodes: list[Any] = []
        self.aliases: dict[str, int] = {}
        self._shown: list[int] = []  # where the sides have each of `nodes`
        for field in clauses.instance_fields(query):
            self.append(field.cached_col)
        for alias, node in clauses.selection(query):
            self.append(node, alias)

    def _side(self, query: Any) -> Any:
        if not isinstance(query, type(self.query)):
            raise refusal(
                f"{self.query.combinator}() with the SQL model {query.model.__name__}",
                "Combine their values in Python.",
            )
        if self.query.selected is not None and query.selected is None:
            query = query.clone()
            query.set_values(self.query.selected)
        return query

    def append(self, node: Any, alias: str | None = None) -> None:
        if alias:
            self.aliases[alias] = len(self.nodes)
        self.nodes.append(node)
        self._shown.append(self._on_each_side(node, alias))

    def _on_each_side(self, node: Any, alias: str | None) -> int:
        """Sides that are whole instances can be given another column."""
        if (at := self._sides[0].position(node, alias)) is not None:
            return at
        if any(side.query.has_select_fields for side in self._sides):
            raise DatabaseError(f"The combined queries do not select {alias or node}.")
        for side in self._sides:
            side.append(node)
        return len(self._sides[0].nodes) - 1

    def position(self, node: Any, alias: str | None = None) -> int | None:
        at = self._sides[0].position(node, alias)
        return self._shown.index(at) if at in self._shown else None

    def expose(self, node: Any, alias: str | None) -> ir.Column:
        if self.position(node, alias) is None:
            self.append(node)
        return list(self.relation().output.values())[self.position(node, alias) or 0]

    def drop_columns(self) -> None:
        """They decide what is a duplicate, so they stay."""

    def relation(self) -> ir.Relation:
        query = self.query
        aliases = {id(node): alias for alias, node in query.annotations.items()}
        terms = list(clauses.ordering(query))
        places = [self._on_each_side(term.node, aliases.get(id(term.node))) for term in terms]
        op = ir.SetOp.UNION_ALL if query.combinator_all else OPERATIONS[query.combinator]
        rows: ir.Relation = ir.Combine(op, _aligned([side.relation() for side in self._sides]))
        columns = list(rows.output.values())
        rows = ordered(rows, [term.on(columns[at]) for term, at in zip(terms, places, strict=True)])
        if self._shown != list(range(len(columns))):
            shown = [(f"{columns[at].name}#{n}", columns[at]) for n, at in enumerate(self._shown)]
            rows = ir.Project(rows, tuple(shown))
        return clauses.sliced(rows, query)


def _aligned(sides: list[ir.Relation]) -> tuple[ir.Relation, ...]:
    """With each column in the same type on all sides."""
    if len({len(side.output) for side in sides}) > 1:
        return tuple(sides)  # for Combine to refuse
    across = zip(*[side.output.values() for side in sides], strict=True)
    types = [unify(columns)[0].type for columns in across]

    def align(side: ir.Relation) -> ir.Relation:
        columns = list(side.output.values())
        exprs = list(map(convert, columns, types, strict=True))
        same = exprs == columns
        return side if same else ir.Project(side, tuple(zip(side.output, exprs, strict=True)))

    return tuple(map(align, sides))
