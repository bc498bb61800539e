"""A whole query, in the order of SQL's clauses: WHERE, GROUP BY, HAVING, DISTINCT, ORDER BY, LIMIT.

With `../query.py`, this is where the private attributes of Django's `Query` are read.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from django.db import DatabaseError
from django.db.models import OrderBy
from django.db.models.expressions import Col, Ref
from django.db.models.functions import Random

from resultql.compiler import ir

from ..errors import refusal
from ..fields import Duration
from .coercion import convert, unify
from .scope import Scope, is_id

SET_OPERATIONS = {
    "union": ir.SetOp.UNION,
    "intersection": ir.SetOp.INTERSECT,
    "difference": ir.SetOp.EXCEPT,
}


class Select:
    """A query's columns, to which more can be added before its relation is built."""

    def __init__(self, query: Any) -> None:
        self.query, self.scope = query, Scope(query.model)
        self.nodes: list[Any] = []  # Django's expression for each of `columns`
        self.columns: dict[str, ir.Expr] = {}
        self.aliases: dict[str, int] = {}  # where each named selection is
        if query.selected is not None:
            for alias, source in query.selected.items():
                if isinstance(source, str):
                    source = query.annotations[source]
                self._select(query.select[source] if isinstance(source, int) else source, alias)
        else:
            if query.default_cols:
                nodes, columns = _fields(query.model, self.scope.scan, _loaded(query))
                self.nodes, self.columns = list(nodes), dict(columns)
            for node in query.select:
                self._select(node)
            for alias, node in query.annotation_select.items():
                self._select(node, alias)
        self._groupings = list(self.nodes)

    def _select(self, node: Any, alias: str | None = None) -> ir.Column:
        expr = self.scope.lower(node)
        if alias:
            self.aliases[alias] = len(self.nodes)
        self.nodes.append(node)
        return _add(self.columns, expr, alias)

    def expose(self, node: Any) -> ir.Column:
        """The column that holds an expression, which is selected now if it was not."""
        if found := _find(self.columns, self.scope.lower(node)):
            return found
        self._groupings.append(node)
        return self._select(node)

    def drop_columns(self) -> None:
        """For a reader of the rows alone. The groups stay as they were."""
        self.nodes, self.columns, self.aliases = [], {}, {}

    def relation(self) -> ir.Relation:
        query = self.query
        rows = self._combined() if query.combinator else self._simple()
        if query.is_sliced:
            count = None if query.high_mark is None else query.high_mark - query.low_mark
            rows = ir.Limit(rows, count, query.low_mark)
        return rows

    def _simple(self) -> ir.Relation:
        query, scope = self.query, self.scope
        where, having = query.where, None
        if query.group_by is not None or where.contains_aggregate:
            scope.lower(where if where.contains_over_clause else where.create())  # refuses windows
            where, having, _ = where.split_having_qualify()
        rows: ir.Relation = ir.Filter(scope.scan, scope.lower(where)) if where else scope.scan
        ordering = list(self._ordering())
        columns = self.columns or {"row": ir.TRUE}
        keys = [ir.SortKey(scope.lower(node), *direction) for node, *direction in ordering]
        on = [scope.lower(self._resolve(name)) for name in query.distinct_fields]
        condition = scope.lower(having) if having else None
        distinct = query.distinct and not on

        if query.group_by is not None or scope.measures:
            nodes = [*self._groupings, *[node for node, *_ in ordering], *filter(None, [having])]
            groups = _Groups(rows, self._group_keys(nodes), scope)
            rows = ir.Filter(groups.rows, groups.over(condition)) if condition else groups.rows
            columns = {name: groups.over(expr) for name, expr in columns.items()}
            keys, on = [key.map(groups.over) for key in keys], [groups.over(expr) for expr in on]
        elif distinct and scope.key in (*columns.values(), *[key.expr for key in keys]):
            distinct = False  # the key makes the rows differ already

        # A random column is drawn once, so that it is shown with the value it was sorted by.
        if distinct or (not on and any(_is_random(key.expr, columns) for key in keys)):
            return _sorted_last(rows, columns, keys, distinct)
        rows = _sorted(rows, keys)
        return ir.Project(ir.Distinct(rows, tuple(on)) if on else rows, tuple(columns.items()))

    def _group_keys(self, nodes: list[Any]) -> list[ir.Expr]:
        given = self.query.group_by
        if given is None:
            return []
        if given is True:
            given = [self._resolve("pk")]
        implied = [column for node in nodes for column in node.get_group_by_cols()]
        return [self.scope.lower(node) for node in (*given, *implied)]

    def _combined(self) -> ir.Relation:
        query = self.query
        parts = [self._part(each) for each in query.combined_queries]
        shown, width = list(self.columns), len(self.columns)
        keys = []
        for node, *direction in self._ordering():
            column = self._position(node)
            keys.append(ir.SortKey(column, *direction))
        for node in self.nodes[width:]:
            for part in parts:
                if part.query.has_select_fields:
                    raise DatabaseError(
                        "ORDER BY term does not match any column in the result set."
                    )
                part._select(node)
        op = ir.SetOp.UNION_ALL if query.combinator_all else SET_OPERATIONS[query.combinator]
        rows: ir.Relation = ir.Combine(op, _aligned([part.relation() for part in parts]))
        if len(rows.output) != len(self.columns):  # the columns are not read, as in exists()
            return rows
        rows = ir.Project(rows, tuple(zip(self.columns, rows.output.values(), strict=True)))
        output = rows.output
        rows = _sorted(rows, [key.map(lambda column: output[column.name]) for key in keys])
        return ir.Project(rows, tuple((name, output[name]) for name in shown))

    def _position(self, node: Any) -> ir.Column:
        """By name first: two annotations can be alike in the first query and not in the others."""
        for (name, expr), selected in zip(self.columns.items(), self.nodes, strict=True):
            if selected is node:
                return ir.Column(name, expr.type)
        return self.expose(node)

    def _part(self, query: Any) -> "Select":
        if not isinstance(query, type(self.query)):
            raise refusal(
                f"{self.query.combinator}() with the SQL model {query.model.__name__}",
                "Combine their values in Python.",
            )
        if self.query.selected is not None and query.selected is None:
            query = query.clone()
            query.set_values(self.query.selected)
        return Select(query)

    def _ordering(self) -> Iterator[tuple[Any, bool, bool | None]]:
        """Each key, with whether it descends and whether nulls come first."""
        query, terms = self.query, self.query.order_by
        if not terms and query.default_ordering and query.group_by is None:
            terms = query.get_meta().ordering
        for term in terms:
            nulls_first = None
            if term == "?":
                node, descending = Random(), False
            elif isinstance(term, str):
                node, descending = self._resolve(term.removeprefix("-")), term.startswith("-")
            else:
                term = term if isinstance(term, OrderBy) else term.asc()
                node, descending = term.expression.resolve_expression(query), term.descending
                if term.nulls_first or term.nulls_last:
                    nulls_first = bool(term.nulls_first) == query.standard_ordering
            for each in map(self._resolve, ("date_created", "pk")) if is_id(node) else (node,):
                yield each, descending == query.standard_ordering, nulls_first

    def _resolve(self, name: str) -> Any:
        if name not in self.query.annotations and (column := _cols(self.query.model).get(name)):
            return column
        return self.query.resolve_ref(name)


@lru_cache(maxsize=64)
def _cols(model: Any) -> dict[str, Col]:
    options = model._meta
    cols = {field.name: field.get_col(options.db_table) for field in options.fields}
    return {**cols, "pk": cols[options.pk.name]}


def _loaded(query: Any) -> frozenset[str] | None:
    """The fields that `only` and `defer` leave, or None for all."""
    if not query.deferred_loading[0]:
        return None
    names = {field.name for field in query.get_select_mask()}
    wanted, deferring = query.deferred_loading
    return frozenset(
        names.union(Duration.sources if "duration" in wanted and not deferring else ())
    )


@lru_cache(maxsize=256)
def _fields(model: Any, scan: ir.Scan, names: frozenset[str] | None) -> tuple[list[Col], ir.Named]:
    fields = [each for each in model._meta.concrete_fields if names is None or each.name in names]
    columns = tuple((field.name, scan.column(field.name)) for field in fields)
    return [field.cached_col for field in fields], columns


def _find(columns: Mapping[str, ir.Expr], expr: ir.Expr) -> ir.Column | None:
    return next((ir.Column(name, expr.type) for name in columns if columns[name] == expr), None)


def _add(columns: dict[str, ir.Expr], expr: ir.Expr, name: str | None = None) -> ir.Column:
    """No field or alias can have a # in its name, so the names made here are free."""
    name = name or (expr.name if isinstance(expr, ir.Column) else "value")
    if name in columns:
        name = f"{name}#{len(columns) + 1}"
    columns[name] = expr
    return ir.Column(name, expr.type)


def _sorted(rows: ir.Relation, keys: Iterable[ir.SortKey]) -> ir.Relation:
    return ir.Sort(rows, keys) if (keys := tuple(keys)) else rows


def _is_random(key: ir.Expr, columns: Mapping[str, ir.Expr]) -> bool:
    calls = (node for node in key.walk() if isinstance(node, ir.Call))
    return any(call.function.volatile for call in calls) and key in columns.values()


def _sorted_last(
    rows: ir.Relation, columns: dict[str, ir.Expr], keys: list[ir.SortKey], distinct: bool
) -> ir.Relation:
    """As Django has it, what the rows are ordered by takes part in telling them apart."""
    wider = dict(columns)
    keys = [key.map(lambda expr: _find(wider, expr) or _add(wider, expr)) for key in keys]
    rows = ir.Project(rows, tuple(wider.items()))
    rows = _sorted(ir.Distinct(rows) if distinct else rows, keys)
    if len(wider) == len(columns):
        return rows
    return ir.Project(rows, tuple((name, rows.output[name]) for name in columns))


def _aligned(parts: list[ir.Relation]) -> tuple[ir.Relation, ...]:
    """The sides of a set operation, with each column in the same type on all of them."""
    across = zip(*[part.output.values() for part in parts], strict=False)
    types = [unify(columns)[0].type for columns in across]
    if any(len(part.output) != len(types) for part in parts):
        return tuple(parts)  # for Combine to refuse
    return tuple(
        part
        if [column.type for column in part.output.values()] == types
        else ir.Project(
            part, tuple(zip(part.output, map(convert, part.output.values(), types), strict=True))
        )
        for part in parts
    )


class _Groups:
    """An Aggregate with the measures that a scope has gathered."""

    def __init__(self, rows: ir.Relation, keys: Iterable[ir.Expr], scope: Scope) -> None:
        named: dict[str, ir.Expr] = {}
        self._keys = {key: _add(named, key) for key in dict.fromkeys(keys)}
        measures = tuple((column.name, measure) for measure, column in scope.measures.items())
        self.rows = ir.Aggregate(rows, tuple(named.items()), measures)

    def over(self, expr: ir.Expr) -> ir.Expr:
        """An expression of rows and measures, as one of the groups' columns."""
        return self._keys.get(expr) or expr.map(self.over)


class _Outer(Scope):
    """The rows of a query that groups, slices, combines or drops duplicates."""

    def __init__(self, inner: Select) -> None:
        super().__init__(inner.query.model)
        self.inner = inner

    def reference(self, node: Col | Ref) -> ir.Expr:
        if isinstance(node, Ref) and getattr(node.source, "is_summary", False):
            return self.lower(node.source)  # an earlier aggregate of the same call
        if not self.inner.query.combinator:
            return self.inner.expose(node.source if isinstance(node, Ref) else node)
        width = len(self.inner.columns)
        column = self.inner._position(node.source if isinstance(node, Ref) else node)
        if len(self.inner.columns) > width:
            raise refusal("an aggregate of what a combined query does not select", "Select it.")
        return column

    def counts_rows(self, argument: ir.Expr) -> bool:
        return False


def summarize(query: Any, aggregates: Mapping[str, Any]) -> tuple[Scope, ir.Relation]:
    """The one row of `aggregate()`. The aggregates are resolved, and `query` may be changed."""
    grouped = query.group_by is not None or query.where.contains_aggregate
    inner = None
    if grouped or query.is_sliced or query.combinator or _drops_rows(query):
        query.clear_ordering(force=False)
        inner = Select(query)
        if not query.combinator and (query.distinct_fields or not query.distinct):
            inner.drop_columns()
    scope = _Outer(inner) if inner else Scope(query.model)
    columns = tuple((alias, scope.lower(node)) for alias, node in aggregates.items())
    if inner:
        rows = inner.relation()
    else:
        rows = ir.Filter(scope.scan, scope.lower(query.where)) if query.where else scope.scan
    return scope, ir.Project(_Groups(rows, (), scope).rows, columns)


def _drops_rows(query: Any) -> bool:
    """Whole rows are distinct already."""
    return bool(query.distinct and (query.distinct_fields or not query.default_cols))
