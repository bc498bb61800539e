"""What selections and summaries share: the batches of rows that meet a condition."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ... import costs, printing
from ...conditions import EVERYTHING, Condition, Interval, Leaf, Test, all_of, conjuncts, leaves
from ...plans import Plan
from .reading import BLOCK_ROWS, Batch, Reader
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
        ranges = [part for part in conjuncts(self.condition) if isinstance(part, Interval)]
        for batch in self.reader.batches():
            blocks = [
                block
                for block in batch.blocks
                if all(_overlaps(each, *block.bounds[each.field.alias]) for each in ranges)
            ]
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


def _overlaps(interval: Interval, least: int, greatest: int) -> bool:
    return interval.low <= greatest and least <= interval.high


def scan_cost(reader: Reader, condition: Condition, share: float = 1) -> float:
    """Of testing this share of the blocks that the condition's date ranges leave."""
    statistics = reader.statistics
    ranges = all_of(part for part in conjuncts(condition) if isinstance(part, Interval))
    rows = min(statistics.estimate(ranges) + BLOCK_ROWS, statistics.rows) * share
    return reader.cost(rows / max(statistics.rows, 1)) + rows * sum(
        map(_test_cost, leaves(condition))
    )


def _test_cost(leaf: Leaf) -> float:
    if isinstance(leaf, Test) and not needle_of(leaf.expr):
        return costs.COLUMN_COMPUTE
    return costs.COLUMN_TEST
