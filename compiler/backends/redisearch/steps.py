"""The plans that send FT.SEARCH."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from resultql.storage.record import LARGEST, Row, to_text
from resultql.storage.schema import Field
from resultql.storage.search import SearchKeys

from ... import ir
from ...execution import printing
from ...execution.operators import Plan, Runner
from ...optimizer.predicates import EVERYTHING, Condition
from . import paging
from .queries import both, negate, number, present


def count(indexes: Sequence[SearchKeys], queries: Sequence[str]) -> list[int]:
    each = ([answer.total for answer in keys.search(queries)] for keys in indexes)
    return [*map(sum, zip(*each, strict=True))]


def _sent(keys: SearchKeys, query: str, limit: int) -> str:
    live = both(query, "@deadline:[<now> +inf]")
    options = f"NOCONTENT LIMIT 0 {limit} DIALECT 2 TIMEOUT 0"
    return f"FT.SEARCH {to_text(keys.stem)} '{live}' {options}"


def _for(condition: Condition) -> str:
    return "" if condition == EVERYTHING else f" for {printing.condition(condition)}"


@dataclass(eq=False, kw_only=True)
class SearchIds(Plan):
    """Ids in the order of a number or date, within each value of a tag if one comes first."""

    reads_index = True

    indexes: Sequence[SearchKeys]
    condition: Condition
    queries: list[str]  # one, or one for each value of the tag
    tag: ir.SortKey | None
    field: Field
    key: ir.SortKey  # over that field
    skip: int
    whole: bool  # it will be read to the end
    caveats: tuple[str, ...]

    def run(self, run: Runner) -> Iterator[str]:
        skip = self.skip
        for query in self.queries:
            if skip and (rows := count(self.indexes, [query])[0]) <= skip:
                skip -= rows
                continue
            yield from map(to_text, islice(self._ids(query, skip), skip, None))
            skip = 0

    def _ids(self, query: str, skip: int) -> Iterator[bytes]:
        down, nullable = self.key.descending, self.field.nullable
        if nullable and self.key.nulls_first:
            yield from self._nulls(query)
        dated = both(query, present(self.field)) if nullable else query
        walks = [
            paging.walk(
                keys, dated, number(self.field), down, self._size(skip), self._end(keys, dated)
            )
            for keys in self.indexes
        ]
        yield from (id for _, id in heapq.merge(*walks, reverse=down))
        if nullable and not self.key.nulls_first:
            yield from self._nulls(query)

    def _nulls(self, query: str) -> Iterable[bytes]:
        query, down = both(query, negate(present(self.field))), self.key.descending
        return heapq.merge(*(paging.tied(x, query, down) for x in self.indexes), reverse=down)

    def _size(self, skip: int) -> int:
        return paging.STEP if self.whole else min(skip + int(self.rows) + 8, paging.STEP)

    def _end(self, keys: SearchKeys, query: str) -> int:
        """A caller who touches each row moves it to the end, and must not meet it again there."""
        if self.key.descending or not self.whole:
            return LARGEST
        (answer,) = keys.search([query], 1, number(self.field), "DESC")
        return answer.hits[0][0] if answer.hits else LARGEST

    def title(self) -> str:
        order = printing.sort_keys([key for key in (self.tag, self.key) if key])
        return f"Search{_for(self.condition)}, by {order}"

    def notes(self) -> list[str]:
        sort = f"SORTBY {number(self.field)} {'DESC' if self.key.descending else 'ASC'}"
        first = [_sent(self.indexes[0], x, self._size(self.skip)) for x in self.queries[:1]]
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
    queries: dict[str, str]  # by measure; one that no row can meet has none

    def run(self, run: Runner) -> Iterator[Row]:
        counts = zip(self.queries, count(self.indexes, [*self.queries.values()]), strict=True)
        yield dict.fromkeys(self.query.output, 0) | dict(counts)

    def title(self) -> str:
        return f"Search totals give {printing.summary(self.query)}{_for(self.condition)}"

    def notes(self) -> list[str]:
        return [_sent(self.indexes[0], query, 0) for query in self.queries.values()]


@dataclass(eq=False, kw_only=True)
class PassedOver(Plan):
    """Does nothing. It is there for EXPLAIN to say why an index was not used."""

    place = "memory"

    reasons: list[str]

    def run(self, run: Runner) -> Iterable[Any]:
        return run(self.inputs[0])

    def title(self) -> str:
        return "Search index passed over"

    def notes(self) -> list[str]:
        return self.reasons
