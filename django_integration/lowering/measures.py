"""Aggregates. Each becomes a measure in its scope, and stands for that measure's column."""

from typing import Any

from django.db import models

from resultql.compiler import ir
from resultql.compiler.semantics import functions

from ..aggregates import Percentile
from .scope import Scope, lowers, require_order

# By the name of the SQL function, which tells a sample's variance from a population's.
FOLDS = {
    "COUNT": ir.Fold.COUNT,
    "SUM": ir.Fold.SUM,
    "AVG": ir.Fold.AVG,
    "MIN": ir.Fold.MIN,
    "MAX": ir.Fold.MAX,
    "ANY_VALUE": ir.Fold.MIN,
    "PERCENTILE_DISC": ir.Fold.PERCENTILE,
    "VAR_POP": ir.Fold.VAR_POP,
    "VAR_SAMP": ir.Fold.VAR_SAMP,
    "STDDEV_POP": ir.Fold.VAR_POP,
    "STDDEV_SAMP": ir.Fold.VAR_SAMP,
}


@lowers(models.Count, models.Sum, models.Avg, models.Min, models.Max, models.Variance, Percentile)
def _aggregate(scope: Scope, node: Any) -> ir.Expr:
    fold, source = FOLDS[node.function], node.source_expressions[0]
    if fold is not ir.Fold.COUNT:
        require_order(source)
    argument, distinct = scope.lower(source), node.distinct
    if fold is ir.Fold.COUNT and scope.counts_rows(argument):
        argument, distinct = ir.TRUE, False
    condition = getattr(node.filter, "condition", node.filter)  # Django 6 wraps it
    where = ir.TRUE if condition is None else scope.lower(condition)
    fraction = node.extra.get("fraction", 0.5)
    return scope.measure(ir.Measure(fold, argument, distinct, where, fraction))


if hasattr(models, "AnyValue"):  # from Django 6.0
    lowers(models.AnyValue)(_aggregate)


@lowers(models.StdDev)
def _deviation(scope: Scope, node: Any) -> ir.Expr:
    return ir.Call(functions.SQRT, (_aggregate(scope, node),))
