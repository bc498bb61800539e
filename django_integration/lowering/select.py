"""One SELECT, in the order of SQL's clauses: WHERE, GROUP BY, HAVING, DISTINCT, ORDER BY, LIMIT."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from resultql.compiler import ir

from . import clauses
from .scope import Scope


class Select:
    """A query's columns, to which more can be added before its relation is built."""

    def __init__(self, query: Any) -> None:
        self.query, self.scope = query, Scope(query.model)
        nodes, columns = _stored(self.scope.scan, clauses.instance_fields(query))
        self.nodes = list(nodes)  # Django's expression for each column
        self.aliases: dict[str, int] = {}  # where the named ones are
        self._columns = dict(columns)
        self._hidden: list[Any] = []
        for alias, node in clauses.selection(query):
            self.append(node, alias)

    def append(self, node: Any, alias: str | None = None) -> None:
        if alias:
            self.aliases[alias] = len(self.nodes)
        self.nodes.append(node)
        _add(self._columns, self.scope.lower(node), alias)

    def position(self, node: Any, alias: str | None = None) -> int | None:
        """By name first: columns that are alike here may differ on a union's other side."""
        if alias in self.aliases:
            return self.aliases[alias]
        expr, exprs = self.scope.lower(node), list(self._columns.values())
        return exprs.index(expr) if expr in exprs else None

    def expose(self, node: Any, alias: str | None) -> ir.Column:
        """The column that holds an expression, which is selected now if it was not."""
        if (at := self.position(node, alias)) is None:
            self.append(node)
        name, expr = list(self._columns.items())[-1 if at is None else at]
        return ir.Column(name, expr.type)

    def drop_columns(self) -> None:
        """For a reader of the rows alone. They stay as many as they were."""
        if self.query.distinct_fields or not self.query.distinct:
            self._hidden, self.nodes, self.aliases, self._columns = self.nodes, [], {}, {}

    def relation(self) -> ir.Relation:
        query, scope = self.query, self.scope
        where, having = clauses.conditions(query)
        terms = list(clauses.ordering(query))

        rows = filtered(scope, where)
        columns = self._columns or {"row": ir.TRUE}
        keys = [term.on(scope.lower(term.node)) for term in terms]
        on = [scope.lower(clauses.resolve(query, name)) for name in query.distinct_fields]
        condition = scope.lower(having) if having else None
        distinct = query.distinct and not on

        if query.group_by is not None or scope.measures:
            used = [*self._hidden, *self.nodes, *[term.node for term in terms], having]
            nodes = clauses.groupings(query, [node for node in used if node is not None])
            groups = Groups(rows, map(scope.lower, nodes), scope)
            rows = ir.Filter(groups.rows, groups.over(condition)) if condition else groups.rows
            columns = {name: groups.over(expr) for name, expr in columns.items()}
            keys, on = [key.map(groups.over) for key in keys], list(map(groups.over, on))
        elif distinct and scope.key in (*columns.values(), *[key.expr for key in keys]):
            distinct = False  # the key makes the rows differ already

        # A random column is drawn once, so that it is shown with the value it was sorted by.
        if distinct or (not on and any(_is_random(key.expr, columns) for key in keys)):
            return clauses.sliced(_sorted_last(rows, columns, keys, distinct), query)
        rows = ordered(rows, keys)
        rows = ir.Distinct(rows, tuple(on)) if on else rows
        return clauses.sliced(ir.Project(rows, tuple(columns.items())), query)


class Groups:
    """An Aggregate with the measures that a scope has gathered."""

    def __init__(self, rows: ir.Relation, keys: Iterable[ir.Expr], scope: Scope) -> None:
        named: dict[str, ir.Expr] = {}
        self._keys = {key: _add(named, key) for key in dict.fromkeys(keys)}
        measures = tuple((column.name, measure) for measure, column in scope.measures.items())
        self.rows = ir.Aggregate(rows, tuple(named.items()), measures)

    def over(self, expr: ir.Expr) -> ir.Expr:
        """An expression of rows and measures, as one of the groups' columns."""
        return self._keys.get(expr) or expr.map(self.over)


def filtered(scope: Scope, where: Any) -> ir.Relation:
    return ir.Filter(scope.scan, scope.lower(where)) if where else scope.scan


def ordered(rows: ir.Relation, keys: Sequence[ir.SortKey]) -> ir.Relation:
    return ir.Sort(rows, tuple(keys)) if keys else rows


@lru_cache(maxsize=256)
def _stored(scan: ir.Scan, fields: tuple[Any, ...]) -> tuple[list[Any], dict[str, ir.Expr]]:
    columns = {field.name: scan.column(field.name) for field in fields}
    return [field.cached_col for field in fields], columns


def _add(columns: dict[str, ir.Expr], expr: ir.Expr, name: str | None = None) -> ir.Column:
    """No field or alias can have a # in its name, so the names made here are free."""
    name = name or (expr.name if isinstance(expr, ir.Column) else "value")
    if name in columns:
        name = f"{name}#{len(columns) + 1}"
    columns[name] = expr
    return ir.Column(name, expr.type)


def _is_random(key: ir.Expr, columns: Mapping[str, ir.Expr]) -> bool:
    calls = (node for node in key.walk() if isinstance(node, ir.Call))
    return any(call.function.volatile for call in calls) and key in columns.values()


def _sorted_last(
    rows: ir.Relation, columns: dict[str, ir.Expr], keys: list[ir.SortKey], distinct: bool
) -> ir.Relation:
    """As Django has it, what the rows are ordered by takes part in telling them apart."""
    wider = dict(columns)

    def column(expr: ir.Expr) -> ir.Column:
        names = [name for name in wider if wider[name] == expr]
        return ir.Column(names[0], expr.type) if names else _add(wider, expr)

    keys = [key.map(column) for key in keys]
    rows = ir.Project(rows, tuple(wider.items()))
    rows = ordered(ir.Distinct(rows) if distinct else rows, keys)
    if len(wider) == len(columns):
        return rows
    return ir.Project(rows, tuple((name, rows.output[name]) for name in columns))
