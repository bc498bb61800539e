"""Rewrites: each turns one node into an equivalent that is easier to plan, or returns None."""

from collections.abc import Callable, Sequence
from datetime import datetime, time
from operator import is_
from typing import Any, NamedTuple

from .. import ir
from ..errors import EvaluationError
from ..ir import Op
from ..semantics import calendar
from ..semantics.calendar import Part, Unit
from ..semantics.scalars import meaning
from ..tree import Node

type Rule = Callable[[Any], Node | None]

_NEGATED = {Op.EQ: Op.NE, Op.NE: Op.EQ, Op.LT: Op.GE, Op.GE: Op.LT, Op.GT: Op.LE, Op.LE: Op.GT}
_MIRRORED = {Op.EQ: Op.EQ, Op.NE: Op.NE, Op.LT: Op.GT, Op.GT: Op.LT, Op.LE: Op.GE, Op.GE: Op.LE}


def is_volatile(expr: ir.Expr) -> bool:
    return any(isinstance(node, ir.Call) and node.function.volatile for node in expr.walk())


def inlined[N: Node](node: N, project: ir.Project) -> N:
    """A node over a projection's columns, as one over the columns of the projection's input."""
    definitions = dict(project.columns)

    def inline(part: Any) -> Any:
        return definitions[part.name] if isinstance(part, ir.Column) else part.map(inline)

    result: N = inline(node)
    return result


def fold_constants(node: ir.Expr) -> Node | None:
    """1 < 2  →  TRUE.  An error is left for a row to meet, as none may."""
    if node.columns or is_volatile(node):
        return None
    try:
        return ir.Literal(meaning(node)({}), node.type)
    except EvaluationError:
        return None


def push_not_down(node: ir.Not) -> Node | None:
    """NOT (a < 1 OR b)  →  a >= 1 AND NOT b.  De Morgan's laws hold for three values too."""
    match node.operand:
        case ir.Not(inner):
            return inner
        case ir.And(operands):
            return ir.Or(tuple(map(ir.Not, operands)))
        case ir.Or(operands):
            return ir.And(tuple(map(ir.Not, operands)))
        case ir.Compare(op, left, right):
            return ir.Compare(_NEGATED[op], left, right)
    return None


def flatten(node: ir.Junction) -> Node | None:
    """a AND (b AND TRUE)  →  a AND b"""
    neutral, decisive = (ir.TRUE, ir.FALSE) if isinstance(node, ir.And) else (ir.FALSE, ir.TRUE)
    operands: list[ir.Expr] = []
    for operand in node.operands:
        if isinstance(operand, type(node)):
            operands += operand.operands
        elif operand == decisive:
            return decisive
        elif operand != neutral:
            operands.append(operand)
    if len(operands) <= 1:
        return operands[0] if operands else neutral
    return None if tuple(operands) == node.operands else type(node)(tuple(operands))


def put_literal_last(node: ir.Compare) -> Node | None:
    """1 < a  →  a > 1, and  a = NULL  →  NULL"""
    if isinstance(node.right, ir.Literal):
        return ir.UNKNOWN if node.right.value is None else None
    if isinstance(node.left, ir.Literal):
        return ir.Compare(_MIRRORED[node.op], node.right, node.left)
    return None


def calendar_to_interval(node: ir.Compare) -> Node | None:
    """year(t AT TIME ZONE z) = 2026  →  t >= <its first instant> AND t < <2027's first>"""
    if not isinstance(node.right, ir.Literal) or node.right.value is None:
        return None
    value = node.right.value
    try:
        match node.left:
            case ir.Extract(Part.YEAR, ir.Local(instant, zone)) if isinstance(value, int):
                unit, start = Unit.YEAR, datetime(value, 1, 1)
            case ir.Extract(Part.DATE, ir.Local(instant, zone)):
                unit, start = Unit.DAY, datetime.combine(value, time())
            case ir.Trunc(unit, ir.Local(instant, zone)) if calendar.trunc(unit, value) == value:
                start = value
            case _:
                return None
        bounds = [calendar.instant_of(at, zone) for at in (start, calendar.next_start(unit, start))]
    except ValueError, OverflowError:  # beyond the calendar
        return None
    if None in bounds:  # the clocks changed just then, so the unit is not one stretch of time
        return None
    first, following = map(ir.Literal, bounds)
    within = ir.And((ir.Compare(Op.GE, instant, first), ir.Compare(Op.LT, instant, following)))
    return {
        Op.EQ: within,
        Op.NE: ir.Not(within),
        Op.LT: ir.Compare(Op.LT, instant, first),
        Op.GE: ir.Compare(Op.GE, instant, first),
        Op.LE: ir.Compare(Op.LT, instant, following),
        Op.GT: ir.Compare(Op.GE, instant, following),
    }[node.op]


def merge_filters(node: ir.Filter) -> Node | None:
    """Filter b (Filter a x)  →  Filter (a AND b) x, and  Filter TRUE x  →  x"""
    if node.predicate == ir.TRUE:
        return node.input
    if isinstance(node.input, ir.Filter):
        return ir.Filter(node.input.input, ir.And((node.input.predicate, node.predicate)))
    return None


class Listing(NamedTuple):
    """Some expressions of each row of a table that meets a filter."""

    scan: ir.Scan
    predicate: ir.Expr
    columns: ir.Named

    @classmethod
    def of(cls, relation: ir.Relation) -> Listing | None:
        match relation:
            case ir.Project(ir.Filter(ir.Scan() as scan, predicate), columns):
                return cls(scan, predicate, columns)
            case ir.Project(ir.Scan() as scan, columns):
                return cls(scan, ir.TRUE, columns)
        return None

    @property
    def exprs(self) -> list[ir.Expr]:
        return [expr for _, expr in self.columns]

    @property
    def has_key(self) -> bool:
        return self.scan.column(self.scan.schema.key) in self.exprs


def distinct_to_aggregate(node: ir.Distinct) -> Node | None:
    """Distinct (Project a, b (Filter …))  →  Aggregate by a, b (Filter …), unless one is the key"""
    if node.on or not (rows := Listing.of(node.input)) or not rows.columns:
        return None
    source = ir.Filter(rows.scan, rows.predicate)
    return node.input if rows.has_key else ir.Aggregate(source, rows.columns, ())


def combine_filters(node: ir.Combine) -> Node | None:
    """Project c (Filter a) UNION Project c (Filter b)  →  Distinct (Project c (Filter a OR b))

    If c has the key, INTERSECT and EXCEPT are likewise AND and AND NOT. Otherwise the rows are
    grouped by c, and each group counts its rows on each side.
    """
    sides = [side for each in node.inputs if (side := Listing.of(each))]
    if len(sides) < len(node.inputs) or node.op is ir.SetOp.UNION_ALL:
        return None
    first, tests = sides[0], [side.predicate for side in sides]
    alike = all((side.scan, side.exprs) == (first.scan, first.exprs) for side in sides)
    if not alike or any(map(is_volatile, first.exprs)):
        return None
    if node.op is not ir.SetOp.UNION and not first.has_key:
        counts = [(f"side#{n}", ir.Measure(ir.Fold.COUNT, where=x)) for n, x in enumerate(tests)]
        groups = ir.Aggregate(ir.Filter(first.scan, ir.Or((*tests,))), first.columns, (*counts,))
        held = [ir.Compare(Op.GT, groups.output[name], ir.Literal(0)) for name, _ in counts]
        return ir.Project(ir.Filter(groups, _members(node.op, held)), (*node.output.items(),))
    rows = ir.Filter(first.scan, _members(node.op, tests))
    return ir.Distinct(ir.Project(rows, first.columns))


def _members(op: ir.SetOp, sides: Sequence[ir.Expr]) -> ir.Expr:
    """Whether a row is in the result, from whether it is on each side. Null means no."""
    if op is ir.SetOp.EXCEPT:
        return ir.And((sides[0], *(ir.Or((ir.Not(x), ir.IsNull(x))) for x in sides[1:])))
    return ir.Or((*sides,)) if op is ir.SetOp.UNION else ir.And((*sides,))


def distinct_sides(node: ir.Combine) -> Node | None:
    """a EXCEPT b  →  Distinct a EXCEPT Distinct b, which leaves fewer rows to compare"""
    if node.op is ir.SetOp.UNION_ALL:
        return None
    sides = [
        ir.Distinct(side) if (rows := Listing.of(side)) and not rows.has_key else side
        for side in node.inputs
    ]
    return (
        None if all(map(is_, sides, node.inputs, strict=True)) else ir.Combine(node.op, (*sides,))
    )


def limit_sides(node: ir.Limit) -> Node | None:
    """Limit n (Sort (a UNION ALL b))  →  the same, over the first n rows of a and of b"""
    match node:
        case ir.Limit(ir.Sort(ir.Combine(ir.SetOp.UNION_ALL, sides) as both, keys), int(count)):
            if any(isinstance(side, ir.Limit) for side in sides) or any(
                is_volatile(key.expr) for key in keys
            ):
                return None
            firsts = []
            for side in sides:
                renamed = ir.Project(side, (*zip(both.output, side.output.values(), strict=True),))
                if renamed.output != both.output:
                    return None
                firsts.append(ir.Limit(ir.Sort(renamed, keys), node.offset + count))
            return ir.Limit(ir.Sort(ir.Combine(both.op, (*firsts,)), keys), count, node.offset)
    return None


def count_sides(node: ir.Aggregate) -> Node | None:
    """count(*) of (a UNION ALL b)  →  the sum of their counts"""
    match node:
        case ir.Aggregate(ir.Combine(ir.SetOp.UNION_ALL, sides), (), ((name, measure),)) if (
            measure == ir.Measure(ir.Fold.COUNT)
        ):
            counts = tuple(ir.Aggregate(side, (), node.measures) for side in sides)
            total = ir.Measure(ir.Fold.SUM, node.output[name])
            return ir.Aggregate(ir.Combine(ir.SetOp.UNION_ALL, counts), (), ((name, total),))
    return None


def aggregate_the_source(node: ir.Aggregate) -> Node | None:
    """Aggregate (Project … (Sort … x))  →  Aggregate x, with the projection inlined"""
    match node.input:
        case ir.Sort(source):
            return ir.Aggregate(source, node.keys, node.measures)
        case ir.Project(source) as project if not any(map(is_volatile, project.expressions)):
            keys = tuple((name, inlined(key, project)) for name, key in node.keys)
            measures = tuple((name, inlined(each, project)) for name, each in node.measures)
            return ir.Aggregate(source, keys, measures)
    return None


def count_rows(node: ir.Aggregate) -> Node | None:
    """count(DISTINCT key)  →  count(*), and likewise for any column that is never null"""
    source = node.input.input if isinstance(node.input, ir.Filter) else node.input
    if not isinstance(source, ir.Scan):
        return None
    schema = source.schema

    def simplest(measure: Any) -> Any:
        match measure:
            case ir.Measure(ir.Fold.COUNT, ir.Column(name), distinct, where) if (
                name == schema.key or not (distinct or schema.by_name[name].nullable)
            ):
                return ir.Measure(ir.Fold.COUNT, where=where)
        return measure

    simpler = node.map(simplest)
    return None if simpler is node else simpler


RULES: list[tuple[type[Node], Rule]] = [
    (ir.Expr, fold_constants),
    (ir.Not, push_not_down),
    (ir.Junction, flatten),
    (ir.Compare, put_literal_last),
    (ir.Compare, calendar_to_interval),
    (ir.Filter, merge_filters),
    (ir.Distinct, distinct_to_aggregate),
    (ir.Combine, combine_filters),
    (ir.Combine, distinct_sides),
    (ir.Limit, limit_sides),
    (ir.Aggregate, aggregate_the_source),
    (ir.Aggregate, count_sides),
    (ir.Aggregate, count_rows),
]


def rewrite[N: Node](node: N, rules: list[tuple[type[Node], Rule]] = RULES) -> N:
    """Apply the rules, from the leaves up, until none applies."""

    def visit(part: Any) -> Any:
        if isinstance(part, _LEAVES):
            return part
        part = part.map(visit)
        for kind, rule in rules:
            if isinstance(part, kind) and (better := rule(part)) is not None:
                return visit(better)
        return part

    rewritten: N = visit(node)
    return rewritten


_LEAVES = (ir.Column, ir.Literal, ir.Scan)
