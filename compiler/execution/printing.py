"""The IR and conditions as one line of text each, for EXPLAIN."""

from collections.abc import Collection, Iterable
from datetime import date, time, timedelta
from heapq import nsmallest
from typing import Any

from resultql.storage.record import LARGEST, from_micros
from resultql.storage.schema import Kind

from .. import ir
from ..optimizer.predicates import EVERYTHING, AllOf, AnyOf, Condition, Interval, Test, Values

LISTED, LONGEST = 6, 80


def literal(value: Any) -> str:
    """Quoted, cut short, and with control characters escaped: plans end up in logs."""
    if value is None or isinstance(value, bool):
        return {None: "NULL", True: "TRUE", False: "FALSE"}[value]
    if isinstance(value, str):
        return repr(value[:LONGEST]) + "…" * (len(value) > LONGEST)
    return f"'{value}'" if isinstance(value, date | time | timedelta) else str(value)


def listing(items: Collection[str], most: int = LISTED) -> str:
    shown = ", ".join(list(items)[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def literals(values: Collection[Any]) -> str:
    first = nsmallest(LISTED, values, key=lambda value: (value is None, str(value)))
    more = f" and {len(values) - LISTED:,} more" if len(values) > LISTED else ""
    return f"({', '.join(map(literal, first))}{more})"


def expression(expr: ir.Expr) -> str:
    match expr:
        case ir.Column(name):
            return name
        case ir.Literal(value):
            return literal(value)
        case ir.Call(function, (left, right)) if not function.name[0].isalpha():
            return f"({expression(left)} {function.name} {expression(right)})"
        case ir.Call(function, arguments):
            return f"{function.name}({', '.join(map(expression, arguments))})"
        case ir.Case(label=label) if label:
            return label
        case ir.Case(branches, default):
            whens = (f"WHEN {expression(c)} THEN {expression(v)}" for c, v in branches)
            return f"CASE {' '.join(whens)} ELSE {expression(default)} END"
        case ir.Local(operand, zone):
            return f"{expression(operand)} AT TIME ZONE {literal(str(zone))}"
        case ir.Trunc(unit, operand):
            return f"trunc_{unit.name.lower()}({expression(operand)})"
        case ir.Extract(part, operand):
            return f"{part.name.lower()}({expression(operand)})"
        case ir.Compare(op, left, right):
            return f"{_operand(left)} {op.value} {_operand(right)}"
        case ir.In(operand, values):
            return f"{_operand(operand)} IN {literals(values)}"
        case ir.IsNull(operand):
            return f"{_operand(operand)} IS NULL"
        case ir.Match(how, operand, pattern, ignore_case):
            any_case = " IN ANY CASE" * ignore_case
            return f"{_operand(operand)} {how.value} {_operand(pattern)}{any_case}"
        case ir.Not(ir.IsNull(operand)):
            return f"{_operand(operand)} IS NOT NULL"
        case ir.Not(operand):
            return f"NOT {_operand(operand)}"
        case ir.Junction(operands):
            word, empty = (" AND ", "TRUE") if isinstance(expr, ir.And) else (" OR ", "FALSE")
            return word.join(map(_operand, operands)) or empty
    raise NotImplementedError(type(expr).__name__)


def _operand(expr: ir.Expr) -> str:
    return f"({expression(expr)})" if isinstance(expr, ir.Junction) else expression(expr)


def sort_keys(keys: Iterable[ir.SortKey]) -> str:
    def one(key: ir.SortKey) -> str:
        nulls = " NULLS FIRST" if key.nulls_first else " NULLS LAST"
        unusual = key.nulls_first != key.descending
        return expression(key.expr) + " DESC" * key.descending + nulls * unusual

    return ", ".join(map(one, keys))


def measure(of: ir.Measure) -> str:
    argument = "*" if of.argument == ir.TRUE else expression(of.argument)
    fraction = f", {of.fraction}" if of.fold is ir.Fold.PERCENTILE else ""
    where = "" if of.where == ir.TRUE else f" WHERE {expression(of.where)}"
    return f"{of.fold.value}({'DISTINCT ' * of.distinct}{argument}{fraction}{where})"


def summary(of: ir.Aggregate) -> str:
    keys = listing([expression(key) for _, key in of.keys])
    measures = listing([measure(each) for _, each in of.measures], 3)
    return f"{measures} by {keys}" if measures and keys else measures or f"each {keys}"


def operator(relation: ir.Relation) -> str:
    """One relational operator, without its inputs."""
    match relation:
        case ir.Scan(schema):
            return f"Scan {schema.name}"
        case ir.Filter(_, predicate):
            return f"Filter {expression(predicate)}"
        case ir.Project(_, columns):
            shown = [name if expr.depth > 1 else expression(expr) for name, expr in columns]
            return f"Project {listing(shown)}"
        case ir.Aggregate():
            return f"Aggregate {summary(relation)}"
        case ir.Distinct(_, on):
            return f"Distinct {', '.join(map(expression, on))}".strip()
        case ir.Sort(_, keys):
            return f"Sort {sort_keys(keys)}"
        case ir.Limit(_, count, offset):
            return f"Limit {'all' if count is None else count}" + f" after {offset}" * bool(offset)
        case ir.Combine(op):
            return op.value.capitalize()
    raise NotImplementedError(type(relation).__name__)


def where(of: Condition, word: str = "where") -> str:
    """The end of a step's title."""
    return "" if of == EVERYTHING else f" {word} {condition(of)}"


def condition(of: Condition, nested: bool = False) -> str:
    match of:
        case Values(field, values, negated):
            return f"{field.name} {'∉' if negated else '∈'} {literals(values)}"
        case Interval(field, low, high):
            read = from_micros if field.kind is Kind.TIMESTAMP else int
            start = "…" if low == -LARGEST else literal(read(low))
            return (
                f"{field.name} ∈ [{start}, {'…' if high == LARGEST else literal(read(high + 1))})"
            )
        case Test(expr):
            return expression(expr)
        case AllOf(parts) | AnyOf(parts):
            word, empty = (" AND ", "TRUE") if isinstance(of, AllOf) else (" OR ", "FALSE")
            text = word.join(condition(part, nested=True) for part in parts) or empty
            return f"({text})" if nested else text
