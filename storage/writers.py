"""The script calls that write to one partition, for as long as its layout stays the same."""

from collections.abc import Iterator, Mapping

from . import layout
from .keys import Partition
from .scripts import Command
from .upkeep import script_for

# For one script call, so that it does not hold Redis for long. A larger change goes alone.
STEP_CHANGES, STEP_BYTES = 16, 8192


class Writer:
    def __init__(self, ttl: int, partition: Partition, stored_layout: bytes) -> None:
        self._keys = partition.script_keys
        self._one = script_for("write", stored_layout, ttl)
        self._many = script_for("write_many", stored_layout, ttl)
        # RediSearch indexes the whole record again at each change, however small the change is.
        searched = any(isinstance(x, layout.Search) for x in layout.decode(stored_layout).indexes)
        self._step = 1 if searched else STEP_CHANGES

    def one(self, change: bytes) -> Command:
        return self._one(self._keys, change)

    def many(self, changes: Mapping[int, bytes]) -> Iterator[tuple[list[int], Command]]:
        """Calls that make the changes in their order, each with the numbers of its own."""
        steps: list[list[int]] = []
        size = 0
        for number, change in changes.items():
            if not steps or len(steps[-1]) == self._step or size + len(change) > STEP_BYTES:
                steps.append([])
                size = 0
            steps[-1].append(number)
            size += len(change)
        return ((step, self._many(self._keys, *map(changes.__getitem__, step))) for step in steps)
