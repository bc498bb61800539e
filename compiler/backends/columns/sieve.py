"""Testing tags and ranges on a block's arrays, which leaves DuckDB only the rows that pass."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, reduce
from itertools import batched

import numpy as np

from resultql.storage.arrow import Array
from resultql.storage.block_batches import Piece
from resultql.storage.block_reader import BlockReader, overlap
from resultql.storage.blocks import Block, Dictionary
from resultql.storage.schema import Field

from ...errors import EvaluationError
from ...execution.operators import Assumption, Overrun
from ...optimizer.predicates import (
    EVERYTHING,
    AllOf,
    AnyOf,
    Condition,
    Interval,
    Values,
    conjuncts,
    leaves,
)
from ...optimizer.statistics import Statistics
from ...semantics.scalars import meaning

FEW_VALUES = 6  # Up to this many comparisons are quicker than one lookup for each row.
AHEAD = 8  # blocks that are sifted before their text is asked for

type Mask = Array | bool  # True keeps every row of a block, and False none.
type Test = Callable[[Block], Mask]


def reader(statistics: Statistics) -> BlockReader:
    return BlockReader(statistics.table, statistics.ledgers, statistics.census)


def blocks(
    statistics: Statistics,
    condition: Condition,
    fields: Iterable[Field],
    later: frozenset[str] = frozenset(),
) -> Iterator[Block]:
    """The blocks whose dates may match, with these fields and with what the condition tests."""
    schema = statistics.schema
    dates = (x for x in conjuncts(condition) if isinstance(x, Interval))
    window = next(((x.low, x.high) for x in dates if x.field.name == schema.order), None)
    return reader(statistics).blocks(window, _aliases(statistics, condition, fields), later)


def pieces(statistics: Statistics, condition: Condition, fields: list[Field]) -> Iterator[Piece]:
    """Text is read last, so that a block in which no row passes costs none."""
    texts = [x for x in fields if x.has_text_column and condition != EVERYTHING]
    later, test = frozenset(x.alias for x in texts), compiled(condition, statistics)
    found = blocks(statistics, condition, [x for x in fields if x not in texts], later)
    passed = filter(None, (sifted(block, test) for block in found))
    for some in batched(passed, AHEAD if later else 1):
        yield from [piece for piece in some if later <= piece.block.aliases]
        if lacking := [piece.block for piece in some if not later <= piece.block.aliases]:
            # A block may have changed by the time that its text is read.
            widened = reader(statistics).widened(
                lacking, later | _aliases(statistics, condition, fields)
            )
            yield from filter(None, (sifted(block, test) for block in widened))


def _aliases(
    statistics: Statistics, condition: Condition, fields: Iterable[Field]
) -> frozenset[str]:
    tested = map(statistics.field_of, leaves(condition))
    return frozenset(field.alias for field in (*tested, *fields) if field)


def sifted(block: Block, test: Test) -> Piece | None:
    if isinstance(mask := test(block), bool):
        return Piece(block, None, block.cells.size) if mask and block.cells.size else None
    return Piece(block, mask, size) if (size := int(np.count_nonzero(mask))) else None


def compiled(condition: Condition, statistics: Statistics) -> Test:
    match condition:
        case AllOf(parts) | AnyOf(parts):
            tests = [compiled(part, statistics) for part in parts]
            return _junction(tests, decisive=isinstance(condition, AnyOf))
        case Interval():
            return _within(condition)
        case Values(tag, values, negated):
            return _on_tag(tag, lambda value: (value in values) != negated)
    field, evaluate = statistics.field_of(condition), meaning(condition.expr)
    assert field
    return _on_tag(field, cache(lambda value: evaluate({field.name: value}) is True))


def _junction(tests: list[Test], decisive: bool) -> Test:
    combine = np.logical_or if decisive else np.logical_and

    def test(block: Block) -> Mask:
        result: Mask = not decisive
        for each in tests:
            if (mask := each(block)) is decisive:
                return decisive
            if type(mask) is not bool:
                result = mask if type(result) is bool else combine(result, mask)
        return result

    return test


def _within(interval: Interval) -> Test:
    alias, low, high = interval.field.alias, interval.low, interval.high

    def test(block: Block) -> Mask:
        column = block.cells.numbers[alias]
        least, greatest = column.bounds
        if not overlap(column.bounds, (low, high)):
            return False
        # Null is held as a number below every bound.
        above = column.values >= low if least < low or column.has_nulls else True
        return above & (column.values <= high) if greatest > high else above

    return test


def _on_tag(tag: Field, passes: Callable[[str | None], bool]) -> Test:
    @cache
    def on_positions(dictionary: Dictionary) -> Callable[[Array], Mask]:
        try:
            verdicts = list(map(passes, dictionary.values))
        except EvaluationError:  # The planner tried every value that it knew, so this one is new.
            raise Overrun(Assumption.FEW_CHANGES) from None
        rarer = 2 * sum(verdicts) <= len(verdicts)
        if len(few := [at for at, each in enumerate(verdicts) if each == rarer]) > FEW_VALUES:
            return np.array(verdicts).take
        if not few:
            return lambda _: not rarer
        compare, combine = (np.equal, np.logical_or) if rarer else (np.not_equal, np.logical_and)
        return lambda positions: reduce(combine, [compare(positions, at) for at in few])

    def test(block: Block) -> Mask:
        positions, dictionary = block.tags[tag.alias]
        return on_positions(dictionary)(positions)

    return test
