"""Reading every hit of a query in order, from a server that caps how far a LIMIT may reach.

So no step has an offset: each narrows the range of the attribute that it sorts by. A step takes
as long as it has matches, so the range's far end is kept about two steps away.
"""

from collections.abc import Iterator

from resultql.storage.errors import Refused
from resultql.storage.record import LARGEST
from resultql.storage.search import RANK, SearchKeys

from .queries import between, both

STEP = 2000

type Hit = tuple[int, bytes]  # sort key and id


def walk(
    keys: SearchKeys, query: str, attribute: str, descending: bool, size: int
) -> Iterator[Hit]:
    """By the attribute, which every hit must have, and then by id."""
    sign, direction = (-1, "DESC") if descending else (1, "ASC")
    start, width = -LARGEST, None  # positions are sort keys times the sign, so they ascend
    while start <= LARGEST:
        stop, size = LARGEST if width is None else min(start + width, LARGEST), min(size, STEP)
        narrowed = query
        if (start, stop) != (-LARGEST, LARGEST):
            narrowed = both(query, between(attribute, *sorted((sign * start, sign * stop))))
        ((total, hits),) = keys.search([narrowed], size, attribute, direction)
        hits.sort(reverse=descending)
        if len(hits) >= total:
            yield from hits
            start, width = stop + 1, 2 * (stop - start + 1) if hits else None
        elif not hits or (start == stop and attribute == RANK):
            raise Refused("RediSearch returns too few rows at a time. Raise MAXSEARCHRESULTS.")
        elif start == stop:
            yield from ((sign * start, id) for id in tied(keys, narrowed, descending))
            start, width = stop + 1, None
        else:  # the last key's rows may be only some of those that have it
            first, last = hits[0][0], hits[-1][0]
            yield from (hit for hit in hits if hit[0] != last)
            start, width = sign * last, 4 * abs(last - first)
        size *= 2


def tied(keys: SearchKeys, query: str, descending: bool) -> list[bytes]:
    """All hits, by id. RediSearch leaves ties in order of writing, which any write changes."""
    return sorted((id for _, id in walk(keys, query, RANK, False, STEP)), reverse=descending)
