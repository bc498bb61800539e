"""Sorted sets: one of all rows and one for each tag value, all scored by the same date."""

from collections.abc import Iterator

from ...execution.operators import Assumption, Plan
from ..base import Backend, Selection, Summary
from .counts import range_counts
from .orders import extremes, tag_order
from .shortcuts import intersections, look_ups
from .walking import walks


class SortedSets(Backend):
    def select(self, selection: Selection) -> Iterator[Plan]:
        if selection.statistics.has_sets:
            yield from walks(selection)
            yield from tag_order(selection)
            yield from intersections(selection)
            yield from look_ups(selection)

    def summarize(self, summary: Summary) -> Iterator[Plan]:
        trusted = Assumption.FEW_CHANGES not in summary.selection.distrusted
        if summary.statistics.has_sets and summary.statistics.settled and trusted:
            yield from range_counts(summary)
            yield from extremes(summary)
