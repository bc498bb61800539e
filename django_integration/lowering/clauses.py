"""The clauses of a query, read out of the private attributes of Django's `Query`."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from django.db.models import OrderBy
from django.db.models.functions import Random

from resultql.compiler import ir

from ..fields import Duration
from .scope import is_id


class Term(NamedTuple):
    """One key of ORDER BY."""

    node: Any
    descending: bool
    nulls_first: bool | None

    def on(self, expr: ir.Expr) -> ir.SortKey:
        return ir.SortKey(expr, self.descending, self.nulls_first)


def instance_fields(query: Any) -> tuple[Any, ...]:
    """The fields that instances are made from, which are selected first. None after `values`."""
    if not query.default_cols:
        return ()
    fields: tuple[Any, ...] = query.model._meta.concrete_fields
    named, deferring = query.deferred_loading
    if not named:
        return fields
    loaded = {field.name for field in query.get_select_mask()}
    if "duration" in named and not deferring:
        loaded.update(Duration.sources)
    return tuple(field for field in fields if field.name in loaded)


def selection(query: Any) -> Iterator[tuple[str | None, Any]]:
    """What else is selected: each expression with its alias, if it has one."""
    if query.selected is None:
        yield from ((None, node) for node in query.select)
        yield from query.annotation_select.items()
        return
    for alias, source in query.selected.items():
        if isinstance(source, str):
            yield alias, query.annotations[source]
        else:
            yield alias, query.select[source] if isinstance(source, int) else source


def conditions(query: Any) -> tuple[Any, Any]:
    """WHERE and HAVING. Either may be empty. A window function stays in, to be refused."""
    if query.where.contains_aggregate and not query.where.contains_over_clause:
        where, having, _ = query.where.split_having_qualify()
        return where, having
    return query.where, None


def groupings(query: Any, used: list[Any]) -> list[Any]:
    """GROUP BY: what was asked for, and whatever `used` reads outside its aggregates."""
    if query.group_by is None:
        return []
    given = [resolve(query, "pk")] if query.group_by is True else query.group_by
    return [*given, *[column for node in used for column in node.get_group_by_cols()]]


def ordering(query: Any) -> Iterator[Term]:
    given, forwards = query.order_by, query.standard_ordering
    if not given and query.default_ordering and query.group_by is None:
        given = query.get_meta().ordering
    for term in given:
        node: Any
        nulls_first = None
        if term == "?":
            node, descending = Random(), False
        elif isinstance(term, str):
            node, descending = resolve(query, term.removeprefix("-")), term.startswith("-")
        else:
            term = term if isinstance(term, OrderBy) else term.asc()
            node, descending = term.expression.resolve_expression(query), term.descending
            if term.nulls_first or term.nulls_last:
                nulls_first = bool(term.nulls_first) == forwards
        nodes = [resolve(query, "date_created"), resolve(query, "pk")] if is_id(node) else [node]
        for each in nodes:
            yield Term(each, descending == forwards, nulls_first)


def sliced(rows: ir.Relation, query: Any) -> ir.Relation:
    if not query.is_sliced:
        return rows
    count = None if query.high_mark is None else query.high_mark - query.low_mark
    return ir.Limit(rows, count, query.low_mark)


def resolve(query: Any, name: str) -> Any:
    if name not in query.annotations and (column := _columns(query.model).get(name)):
        return column
    return query.resolve_ref(name)


@lru_cache(maxsize=64)
def _columns(model: Any) -> dict[str, Any]:
    options = model._meta
    columns = {field.name: field.get_col(options.db_table) for field in options.fields}
    return {**columns, "pk": columns[options.pk.name]}
