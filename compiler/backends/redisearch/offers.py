"""What the search index can do for one query, and why not more."""

from collections.abc import Iterator
from functools import cache, cached_property, partial

from resultql.storage.errors import ConfigError, Refused
from resultql.storage.layout import TRIGRAMS, Search
from resultql.storage.schema import Field, Role
from resultql.storage.search import Obstacle, SearchKeys, State, obstacles

from ... import ir
from ...execution import printing
from ...execution.operators import Plan
from ...optimizer import costs
from ...optimizer.predicates import NOTHING, Condition, Leaf, Values, all_of, leaves, restrict
from ...optimizer.statistics import Statistics
from ...semantics import evaluator
from ..base import Selection, Summary, counts_rows
from . import paging
from .queries import MAX_NESTING, Speller, both, nesting, term_of
from .steps import SearchCounts, SearchIds, count

PATIENCE = 1.0  # seconds that a query waits for an index which it has had to declare
REBUILD = "run celery_results_redis_rebuild_index"


class Offers:
    """Asks whether the index is ready when it is made."""

    def __init__(self, statistics: Statistics) -> None:
        self.statistics, self.schema, table = statistics, statistics.schema, statistics.table
        self.indexes = [SearchKeys(table, *each) for each in statistics.complete(Search)]
        self.reasons: dict[str, None] = {}
        self.counters_hold = True
        self._hits = cache(partial(count, self.indexes))
        if why := self._not_ready():
            self.indexes, self.reasons[why] = [], None

    def _not_ready(self) -> str | None:
        if not self.indexes:
            stored = any(each.layout for each in self.statistics.census)
            return f"there is none: {REBUILD}" if stored else "nothing has been stored yet"
        if self.statistics.table.server.clustered:
            return Obstacle.CLUSTER.value
        try:
            states = [keys.prepare(PATIENCE) for keys in self.indexes]
        except (ConfigError, Refused) as error:
            known = [each.value for each in obstacles(self.statistics.table.server)]
            return " ".join(known) or str(error)
        if any(keys.evicted for keys in self.indexes):
            self.counters_hold = False
            self.reasons[f"the counters include records that were evicted: {REBUILD}"] = None
        return next((state.value for state in states if state is not State.READY), None)

    @cached_property
    def speller(self) -> Speller:
        return Speller(self.schema, self.indexes[0].index)

    def trigram_filter(self, condition: Condition) -> tuple[Condition, int] | None:
        """A superset of the condition that uses trigrams, and its rows, if they are few enough."""
        if not self.indexes:
            return None
        speller, most = self.speller, self.statistics.table.config.search_max_candidates
        for field, needle in terms(condition, self.statistics):
            if field.alias not in speller.index.texts:
                self.reasons[f"it has no trigrams of {field.name}: {REBUILD}"] = None
            elif len(needle) < 3:
                self.reasons[f"{printing.literal(needle)} has fewer than three characters"] = None
        pushed, _ = self._pushed(condition, trigrams=True)
        if not any(map(speller.by_trigrams, leaves(pushed))):
            return None
        (hits,) = self._hits((speller.query(pushed),))
        if hits > most:
            self.reasons[f"{hits:,} rows have the trigrams; SEARCH_MAX_CANDIDATES is {most:,}"] = (
                None
            )
            return None
        return pushed, hits

    def by_trigrams(self, selection: Selection) -> Iterator[Plan]:
        if found := self.trigram_filter(selection.condition):
            caveat = (
                f"a superset; texts of more than {self.speller.index.longest:,} characters "
                "(SEARCH_MAX_TEXT) have no trigrams, so their rows are always fetched"
            )
            _, unanswered = self._pushed(selection.condition, trigrams=False)
            yield from self._searches(selection, found[0], unanswered, found[1], caveat)

    def by_values(self, selection: Selection) -> Iterator[Plan]:
        if self.indexes:
            pushed, unanswered = self._pushed(selection.condition, trigrams=False)
            if pushed != NOTHING:
                hits = self.statistics.estimate(pushed)
                yield from self._searches(selection, pushed, unanswered, hits)

    def counts(self, summary: Summary) -> Plan | None:
        if not self.indexes or summary.keys or not all(map(counts_rows, summary.measures)):
            return None
        queries, cost = {}, costs.ROUND_TRIP * len(self.indexes)
        for name, where in zip(summary.query.output, summary.wheres, strict=True):
            pushed, unanswered = self._pushed(all_of([summary.condition, where]), trigrams=False)
            if unanswered:
                return None
            if pushed != NOTHING:
                queries[name] = self.speller.query(pushed)
                cost += costs.SEARCH_START * len(self.indexes)
                cost += costs.SEARCH_HIT * self.statistics.estimate(pushed)
        return SearchCounts(
            indexes=self.indexes,
            condition=summary.condition,
            query=summary.query,
            statistics=self.statistics,
            columns=summary.columns,
            queries=queries,
            rows=1,
            cost=cost,
        )

    def _pushed(self, condition: Condition, trigrams: bool) -> tuple[Condition, tuple[Leaf, ...]]:
        condition = all_of([condition])
        if too_deep := nesting(condition) > MAX_NESTING:
            self.reasons[f"the filter is nested more than {MAX_NESTING} levels deep"] = None

        def supported(leaf: Leaf) -> object:
            spelt = self.speller.exactly(leaf) or (trigrams and self.speller.by_trigrams(leaf))
            return spelt and not too_deep

        return restrict(condition, supported)

    def _searches(
        self,
        selection: Selection,
        pushed: Condition,
        unanswered: tuple[Leaf, ...],
        hits: float,
        *caveats: str,
    ) -> Iterator[Plan]:
        """One in date order, and one that takes a tag's values in turn if the order starts so."""
        order, query, exact = selection.order, self.speller.query(pushed), not unanswered
        ways: list[tuple[ir.SortKey | None, list[str]]] = [(None, [query])]
        if order and (values := self._values_in_order(order[0])):
            ways.append((order[0], [both(query, self.speller.query(each)) for each in values]))
        for tag, queries in ways:
            field, key, followed = self._number_order(order[bool(tag) :])
            sorted_by = bool(tag) + followed
            in_order = sorted_by == len(order)
            read = selection.needed(hits, in_order=in_order or sorted_by > 0, all_match=exact)
            if tag and not in_order:  # a value's rows are all read, to be sorted
                read = min(read + hits / len(queries), hits)
            skip = selection.offset if exact and in_order and sorted_by else 0
            searches = max(len(queries) * read / max(hits, 1), 1) + read // paging.STEP
            yield SearchIds(
                indexes=self.indexes,
                condition=pushed,
                queries=queries,
                tag=tag,
                field=field,
                key=key,
                columns=frozenset({self.schema.key}),
                order=order[:sorted_by],
                exact=exact,
                unanswered=unanswered,
                skipped=skip,
                whole=selection.limit is None or not (in_order or sorted_by),
                caveats=caveats,
                rows=max(read - skip, 0),
                cost=searches * len(self.indexes) * (costs.ROUND_TRIP + costs.SEARCH_START)
                + hits * costs.SEARCH_HIT
                + read * costs.SEARCH_ID,
            )

    def _field(self, key: ir.SortKey) -> Field | None:
        return self.schema.by_name[key.expr.name] if isinstance(key.expr, ir.Column) else None

    def _values_in_order(self, key: ir.SortKey) -> list[Values]:
        tag = self._field(key)
        if not tag or tag.role is not Role.TAG or tag.alias not in self.speller.index.tags:
            return []
        rows = ({tag.name: value} for value in self.statistics.dictionary(tag) or ())
        return [Values(tag, frozenset({row[tag.name]})) for row in evaluator.sort(rows, [key])]

    def _number_order(self, order: tuple[ir.SortKey, ...]) -> tuple[Field, ir.SortKey, int]:
        """What to sort by, and how many of the keys that follows: a number, then the id alike."""
        first, second = (*map(self._field, order[:2]), None, None)[:2]
        if first and first.alias in self.speller.index.numbers:
            by_id = (
                second and second.role is Role.KEY and order[0].descending == order[1].descending
            )
            return first, order[0], 1 + bool(by_id)
        date = self.schema.order
        return self.schema.by_name[date], ir.SortKey(ir.Scan(self.schema).column(date), True), 0


def terms(condition: Condition, statistics: Statistics) -> list[tuple[Field, str]]:
    """What the condition seeks in the fields that `SEARCH` is for."""
    schema = statistics.schema
    found = filter(None, (term_of(leaf, schema) for leaf in leaves(condition)))
    return [(field, needle.text) for field, needle in found if field.name in TRIGRAMS[schema.name]]
