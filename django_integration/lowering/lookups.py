"""Conditions: Q objects and lookups."""

import re
from typing import Any

from django.db import DataError
from django.db.models import Value, lookups
from django.db.models.expressions import ExpressionList, NegatedExpression
from django.db.models.fields.tuple_lookups import TupleIn
from django.db.models.sql.where import AND, OR, NothingNode, WhereNode

from resultql.compiler import ir
from resultql.compiler.semantics.functions import XOR
from resultql.compiler.semantics.types import Type

from .coercion import among, compare, convert, literal, plain
from .scope import Scope, lowers, require_order
from .subqueries import column_of

COMPARISONS: dict[type, ir.Op] = {
    lookups.Exact: ir.Op.EQ,
    lookups.IntegerFieldExact: ir.Op.EQ,
    lookups.YearExact: ir.Op.EQ,
    lookups.LessThan: ir.Op.LT,
    lookups.IntegerLessThan: ir.Op.LT,
    lookups.YearLt: ir.Op.LT,
    lookups.LessThanOrEqual: ir.Op.LE,
    lookups.IntegerLessThanOrEqual: ir.Op.LE,
    lookups.YearLte: ir.Op.LE,
    lookups.GreaterThan: ir.Op.GT,
    lookups.IntegerGreaterThan: ir.Op.GT,
    lookups.YearGt: ir.Op.GT,
    lookups.GreaterThanOrEqual: ir.Op.GE,
    lookups.IntegerGreaterThanOrEqual: ir.Op.GE,
    lookups.YearGte: ir.Op.GE,
}
# Each with whether it ignores case.
PATTERNS: dict[type, tuple[ir.Pattern, bool]] = {
    lookups.IExact: (ir.Pattern.EQUALS, True),
    lookups.Contains: (ir.Pattern.CONTAINS, False),
    lookups.IContains: (ir.Pattern.CONTAINS, True),
    lookups.StartsWith: (ir.Pattern.STARTS, False),
    lookups.IStartsWith: (ir.Pattern.STARTS, True),
    lookups.EndsWith: (ir.Pattern.ENDS, False),
    lookups.IEndsWith: (ir.Pattern.ENDS, True),
    lookups.Regex: (ir.Pattern.REGEX, False),
    lookups.IRegex: (ir.Pattern.REGEX, True),
}


@lowers(WhereNode)
def _junction(scope: Scope, node: WhereNode) -> ir.Expr:
    if not node.children:
        return ir.TRUE  # even if negated: an empty Q is no condition
    operands = tuple([scope.lower(child) for child in node.children])
    joined: ir.Expr
    if node.connector not in (AND, OR):
        joined = ir.Call(XOR, operands)
    elif len(operands) == 1:
        joined = operands[0]
    else:
        joined = ir.And(operands) if node.connector == AND else ir.Or(operands)
    return ir.Not(joined) if node.negated else joined


@lowers(NothingNode)
def _nothing(scope: Scope, node: NothingNode) -> ir.Expr:
    return ir.FALSE


@lowers(NegatedExpression)
def _negation(scope: Scope, node: Any) -> ir.Expr:
    return ir.Not(scope.lower(node.expression))


def _operand(scope: Scope, lookup: Any, value: Any) -> ir.Expr:
    """The right side of a lookup, or one item of it."""
    if lookup.bilateral_transforms:
        value = lookup.apply_bilateral_transforms(value if _is_expression(value) else Value(value))
    return scope.lower(value) if _is_expression(value) else literal(value)


def _is_expression(value: Any) -> bool:
    return hasattr(value, "resolve_expression")


def _items(lookup: Any) -> Any:
    return lookup.rhs.source_expressions if type(lookup.rhs) is ExpressionList else lookup.rhs


@lowers(*COMPARISONS)
def _comparison(scope: Scope, node: Any) -> ir.Expr:
    op, left = COMPARISONS[type(node)], scope.lower(node.lhs)
    if op is not ir.Op.EQ:
        require_order(node.lhs, node.rhs)
    elif left.type is Type.BOOLEAN and isinstance(node.rhs, bool):
        return left if node.rhs else ir.Not(left)
    return compare(op, left, _operand(scope, node, node.rhs))


@lowers(lookups.Range)
def _range(scope: Scope, node: Any) -> ir.Expr:
    require_order(node.lhs)
    if _is_expression(bounds := _items(node)) or len(bounds) != 2:
        raise ValueError("A range lookup takes two values: the least and the greatest.")
    operand, (low, high) = scope.lower(node.lhs), (_operand(scope, node, end) for end in bounds)
    return ir.And((compare(ir.Op.GE, operand, low), compare(ir.Op.LE, operand, high)))


@lowers(lookups.In)
def _membership(scope: Scope, node: Any) -> ir.Expr:
    operand, items = scope.lower(node.lhs), _items(node)
    if _is_expression(items):
        return among(operand, column_of(scope, items, distinct=True))
    items = [item for item in items if item is not None]  # as Django leaves them out of its SQL
    if node.bilateral_transforms or type(node.rhs) is ExpressionList:
        return ir.Or(tuple(compare(ir.Op.EQ, operand, _operand(scope, node, x)) for x in items))
    return among(operand, map(plain, items))


@lowers(TupleIn)
def _related(scope: Scope, node: Any) -> ir.Expr:
    """How `prefetch_related` follows a foreign key, which here is always to one column."""
    (column,) = node.lhs.get_cols()
    return _membership(scope, lookups.In(column, [value for (value,) in node.rhs]))


@lowers(lookups.IsNull)
def _null_test(scope: Scope, node: Any) -> ir.Expr:
    if not isinstance(node.rhs, bool):
        raise ValueError("The QuerySet value for an isnull lookup must be True or False.")
    test = ir.IsNull(scope.lower(node.lhs))
    return test if node.rhs else ir.Not(test)


@lowers(*PATTERNS)
def _match(scope: Scope, node: Any) -> ir.Expr:
    how, ignore_case = PATTERNS[type(node)]
    pattern = _operand(scope, node, node.rhs if _is_expression(node.rhs) else str(node.rhs))
    if how is ir.Pattern.REGEX and isinstance(pattern, ir.Literal) and pattern.value:
        try:
            re.compile(str(pattern.value))
        except (re.error, OverflowError, RecursionError) as error:
            raise DataError(f"Invalid regular expression {pattern.value!r}: {error}") from error
    operand = convert(scope.lower(node.lhs), Type.TEXT)
    return ir.Match(how, operand, convert(pattern, Type.TEXT), ignore_case)
