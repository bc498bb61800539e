"""The script calls that write to one partition, for as long as its layout stays the same."""

from collections.abc import Iterator, Mapping

from . import layout
from .batches import bounded
from .keys import Partition
from .scripts import Command, Script
from .upkeep import upkeep_arguments

WRITE = Script("write")

# For one script call, so that it does not hold Redis for long. A larger change goes alone.
STEP_CHANGES, STEP_BYTES = 16, 8192


class Writer:
    """Its calls are to be sent by `Receipts`, which adds their last arguments."""

    def __init__(self, ttl: int, sharded: bool, partition: Partition, stored_layout: bytes) -> None:
        self._keys = partition.script_keys
        self._upkeep = upkeep_arguments(partition, stored_layout, ttl, sharded)
        # RediSearch indexes the whole record again at each change, however small the change is.
        searched = any(isinstance(x, layout.Search) for x in layout.decode(stored_layout).indexes)
        self._step = 1 if searched else STEP_CHANGES

    def one(self, change: bytes) -> Command:
        return WRITE(self._keys, *self._upkeep, change)

    def many(self, changes: Mapping[int, bytes]) -> Iterator[tuple[list[int], Command]]:
        """Calls that make the changes in their order, each with the numbers of its own."""
        for step in bounded(changes, self._step, lambda number: len(changes[number]), STEP_BYTES):
            yield step, WRITE(self._keys, *self._upkeep, *map(changes.__getitem__, step))
