"""RediSearch: FT.SEARCH over encoded tags, numbers and trigrams.

It stands in front of a driver's other backends, so that when one of their plans is chosen because
the index could not be used, EXPLAIN can say so.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from ...execution.operators import Plan
from ..base import Access, Backend, Selection, Summary
from .offers import Offers, terms
from .steps import PassedOver

_offers = lru_cache(maxsize=4)(Offers)  # the planner asks twice about an aggregate


@dataclass(frozen=True)
class RediSearch(Backend):
    others: tuple[Backend, ...]
    trigrams: bool  # use it for substrings
    values: bool = False  # use it for tags, dates and counts by themselves too
    standby: tuple[Backend, ...] = ()  # offered only for what it does not answer in full

    def select(self, selection: Selection) -> Iterator[Access]:
        seeks = self.trigrams and terms(selection.condition, selection.statistics)
        if not seeks and not self.values:
            yield from (access for each in self.others for access in each.select(selection))
            return
        offers = _offers(selection.statistics)
        found = [*offers.by_trigrams(selection)] if seeks else []
        found += offers.by_values(selection) if self.values else ()
        answered = any(each.exact and each.sorted_by == len(selection.order) for each in found)
        for backend in self._backends(offers, answered):
            found += backend.select(selection)
        yield from (replace(access, plan=_explained(access.plan, offers)) for access in found)

    def summarize(self, summary: Summary) -> Iterator[Plan]:
        seeks = self.trigrams and terms(summary.condition, summary.statistics)
        if not seeks and not self.values:
            yield from (plan for each in self.others for plan in each.summarize(summary))
            return
        offers = _offers(summary.statistics)
        if seeks:
            offers.trigram_filter(summary.condition)  # for its reasons
        if counts := self.values and offers.counts(summary):
            yield counts
        for backend in self._backends(offers, answered=bool(counts)):
            yield from (_explained(plan, offers) for plan in backend.summarize(summary))

    def _backends(self, offers: Offers, answered: bool) -> tuple[Backend, ...]:
        return self.others + (self.standby if offers.counters_hold and not answered else ())


def _explained(plan: Plan, offers: Offers) -> Plan:
    if not offers.reasons:
        return plan
    return PassedOver(reasons=[*offers.reasons], inputs=(plan,), rows=plan.rows, cost=plan.cost)
