"""Where Django hands over: its `Query` resolves names and lookups, and then asks for a compiler.

With `lowering/clauses.py`, this is where Django's private API is used.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from django.conf import settings
from django.db.models import sql

from resultql.compiler import engine, ir
from resultql.compiler.execution import printing
from resultql.compiler.semantics import evaluator
from resultql.compiler.semantics.types import Type, type_of
from resultql.storage.record import Row

from .conversions import as_tuples, as_values
from .errors import database_errors, refusal
from .fields import Duration
from .lowering import Scope, lower_query, summarize
from .lowering.scope import lowers
from .lowering.select import filtered
from .lowering.subqueries import first_column, scalar
from .lowering.summary import keeps_its_rows
from .zones import to_naive

COUNT = (("count", ir.Measure(ir.Fold.COUNT)),)
EXPLAIN_FORMATS = ("text", "json")
EXPLAIN_OPTIONS = ("analyze", "verbose")


class ResultQuery(sql.Query):
    def get_compiler(
        self, using: Any = None, connection: Any = None, elide_empty: Any = True
    ) -> Any:
        return Compiler(self)

    def join(self, join: Any, *args: Any, **options: Any) -> Any:
        if join.join_type:
            other = join.join_field.related_model.__name__
            raise refusal(f"a join to {other}", "Filter with pk__in and a subquery on that model.")
        return super().join(join, *args, **options)

    def get_aggregation(self, using: Any, aggregate_exprs: Mapping[str, Any]) -> dict[str, Any]:
        if not aggregate_exprs:
            return {}
        names: Any = self.clone() if len(aggregate_exprs) > 1 else self
        aggregates: dict[str, Any] = {}
        for alias, expression in aggregate_exprs.items():
            names.check_alias(alias)
            aggregates[alias] = expression.resolve_expression(names, summarize=True)
            if not aggregates[alias].contains_aggregate:
                raise TypeError(f"{alias} is not an aggregate expression")
            if names is not self:  # a later aggregate may name an earlier one
                names.append_annotation_mask([alias])
                names.annotations[alias] = aggregates[alias]
        with database_errors:
            scope, relation = summarize(self, aggregates)
            (values,) = as_tuples(
                engine.execute(scope.store, relation), relation, aggregates.values()
            )
        return dict(zip(aggregates, values, strict=True))

    def get_count(self, using: Any) -> int:
        if not keeps_its_rows(self):
            return super().get_count(using)
        with database_errors:
            scope = Scope(self.model)
            (row,) = engine.execute(
                scope.store, ir.Aggregate(filtered(scope, self.where), (), COUNT)
            )
        return int(row["count"])

    def is_plain_lookup(self, name: str) -> bool:
        """Whether filtering on `name` would be asking for one whole record by its id."""
        narrowed = self.where.children or self.deferred_loading[0] or self.annotations
        return (
            name in ("pk", "id", self.get_meta().pk.name)
            and self.default_cols
            and not (narrowed or self.is_sliced or self.combinator or engine.is_recording())
        )

    def fetch(self, id: str) -> Row | None:
        """An instance's values, in the order of its fields. One HMGET."""
        with database_errors:
            row = Scope(self.model).table.get(id)
        return row and as_values(row, self.get_meta().concrete_fields)

    def exists(self, limit: bool = True) -> Any:
        if not self.combinator:
            return super().exists(limit)
        query = self.clone()  # with its columns, which decide what is a duplicate
        query.clear_ordering(force=True)
        query.set_limits(high=1)
        return query

    def explain(self, using: Any, format: str | None = None, **options: Any) -> str:
        format = (format or "text").lower()
        flags = {name.lower(): bool(value) for name, value in options.items()}
        if format not in EXPLAIN_FORMATS:
            raise ValueError(f"{format!r} is not a format. Use {' or '.join(EXPLAIN_FORMATS)}.")
        if unknown := sorted(flags.keys() - EXPLAIN_OPTIONS):
            raise ValueError(f"Unknown options: {', '.join(unknown)}. Use analyze or verbose.")
        with database_errors:
            select = lower_query(self)
            return engine.explain(select.scope.store, select.relation(), format=format, **flags)

    def predicate(self, scope: Scope) -> ir.Expr:
        """Which rows an update or a delete is for."""
        if not self.where.contains_aggregate:
            return scope.lower(self.where)
        keys = self.clone()
        keys.clear_ordering(force=True)
        keys.set_values(["pk"])
        return ir.In(scope.key, frozenset(first_column(keys)))

    def first_column(self, limit: int, distinct: bool) -> list[Any]:
        with database_errors:
            if distinct:
                self.clear_ordering(force=False)
            select = lower_query(self)
            rows = select.relation()
            name, column = next(iter(rows.output.items()))
            rows = rows if len(rows.output) == 1 else ir.Project(rows, ((name, column),))
            rows = ir.Limit(ir.Distinct(rows) if distinct else rows, limit)
            return [row[name] for row in engine.execute(select.scope.store, rows)]

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, tuple[Any, ...]]:
        """Inside a SQL query, this query runs first, and stands there as its answer."""
        values, field = list(dict.fromkeys(first_column(self))), self.output_field
        if not (settings.USE_TZ or connection.features.supports_timezones):
            values = [
                to_naive(each) if type_of(each) is Type.TIMESTAMP else each for each in values
            ]
        params = tuple(field.get_db_prep_value(each, connection, prepared=True) for each in values)
        if len(params) > 1 and connection.vendor in ("postgresql", "sqlite"):
            return f"(VALUES {', '.join(['(%s)'] * len(params))})", params
        if len(params) > 1:
            return f"({', '.join(['%s'] * len(params))})", params
        if params and params[0] is not None:
            return f"(SELECT %s{connection.features.bare_select_suffix})", params
        null = f"CAST(NULL AS {field.cast_db_type(connection)})"
        condition = "" if params else " WHERE 1 = 0"
        return f"(SELECT {null}{connection.features.bare_select_suffix}{condition})", ()

    def __str__(self) -> str:
        with database_errors:
            return " <- ".join(map(printing.operator, _operators(lower_query(self).relation())))


lowers(ResultQuery)(scalar)


class Compiler:
    """As much of `SQLCompiler` as a QuerySet's iterables use."""

    def __init__(self, query: ResultQuery) -> None:
        self.query = query

    def execute_sql(self, chunked_fetch: bool = False, **options: Any) -> Iterable[Sequence[Any]]:
        with database_errors:
            select = lower_query(self.query)
            nodes, aliases = list(select.nodes), select.aliases
            relation = select.relation()
            self.select = [(node, None, None) for node in nodes]
            self.annotation_col_map = {
                Duration.ANNOTATED if name == "duration" else name: at
                for name, at in aliases.items()
            }
            fields = range(len(nodes) - len(aliases))
            self.klass_info = {"model": self.query.model, "select_fields": fields}
            if chunked_fetch:
                return _guarded(
                    as_tuples(engine.stream(select.scope.store, relation), relation, nodes)
                )
            return as_tuples(engine.execute(select.scope.store, relation), relation, nodes)

    def results_iter(self, results: Any = None, **options: Any) -> Iterator[Sequence[Any]]:
        # A generator, so that `aiterator()` sends nothing from the event loop's thread.
        yield from self.execute_sql(**options) if results is None else results

    def has_results(self) -> bool:
        return any(True for _ in self.execute_sql())

    def as_sql(self, *args: Any, **options: Any) -> Any:
        raise refusal(
            "its queries as a part of a SQL statement",
            "Use it in an __in lookup, or combine the values in Python.",
        )


def _operators(relation: ir.Relation) -> Iterator[ir.Relation]:
    yield relation
    for source in evaluator.inputs_of(relation):
        yield from _operators(source)


def _guarded(rows: Iterable[Sequence[Any]]) -> Iterator[Sequence[Any]]:
    with database_errors:
        yield from rows
