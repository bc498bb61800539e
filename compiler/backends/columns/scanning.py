"""What selections and summaries share: the batches of rows that meet a condition."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ... import costs, printing
from ...conditions import EVERYTHING, Condition, Interval, conjuncts, leaves
from ...plans import Plan
from .reading import Batch, Reader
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
                (block, memos)
                for block, memos in batch.blocks
                if all(_overlaps(each, *block.bounds[each.field.alias]) for each in ranges)
            ]
            if blocks:
                yield replace(batch, blocks=blocks)

    def matching(self, batch: Batch) -> Batch:
        batch = batch.unexpired()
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


def scan_cost(reader: Reader, condition: Condition) -> float:
    tests = sum(1 for _ in leaves(condition))
    return reader.cost() + reader.statistics.rows * tests * costs.COLUMN_TEST
