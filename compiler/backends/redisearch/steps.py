"""The plans that send FT.SEARCH."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from resultql.storage.record import Row, to_text
from resultql.storage.schema import Field
from resultql.storage.search import SearchKeys

from ... import ir
from ...execution import printing
from ...execution.catch_up import confirm_dictionaries
from ...execution.operators import Plan, Runner
from ...optimizer.predicates import Condition
from ...optimizer.statistics import Statistics
from . import paging
from .queries import both, negate, number, present


def count(indexes: Sequence[SearchKeys], queries: Sequence[str]) -> list[int]:
    each = ([answer.total for answer in keys.search(queries)] for keys in indexes)
    return [*map(sum, zip(*each, strict=True))]


def _sent(keys: SearchKeys, query: str, limit: int) -> str:
    live = both(query, "@deadline:[<now> +inf]")
    options = f"NOCONTENT LIMIT 0 {limit} DIALECT 2 TIMEOUT 0"
    return f"FT.SEARCH {to_text(keys.stem)} '{live}' {options}"


@dataclass(eq=False, kw_only=True)
class SearchIds(Plan):
    """Ids in the order of a number or date, within each value of a tag if one comes first."""

    reads_index = True
    rows_can_move = True

    indexes: Sequence[SearchKeys]
    condition: Condition
    queries: list[str]  # one, or one for each value of the tag
    tag: ir.SortKey | None
    field: Field
    key: ir.SortKey  # over that field
    whole: bool  # it will be read to the end
    caveats: tuple[str, ...]

    def run(self, run: Runner) -> Iterator[Row]:
        skip, (key,) = self.skipped, self.columns
        for query in self.queries:
            if skip and (rows := count(self.indexes, [query])[0]) <= skip:
                skip -= rows
                continue
            yield from ({key: to_text(id)} for id in islice(self._ids(query, skip), skip, None))
            skip = 0

    def _ids(self, query: str, skip: int) -> Iterator[bytes]:
        down, nullable = self.key.descending, self.field.nullable
        if nullable and self.key.nulls_first:
            yield from self._nulls(query)
        dated = both(query, present(self.field)) if nullable else query
        attribute, size = number(self.field), self._size(skip)
        walks = [paging.walk(keys, dated, attribute, down, size) for keys in self.indexes]
        yield from (id for _, id in heapq.merge(*walks, reverse=down))
        if nullable and not self.key.nulls_first:
            yield from self._nulls(query)

    def _nulls(self, query: str) -> Iterable[bytes]:
        query, down = both(query, negate(present(self.field))), self.key.descending
        return heapq.merge(*(paging.tied(x, query, down) for x in self.indexes), reverse=down)

    def _size(self, skip: int) -> int:
        return paging.STEP if self.whole else min(skip + int(self.rows) + 8, paging.STEP)

    def title(self) -> str:
        order = printing.sort_keys([key for key in (self.tag, self.key) if key])
        return f"Search{printing.where(self.condition, 'for')}, by {order}"

    def notes(self) -> list[str]:
        sort = f"SORTBY {number(self.field)} {'DESC' if self.key.descending else 'ASC'}"
        first = [_sent(self.indexes[0], x, self._size(self.skipped)) for x in self.queries[:1]]
        notes = [f"{each} {sort} WITHSORTKEYS" for each in first]
        if self.tag:
            notes.append(f"and so on for each of {len(self.queries):,} values in turn")
        return [*notes, *self.caveats]


@dataclass(eq=False, kw_only=True)
class SearchCounts(Plan):
    reads_index = True

    indexes: Sequence[SearchKeys]
    condition: Condition
    query: ir.Aggregate
    statistics: Statistics
    queries: dict[str, str]  # by measure; one that no row can meet has none

    def run(self, run: Runner) -> Iterator[Row]:
        counts = zip(self.queries, count(self.indexes, [*self.queries.values()]), strict=True)
        confirm_dictionaries(self.statistics)
        yield dict.fromkeys(self.query.output, 0) | dict(counts)

    def title(self) -> str:
        tested = printing.where(self.condition, "for")
        return f"Search totals give {printing.summary(self.query)}{tested}"

    def notes(self) -> list[str]:
        return [_sent(self.indexes[0], query, 0) for query in self.queries.values()]
