"""Subqueries, on our models or on SQL ones. Each runs first, and its answer becomes a constant."""

from itertools import islice
from typing import Any

from django.db import DataError, router
from django.db.models import Exists, Subquery
from django.db.models.expressions import ResolvedOuterRef
from django.db.models.sql import Query

from resultql.compiler import ir
from resultql.compiler.limits import MAX_IN_VALUES

from ..errors import refusal
from .coercion import plain
from .scope import Scope, lowers


def correlated() -> Exception:
    return refusal(
        "correlated subqueries (OuterRef)", "Filter with __in and a subquery that stands alone."
    )


def first_column(query: Any) -> list[Any]:
    """Runs a subquery."""
    if any(part.get_external_cols() for part in (query, *query.combined_queries)):
        raise correlated()
    alias = getattr(query, "_db", None) or router.db_for_read(query.model)
    query = query.clone()
    query.subquery = False
    query.set_limits(high=MAX_IN_VALUES + 1)
    rows = query.get_compiler(using=alias).results_iter()
    values = [row[0] for row in islice(rows, MAX_IN_VALUES + 1)]
    if len(values) > MAX_IN_VALUES:
        raise refusal(
            f"a subquery of more than {MAX_IN_VALUES:,} rows", "Narrow it, or make it distinct()."
        )
    return values


def column_of(scope: Scope, node: Any) -> list[Any]:
    query = node.query if type(node) in (Subquery, Exists) else node
    if not isinstance(query, Query):
        raise refusal(f"{type(node).__name__} as a subquery", "Use a queryset or a list.")
    if id(query) not in scope.subqueries:
        scope.subqueries[id(query)] = query, [plain(value) for value in first_column(query)]
    return scope.subqueries[id(query)][1]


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
