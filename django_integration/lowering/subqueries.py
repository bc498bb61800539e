"""Subqueries, on our models or on SQL ones. Each runs first, and its answer becomes a constant."""

from datetime import datetime
from typing import Any

from django.conf import settings
from django.db import DataError, router
from django.db.models import Exists, Subquery
from django.db.models.expressions import ResolvedOuterRef
from django.db.models.functions.datetime import TruncBase
from django.db.models.sql import Query

from resultql.compiler import ir
from resultql.compiler.limits import MAX_IN_VALUES

from ..errors import correlated, refusal
from .coercion import plain
from .scope import Scope, lowers


def first_column(query: Any, *, distinct: bool = True) -> list[Any]:
    """Runs a subquery. The values are as the IR holds them. With `distinct`, repeats may go."""
    if any(part.get_external_cols() for part in (query, *query.combined_queries)):
        raise correlated()
    query = query.clone()
    query.subquery = False
    if hasattr(query, "first_column"):
        values: list[Any] = query.first_column(MAX_IN_VALUES + 1, distinct)
    else:
        query.set_limits(high=MAX_IN_VALUES + 1)
        values = _from_sql(query)
    if len(values) > MAX_IN_VALUES:
        raise refusal(
            f"a subquery of more than {MAX_IN_VALUES:,} rows", "Narrow it, or make it distinct()."
        )
    return values


def _from_sql(query: Any) -> list[Any]:
    compiler = query.get_compiler(getattr(query, "_db", None) or router.db_for_read(query.model))
    values = [row[0] for row in compiler.results_iter()]
    if settings.USE_TZ and values and isinstance(compiler.select[0][0], TruncBase):
        # In SQL these were clock readings. Django gave them a zone on their way out.
        return [
            each.replace(tzinfo=None) if isinstance(each, datetime) else each for each in values
        ]
    return list(map(plain, values))


def column_of(scope: Scope, node: Any, *, distinct: bool = False) -> list[Any]:
    query = node.query if type(node) in (Subquery, Exists) else node
    if not isinstance(query, Query):
        raise refusal(f"{type(node).__name__} as a subquery", "Use a queryset or a list.")
    if (key := (id(query), distinct)) not in scope.subqueries:
        scope.subqueries[key] = query, first_column(query, distinct=distinct)
    return scope.subqueries[key][1]


@lowers(Subquery, Query)
def scalar(scope: Scope, node: Any) -> ir.Expr:
    values = column_of(scope, node)
    if len(values) > 1:
        raise DataError("A subquery used as a value returned more than one row. Slice it: [:1].")
    return ir.Literal(values[0] if values else None)


@lowers(Exists)
def _exists(scope: Scope, node: Any) -> ir.Expr:
    return ir.Literal(bool(column_of(scope, node)))


@lowers(ResolvedOuterRef)
def _outer_reference(scope: Scope, node: Any) -> ir.Expr:
    raise correlated()
