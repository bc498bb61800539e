"""RediSearch: FT.SEARCH over encoded tags, numbers and trigrams.

It stands in front of a driver's other backends, so that when one of their plans is chosen because
the index could not be used, EXPLAIN can say so.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from ...execution.operators import Assumption, Plan
from ..base import Backend, Selection, Summary
from .offers import Offers, terms

_offers = lru_cache(maxsize=4)(Offers)  # the planner asks twice about an aggregate


@dataclass(frozen=True)
class RediSearch(Backend):
    others: tuple[Backend, ...]
    trigrams: bool  # use it for substrings
    values: bool = False  # use it for tags, dates and counts by themselves too
    standby: tuple[Backend, ...] = ()  # offered only for what it does not answer in full

    def select(self, selection: Selection) -> Iterator[Plan]:
        seeks = self.trigrams and terms(selection.condition, selection.statistics)
        if not seeks and not self.values:
            yield from (plan for each in self.others for plan in each.select(selection))
            return
        offers = _offers(selection.statistics)
        found = [*offers.by_trigrams(selection)] if seeks else []
        found += offers.by_values(selection) if self.values else ()
        answered = any(each.exact and each.order == selection.order for each in found)
        answered &= not selection.columns or selection.statistics.schema.key in selection.columns
        answered &= Assumption.FEW_CHANGES not in selection.distrusted
        for backend in self._backends(offers, answered):
            found += backend.select(selection)
        yield from (_explained(plan, offers) for plan in found)

    def summarize(self, summary: Summary) -> Iterator[Plan]:
        seeks = self.trigrams and terms(summary.condition, summary.statistics)
        if not seeks and not self.values:
            yield from (plan for each in self.others for plan in each.summarize(summary))
            return
        offers = _offers(summary.statistics)
        if seeks:
            offers.trigram_filter(summary.condition)  # for its reasons
        trusted = Assumption.FEW_CHANGES not in summary.selection.distrusted
        if counts := self.values and trusted and offers.counts(summary):
            yield counts
        for backend in self._backends(offers, answered=bool(counts)):
            yield from (_explained(plan, offers) for plan in backend.summarize(summary))

    def _backends(self, offers: Offers, answered: bool) -> tuple[Backend, ...]:
        return self.others + (self.standby if offers.counters_hold and not answered else ())


def _explained(plan: Plan, offers: Offers) -> Plan:
    plan.remarks = [f"Search index passed over: {reason}" for reason in offers.reasons]
    return plan
