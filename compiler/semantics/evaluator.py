"""The reference evaluator: the plainest interpreter of a query over lists of rows.

It defines the right answer for every plan, and its operators run whatever a plan keeps in memory.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched, chain, islice
from typing import Any

from resultql.storage.batches import bounded, text_size
from resultql.storage.record import Row

from .. import ir
from ..errors import TooLarge
from ..limits import MAX_SORTED_ROWS
from .aggregates import Accumulator
from .scalars import meaning

SORT_STEP = 5000  # rows that are taken in at a time


def evaluate(query: ir.Relation, tables: Mapping[str, Iterable[Row]]) -> list[Row]:
    if isinstance(query, ir.Scan):
        return list(tables[query.schema.name])
    return list(apply(query, [evaluate(each, tables) for each in inputs_of(query)]))


def inputs_of(query: ir.Relation) -> tuple[ir.Relation, ...]:
    if isinstance(query, ir.Combine):
        return query.inputs
    return (query.input,) if isinstance(query, ir.Unary) else ()


def apply(operator: ir.Relation, inputs: Sequence[Iterable[Row]]) -> Iterable[Row]:
    """One operator's rows, given those of its inputs."""
    rows = inputs[0]
    match operator:
        case ir.Filter(_, predicate):
            return filter(meaning(predicate), rows)
        case ir.Project(_, columns):
            each = [(name, meaning(expr)) for name, expr in columns]
            return ({name: value(row) for name, value in each} for row in rows)
        case ir.Aggregate():
            return aggregate(rows, operator)
        case ir.Distinct():
            return distinct(rows, operator.expressions)
        case ir.Sort(_, keys):
            return sort(rows, keys)
        case ir.Limit(_, count, offset):
            return islice(rows, offset, None if count is None else offset + count)
        case ir.Combine():
            return combine(inputs, operator)
    raise NotImplementedError(type(operator).__name__)


class Groups:
    """The groups of an Aggregate as they are gathered: a list of accumulators for each key."""

    def __init__(self, query: ir.Aggregate) -> None:
        self._names = list(query.output)
        self.by_key: dict[tuple[Any, ...], list[Accumulator]] = defaultdict(
            lambda: [Accumulator(measure) for _, measure in query.measures]
        )
        if not query.keys:
            self.by_key[()]  # the one group exists even without rows

    def rows(self) -> Iterator[Row]:
        for key, accumulators in self.by_key.items():
            values = (*key, *[each.result() for each in accumulators])
            yield dict(zip(self._names, values, strict=True))


def aggregate(rows: Iterable[Row], query: ir.Aggregate) -> Iterator[Row]:
    keys = [meaning(expr) for _, expr in query.keys]
    measures = [(meaning(each.where), meaning(each.argument)) for _, each in query.measures]
    groups = Groups(query)
    for row in rows:
        accumulators = groups.by_key[tuple([key(row) for key in keys])]
        for accumulator, (where, argument) in zip(accumulators, measures, strict=True):
            if where(row) and (value := argument(row)) is not None:
                accumulator.add(value)
    yield from groups.rows()


def distinct(rows: Iterable[Row], on: Sequence[ir.Expr]) -> Iterator[Row]:
    keys = [meaning(expr) for expr in on]
    seen = set()
    for row in rows:
        if (key := tuple([each(row) for each in keys])) not in seen:
            seen.add(key)
            yield row


def sort(rows: Iterable[Row], keys: Sequence[ir.SortKey], keep: int | None = None) -> list[Row]:
    """A stable sort. With `keep`, only that many first rows, in memory proportional to it."""
    kept: list[Row] = []
    for more in batched(rows, SORT_STEP) if keep is None else bounded(rows, SORT_STEP, text_size):
        kept += more
        if keep is not None and len(kept) > 2 * keep:
            kept = _sorted(kept, keys)[:keep]
        if len(kept) > MAX_SORTED_ROWS and (keep is None or keep > MAX_SORTED_ROWS):
            raise TooLarge(
                f"At most {MAX_SORTED_ROWS:,} rows can be sorted in memory. "
                "Narrow the query, slice it, or drop its ordering."
            )
    return _sorted(kept, keys)[:keep]


def _sorted(rows: list[Row], keys: Sequence[ir.SortKey]) -> list[Row]:
    for key in reversed(keys) if len(rows) > 1 else ():
        rows = _sort_by(rows, key)
    return rows


def precedes(row: Row, other: Row, keys: Sequence[ir.SortKey]) -> bool:
    """Whether `row` sorts before `other`, and does not merely tie with it."""
    return sort([other, row], keys)[0] is not other


def _sort_by(rows: list[Row], key: ir.SortKey) -> list[Row]:
    values = list(map(meaning(key.expr), rows))
    nulls = [at for at, value in enumerate(values) if value is None]
    others = [at for at, value in enumerate(values) if value is not None]
    others.sort(key=values.__getitem__, reverse=key.descending)
    return [rows[at] for at in (nulls + others if key.nulls_first else others + nulls)]


def combine(inputs: Sequence[Iterable[Row]], query: ir.Combine) -> Iterator[Row]:
    def as_tuples(rows: Iterable[Row], source: ir.Relation) -> Iterator[tuple[Any, ...]]:
        return (tuple([row[name] for name in source.output]) for row in rows)

    first, *others = map(as_tuples, inputs, query.inputs, strict=True)
    result: Iterable[tuple[Any, ...]] = chain(first, *others)
    if query.op is ir.SetOp.UNION:
        result = dict.fromkeys(result)
    elif query.op is not ir.SetOp.UNION_ALL:
        result = dict.fromkeys(first)
        for other in map(set, others):
            result = [row for row in result if (row in other) == (query.op is ir.SetOp.INTERSECT)]
    for values in result:
        yield dict(zip(query.output, values, strict=True))
