"""Columns: pages of dictionary codes, numbers and text, read in blocks and scanned with NumPy.

Redis only hands over strings, so no command is long. The blocks are cached, and each query checks
their versions, so it reads again only those that changed and never sees a stale one.
"""

from collections.abc import Iterator

from ...execution.operators import Plan
from ..base import Access, Backend, Selection, Summary
from .grouping import column_summary
from .selecting import column_selection


class Columns(Backend):
    def select(self, selection: Selection) -> Iterator[Access]:
        if selection.statistics.ledgers:
            yield column_selection(selection)

    def summarize(self, summary: Summary) -> Iterator[Plan]:
        if summary.statistics.ledgers and (plan := column_summary(summary)):
            yield plan
