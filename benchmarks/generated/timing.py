"""Timing templates on both stores, and checking that the answers agree."""

import gc
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from statistics import median
from typing import Any

from django.core.paginator import Page
from django.db.models import Model, QuerySet

from ..answers import differences
from ..internals import empty_cache, forget_searches
from ..subjects import SHARED, Subject
from ..time_limit import CutOff, time_limit
from .queries import Query, Template
from .stores import Stores

COLD_REPETITIONS, WARM_REPETITIONS = 3, 5  # at most


@dataclass(frozen=True)
class Limits:
    budget: float  # seconds after which a template is not repeated again
    timeout: float  # seconds after which one query is cut off


@dataclass(frozen=True)
class Attempt:
    """One query on one store. If it was cut off, `seconds` is a lower bound."""

    seconds: float
    answer: Any = None
    cut_off: bool = False
    error: str | None = None


@dataclass
class Series:
    """The times of the repetitions of a template. Both stores got the same parameters in each."""

    queries: list[Query] = field(default_factory=list)
    our_times: list[float] = field(default_factory=list)
    peer_times: list[float] = field(default_factory=list)
    cut_off: bool = False
    fault: str | None = None

    @property
    def ours(self) -> float:
        return median(self.our_times)

    @property
    def peer(self) -> float:
        return median(self.peer_times)

    @property
    def ratio(self) -> float:
        """How many times faster ResultQL is."""
        return self.peer / self.ours

    @property
    def typical_query(self) -> Query:
        """The repetition that took ResultQL its median time."""
        ranked = sorted(zip(self.our_times, self.queries, strict=True), key=lambda pair: pair[0])
        return ranked[len(ranked) // 2][1]


@dataclass(frozen=True)
class Measurement:
    template: Template
    cold: Series
    warm: Series

    @property
    def fault(self) -> str | None:
        return self.cold.fault or self.warm.fault


def measure(stores: Stores, templates: list[Template], limits: Limits) -> Iterator[Measurement]:
    """All cold runs come first, so that nothing empties the cache between the warm ones."""
    gc.freeze()
    colds = [_repeat(stores, template, limits, cold=True) for template in templates]
    for template, cold in zip(templates, colds, strict=True):
        if not cold.cut_off:
            _attempt(stores.ours, template.query("warm-up", stores.samples), limits.timeout)
        yield Measurement(template, cold, _repeat(stores, template, limits, cold=False))


def _repeat(stores: Stores, template: Template, limits: Limits, *, cold: bool) -> Series:
    series = Series()
    for number in range(COLD_REPETITIONS if cold else WARM_REPETITIONS):
        query = template.query(f"{'cold' if cold else 'warm'} {number}", stores.samples)
        stores.write_task()
        if cold:
            empty_cache()
        else:
            forget_searches()  # A word from a short list may have been drawn before.
        ours = _attempt(stores.ours, query, limits.timeout)
        peer = _attempt(stores.peer, query, limits.timeout)
        series.queries.append(query)
        series.our_times.append(ours.seconds)
        series.peer_times.append(peer.seconds)
        series.cut_off |= ours.cut_off or peer.cut_off
        if fault := _fault(ours, peer):
            series.fault = f"{fault}\n  {query}"
        if fault or sum(series.our_times + series.peer_times) > limits.budget:
            break
    stores.remove_written_tasks()
    return series


def _attempt(subject: Subject, query: Query, timeout: float) -> Attempt:
    run = query.bind(subject.model)
    try:
        with time_limit(timeout):
            started = time.perf_counter()
            result = run()
            seconds = time.perf_counter() - started
    except CutOff:
        subject.settle()
        return Attempt(timeout, cut_off=True)
    except Exception as error:
        return Attempt(timeout, error=f"{subject.title} raised {error!r:.300}")
    return Attempt(seconds, _comparable(result))


def _fault(ours: Attempt, peer: Attempt) -> str | None:
    if ours.error or peer.error or ours.cut_off or peer.cut_off:
        return ours.error or peer.error
    if found := next(differences(ours.answer, peer.answer), None):
        return f"ResultQL has {found[0]!r:.200} where SQL has {found[1]!r:.200}"
    return None


def _comparable(result: Any) -> Any:
    """Plain data, which is the same whichever model gave the result."""
    match result:
        case Page():
            return [result.paginator.count, _comparable(list(result))]
        case QuerySet():
            rows = _comparable(list(result))
            return rows if result.ordered else sorted(rows, key=repr)
        case Model():
            return {name: value for name, value in vars(result).items() if name in SHARED}
        case dict():
            return {name: _comparable(value) for name, value in result.items()}
        case list() | tuple():
            return [_comparable(each) for each in result]
        case datetime():
            return result.astimezone(UTC)
        case Decimal():
            return float(result)
    return result
