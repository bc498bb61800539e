"""What selections and summaries share: the batches of rows that meet a condition."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from ...execution import printing
from ...execution.operators import Plan
from ...optimizer import costs
from ...optimizer.predicates import (
    EVERYTHING,
    Condition,
    Interval,
    Leaf,
    Test,
    all_of,
    conjuncts,
    leaves,
)
from .blocks import BLOCK_ROWS
from .reading import Batch, Reader, overlap
from .texts import needle_of
from .vectors import Vector


@dataclass(eq=False, kw_only=True)
class ColumnScan(Plan):
    place = "memory"
    reads_index = True

    reader: Reader
    condition: Condition
    mask: Vector

    def candidates(self) -> Iterator[Batch]:
        """Without the blocks whose bounds rule them out."""
        schema = self.reader.statistics.schema
        ranges = {x.field.alias: (x.low, x.high) for x in _ranges(self.condition)}
        window = ranges.get(schema.by_name[schema.order].alias)
        for batch in self.reader.batches(window):
            blocks = batch.blocks
            for alias, wanted in ranges.items():
                blocks = [block for block in blocks if overlap(block.bounds[alias], wanted)]
            if blocks:
                yield replace(batch, blocks=blocks)

    def matching(self, batch: Batch) -> Batch:
        batch = self.reader.with_memos(batch).unexpired()
        return batch if self.condition == EVERYTHING else batch.where(self.mask(batch))

    def tested(self) -> str:
        everything = self.condition == EVERYTHING
        return "" if everything else f" where {printing.condition(self.condition)}"

    def notes(self) -> list[str]:
        texts = dict.fromkeys(field.name for field in self.reader.memos.values())
        with_text = f", with the text of {', '.join(texts)}" if texts else ""
        return [f"HGETALL blocks, then MGET the pages of each that is not cached{with_text}"]


def _ranges(condition: Condition) -> list[Interval]:
    return [part for part in conjuncts(condition) if isinstance(part, Interval)]


def scan_cost(reader: Reader, condition: Condition, share: float = 1) -> float:
    """Of testing this share of the blocks that the condition's date ranges leave."""
    statistics, ranges = reader.statistics, _ranges(condition)

    def left_by(parts: Iterable[Interval]) -> float:
        return min(statistics.share(all_of(parts)) + BLOCK_ROWS / max(statistics.rows, 1), 1)

    dated = left_by(each for each in ranges if each.field.name == statistics.schema.order)
    tested, each_row = share * left_by(ranges), sum(map(_test_cost, leaves(condition)))
    return reader.cost(dated, tested) + tested * statistics.rows * each_row


def _test_cost(leaf: Leaf) -> float:
    if isinstance(leaf, Test) and not needle_of(leaf.expr):
        return costs.COLUMN_COMPUTE
    return costs.COLUMN_TEST
