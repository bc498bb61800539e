"""What the latest searches of text found in each cached block.

A page and its count test the same text, and so do the ten or so queries of an admin page. The
findings belong to one version of a block, so they go when it changes or leaves the cache.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from resultql.storage.ledger import REMEMBERED_SEARCHES

from ... import ir

if TYPE_CHECKING:
    from resultql.storage.arrow import Array
    from resultql.storage.block_batches import Piece
    from resultql.storage.blocks import Cells

UNTESTED, FAILED, PASSED = 0, 1, 2


@lru_cache(maxsize=REMEMBERED_SEARCHES)
def findings(tests: ir.Expr) -> WeakKeyDictionary[Cells, Array]:
    """For each block, the verdict on each of its rows."""
    return WeakKeyDictionary()


def passing(
    pieces: Sequence[Piece], tests: ir.Expr, search: Callable[[list[Piece]], Array]
) -> list[Piece]:
    """The rows that pass. `search` is given those that are untested, and tells their addresses."""
    import numpy as np

    known = findings(tests)
    verdicts = [
        known.setdefault(cells := piece.block.cells, np.zeros(cells.size, np.uint8)).copy()
        for piece in pieces
    ]
    untested = [
        (piece.where(each == UNTESTED), each) for piece, each in zip(pieces, verdicts, strict=True)
    ]
    if untested := [(piece, each) for piece, each in untested if piece.size]:
        found = np.sort(search([piece for piece, _ in untested]))
        for piece, each in untested:
            each[... if piece.mask is None else piece.mask] = FAILED
            each[piece.block.rows_at(found)] = PASSED
            known[piece.block.cells] = each
    narrowed = (x.where(each == PASSED) for x, each in zip(pieces, verdicts, strict=True))
    return [piece for piece in narrowed if piece.size]
