"""Conditions and expressions as functions from a batch to an array, or None if they cannot be.

Only integer arithmetic is done here. Any function of a tag or of a calendar unit is left to the
reference evaluator, which is called once for each distinct value.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from resultql.storage.record import LARGEST, MICROSECOND, from_micros, to_micros
from resultql.storage.schema import Field, Role

from ... import ir
from ...errors import EvaluationError
from ...optimizer.predicates import AllOf, AnyOf, Condition, Interval, Test, Values, condition_of
from ...optimizer.statistics import Statistics, sole_field
from ...semantics.functions import SUBTRACT
from ...semantics.scalars import COMPARISONS, meaning
from ...semantics.time_buckets import Runs, runs_of
from ...semantics.types import Type
from .blocks import NULL, Array
from .reading import Batch, Memos

FEW_VALUES = 6  # up to here, comparing with each is quicker than a lookup table

NEW = object()  # the value of a code that is newer than the query, and so is a changed row's


class Coded(NamedTuple):
    codes: Array
    values: list[Any]  # by code; two codes may have the same


type Vector = Callable[[Batch], Array]
type CodedVector = Callable[[Batch], Coded]

TO_NUMBER: dict[Type, Callable[[Any], int]] = {
    Type.INTEGER: int,
    Type.TIMESTAMP: to_micros,
    Type.DURATION: lambda length: length // MICROSECOND,
}
FROM_NUMBER: dict[Type, Callable[[int], Any]] = {
    Type.INTEGER: int,
    Type.TIMESTAMP: from_micros,
    Type.DURATION: lambda micros: MICROSECOND * micros,
}


class Vectorizer:
    def __init__(self, statistics: Statistics) -> None:
        self.statistics, self.schema = statistics, statistics.schema
        self.memos: Memos = {}  # that the vectors made so far will read

    def mask(self, condition: Condition) -> Vector | None:
        match condition:
            case AllOf(parts) | AnyOf(parts):
                every = isinstance(condition, AllOf)
                masks = [mask for part in parts if (mask := self.mask(part))]
                if len(masks) < len(parts):
                    return None
                if not masks:
                    return lambda batch: np.full(batch.size, every)
                combine = np.logical_and if every else np.logical_or
                return lambda batch: reduce(combine, (mask(batch) for mask in masks))
            case Values(field) | Interval(field) if not self.statistics.holds(field):
                return None
            case Values(field, values, negated) if field.role is Role.KEY:
                among = ir.In(ir.Scan(self.schema).column(field.name), values)
                return self._test(ir.Not(among) if negated else among)
            case Values():
                return lambda batch: _among(condition, batch)
            case Interval(field, low, high):
                return lambda batch: _within(batch.column(field.alias), low, high)
            case Test(expr):
                return self._test(expr)
        raise NotImplementedError

    def _test(self, expr: ir.Expr) -> Vector | None:
        if text := self._held(expr, Role.SEARCHED, Role.KEY):
            self.memos[expr] = text
            return lambda batch: batch.column(expr)
        match expr:
            case ir.Compare(op, left, right) if left.type is right.type:
                if (first := self.numbers(left)) and (second := self.numbers(right)):
                    return lambda batch: _compare(COMPARISONS[op], first(batch), second(batch))
            case ir.IsNull(operand) | ir.Not(ir.IsNull(operand)):
                if numbers := self.numbers(operand):
                    test = np.equal if isinstance(expr, ir.IsNull) else np.not_equal
                    return lambda batch: test(numbers(batch), NULL)
        if coded := self._by_evaluation(expr):
            return lambda batch: lookup(coded(batch), lambda value: value is True, bool)
        return None

    def numbers(self, expr: ir.Expr) -> Vector | None:
        """Integers, or dates and durations in microseconds."""
        match expr:
            case ir.Literal(None):
                return lambda batch: np.broadcast_to(np.int64(NULL), batch.size)
            case ir.Literal(value) if expr.type in TO_NUMBER:
                if abs(number := TO_NUMBER[expr.type](value)) <= LARGEST:
                    return lambda batch: np.broadcast_to(np.int64(number), batch.size)
            case ir.Column() if field := self._held(expr, Role.NUMBER):
                return lambda batch: batch.column(field.alias)
            case ir.Call(function, (left, right)) if function is SUBTRACT:
                dates = left.type is right.type is Type.TIMESTAMP
                if dates and (end := self.numbers(left)) and (start := self.numbers(right)):
                    return lambda batch: _subtract(end(batch), start(batch))
            case ir.Case(branches, default):
                if cases := self._case(branches, default):
                    return partial(_once, expr, cases)
        return None

    def _case(
        self, branches: tuple[tuple[ir.Expr, ir.Expr], ...], default: ir.Expr
    ) -> Vector | None:
        if not branches:
            return self.numbers(default)
        test, value = branches[0]
        mask = self.mask(self.statistics.refine(condition_of(test, self.schema)))
        if mask and (then := self.numbers(value)) and (rest := self._case(branches[1:], default)):
            return lambda batch: np.where(mask(batch), then(batch), rest(batch))
        return None

    def coded(self, expr: ir.Expr) -> CodedVector | None:
        if isinstance(expr, ir.Literal):
            return lambda batch: Coded(np.zeros(batch.size, np.uint8), [expr.value])
        if coded := self._by_evaluation(expr):
            return coded
        if numbers := self.numbers(expr):
            return lambda batch: _distinct(numbers(batch), FROM_NUMBER.get(expr.type, int))
        return None

    def by_tag(self, expr: ir.Expr) -> tuple[Field, dict[str | None, Any]] | None:
        """For a function of one tag, its result for each stored value."""
        tag = self._held(expr, Role.TAG)
        if not tag or (stored := self.statistics.dictionary(tag)) is None:
            return None
        evaluate = meaning(expr)
        try:
            return tag, {value: evaluate({tag.name: value}) for value in (*stored, None)}
        except EvaluationError:
            return None

    def _by_evaluation(self, expr: ir.Expr) -> CodedVector | None:
        if found := self.by_tag(expr):
            return lambda batch: decode(batch, *found)
        runs = runs_of(expr)
        if runs and (date := self._held(runs.column, Role.NUMBER)):
            return lambda batch: _by_run(batch.column(date.alias), runs, expr)
        return None

    def _held(self, expr: ir.Expr, *roles: Role) -> Field | None:
        field = sole_field(expr, self.schema, *roles)
        return field if field and self.statistics.holds(field) else None


def lookup(coded: Coded, convert: Callable[[Any], Any], dtype: type) -> Array:
    table: Array = np.array([convert(value) for value in coded.values], dtype)
    return table.take(coded.codes)


def decode(batch: Batch, tag: Field, results: dict[str | None, Any]) -> Coded:
    codes, coding = batch.column(tag.alias), batch.census.codes[tag.alias]
    values = [NEW] * (1 + max([int(codes.max(initial=0)), *coding.values()]))
    values[0] = results[None]
    for value, code in coding.items():
        values[code] = results[value]
    return Coded(codes, values)


def _once(expr: ir.Expr, vector: Vector, batch: Batch) -> Array:
    """For what several measures or tests have in common, as they often do a duration."""
    if expr not in batch.computed:
        batch.computed[expr] = vector(batch)
    return batch.computed[expr]


def _among(leaf: Values, batch: Batch) -> Array:
    codes, coding = batch.column(leaf.field.alias), batch.census.codes[leaf.field.alias]
    wanted = [0 if x is None else coding[x] for x in leaf.values if x is None or x in coding]
    if 0 < len(wanted) <= FEW_VALUES:
        found: Array = reduce(operator.ior, (codes == code for code in wanted))
    else:
        table = np.zeros(max(wanted, default=0) + 2, bool)
        table[wanted] = True
        found = table.take(codes, mode="clip")
    return ~found if leaf.negated else found


def _within(numbers: Array, low: int, high: int) -> Array:
    found: Array = numbers >= low if high == LARGEST else (numbers >= low) & (numbers <= high)
    return found


def _compare(test: Callable[[Array, Array], Array], left: Array, right: Array) -> Array:
    if not right.strides[0]:  # a constant, which is far quicker to compare with as one number
        right = right[:1]
    found = test(left, right)
    found &= left != NULL
    return found if len(right) == 1 and right[0] != NULL else found & (right != NULL)


def _subtract(left: Array, right: Array) -> Array:
    difference: Array = left - right
    difference[(left == NULL) | (right == NULL)] = NULL
    return difference


def _distinct(numbers: Array, convert: Callable[[int], Any]) -> Coded:
    unique, codes = np.unique(numbers, return_inverse=True)
    return Coded(codes, [None if x == NULL else convert(x) for x in unique.tolist()])


def _by_run(dates: Array, runs: Runs, expr: ir.Expr) -> Coded:
    """Evaluates at the first date of each run that has any."""
    ordered, starts = np.sort(dates), []
    at = int(ordered.searchsorted(NULL, "right"))
    while at < len(ordered):
        starts.append(int(ordered[at]))
        at = int(ordered.searchsorted(runs.end(starts[-1])))
    evaluate, name = meaning(expr), runs.column.name
    values = [evaluate({name: date}) for date in (None, *map(from_micros, starts))]
    return Coded(np.array(starts, np.int64).searchsorted(dates, "right"), values)
