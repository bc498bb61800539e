"""Entering the records that are already there in an incomplete index.

A rebuild does that, and so does the start of a partition. A partition without a layout is nearly
always new, but it may have records and have lost its layout. Only a scan of every key in Redis can
tell, and beside millions of other keys that takes seconds. So the first writer scans only a little.
If that does not settle it, the partition gets a provisional layout, whose indexes are incomplete:
writes keep them up and queries do not use them. A `Backfill` then scans the rest, enters whatever
it finds, and marks the indexes complete.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import batched, islice
from threading import Lock

import msgspec
from msgspec.structs import replace

from . import layout
from .errors import StoreError
from .keys import STALE, Partition
from .layout import Layout
from .scanning import scan_steps
from .scripts import Script, command
from .server import Server
from .upkeep import upkeep_arguments

REINDEX, RELAYOUT = Script("reindex"), Script("relayout")

REINDEX_STEP = 48
FIRST_SCAN_STEPS = 16  # shared by the partitions of a table


class _FirstLayout(Layout, frozen=True):
    """A process that does not know the added field sees an unfinished rebuild, which is safe."""

    provisional: bool = False


def first_layout(server: Server, partition: Partition, pattern: Layout) -> bytes:
    """The layout to store in a partition that has none."""
    most = max(FIRST_SCAN_STEPS // pattern.partitions, 2)
    steps = list(islice(scan_steps(server, partition, partition.records), most + 1))
    if any(steps):  # records that have lost their layout, and await a rebuild
        return _marked(pattern, complete=False).encode()
    if len(steps) <= most or not pattern.indexes:
        return _marked(pattern, complete=True).encode()
    fields = msgspec.structs.asdict(_marked(pattern, complete=False))
    return _FirstLayout(**fields, provisional=True).encode()


def is_provisional(stored_layout: bytes) -> bool:
    layout.decode(stored_layout)  # refuses a newer format
    return msgspec.json.decode(stored_layout, type=_FirstLayout).provisional


def _marked(pattern: Layout, *, complete: bool) -> Layout:
    return replace(pattern, indexes=tuple(replace(x, complete=complete) for x in pattern.indexes))


class Backfill:
    """Completes the provisional layouts among some partitions. Other processes may do so too."""

    def __init__(self, server: Server, partitions: Sequence[Partition]) -> None:
        self._server, self._partitions = server, partitions
        self._lock, self._remaining = Lock(), self._steps()

    def finish(self) -> None:
        for _ in self._steps():
            pass

    def advance(self, steps: int) -> None:
        """Take a few steps, unless another thread is doing so. After an error it starts again."""
        if not self._lock.acquire(blocking=False):
            return
        remaining, self._remaining = self._remaining, self._steps()
        try:
            with suppress(StoreError):
                for _ in islice(remaining, steps):
                    pass
                self._remaining = remaining
        finally:
            self._lock.release()

    def _steps(self) -> Iterator[None]:
        server = self._server
        for partition in self._partitions:
            read_layout = command("GET", partition.layout)
            while (stored := server.call(read_layout)) and is_provisional(stored):
                faults = server.faults
                for names in scan_steps(server, partition, partition.records):
                    reindex(server, partition, names)
                    yield
                    if server.call(read_layout) != stored:
                        break  # another process has finished, or has begun a rebuild
                # A crash or a failover can lose steps that were acknowledged.
                if faults == server.faults:
                    complete = _marked(layout.decode(stored), complete=True).encode()
                    server.call(RELAYOUT(partition.script_keys, stored, complete))


def reindex(
    server: Server,
    partition: Partition,
    names: Iterable[bytes],
    progress: Callable[[int], object] = lambda _: None,
) -> int:
    """Enter the named records in each incomplete index. Returns how many names there were."""
    rows, stored = 0, None
    for ids in batched(names, REINDEX_STEP):
        rows += len(ids)
        progress(len(ids))
        while ids and (stored := stored or server.call(command("GET", partition.layout))):
            upkeep = upkeep_arguments(partition, stored, complete_too=False)
            if (done := server.call(REINDEX(partition.script_keys, *upkeep, *ids))) == STALE:
                stored = None
            else:
                ids = ids[done:]
    return rows
