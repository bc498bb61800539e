"""Batches that are bounded in bytes as well as in length, as one result may take megabytes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

BATCH_BYTES = 4 * 2**20


def bounded[T](
    items: Iterable[T], length: int, size_of: Callable[[T], int], size: int = BATCH_BYTES
) -> Iterator[list[T]]:
    """Like `itertools.batched`, but a batch also ends before it would grow larger than `size`.

    An item that is larger by itself goes alone.
    """
    batch: list[T] = []
    total = 0
    for item in items:
        own = size_of(item)
        if batch and total + own > size:
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += own
        if len(batch) == length:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def text_size(row: Mapping[str, Any]) -> int:
    """The characters in a row's texts, which are the only values that can be large."""
    return sum([len(value) for value in row.values() if isinstance(value, str)])
