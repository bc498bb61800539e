"""Building a table's indexes anew while writers and readers carry on.

New indexes join the layout as incomplete, and from then on every write keeps them up. Once the
older records are entered too, they take the old indexes' place in one step. A rebuild that is
killed leaves an incomplete index, which no query uses and the next rebuild removes.
"""

import math
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import batched, chain

from msgspec.structs import replace

from . import layout, search
from .backfill import RELAYOUT, reindex
from .errors import ConfigError, Stale
from .keys import Partition
from .layout import AnyIndex, Layout, Search
from .record import to_bytes, to_micros, to_text
from .scripts import command
from .table import Table

UNLINK_STEP = 100

type Indexes = tuple[AnyIndex, ...]


def rebuild(table: Table, progress: Callable[[int], object] = lambda rows: None) -> int:
    """Give the table the configured driver's indexes. Returns how many records it has."""
    if obstacles := [each.value for each in search.obstacles(table.server)]:
        raise ConfigError(*obstacles)
    fresh = layout.wanted(table.config, table.schema)
    return sum(_rebuild(table, partition, fresh, progress) for partition in table.create())


def _rebuild(
    table: Table, partition: Partition, fresh: Indexes, progress: Callable[[int], object]
) -> int:
    def begin(indexes: Indexes) -> Indexes:
        ours = {index.name for index in fresh}
        return (*(x for x in indexes if x.complete and x.name not in ours), *fresh)

    def finish(indexes: Indexes) -> Indexes:
        if not all(index in indexes for index in fresh):
            raise Stale("Another rebuild has taken over from this one, or the store was emptied.")
        return tuple(replace(index, complete=True) for index in fresh)

    # A crash or a failover can lose steps that were acknowledged, so a pass must be free of them.
    server, earlier, faults = table.server, list[AnyIndex](), None
    while faults != server.faults:
        faults = server.faults
        earlier += _edit_layout(table, partition, begin)
        _remove_retired(table, partition)
        rows = _fill(table, partition, fresh, progress)
        if faults == server.faults:
            _edit_layout(table, partition, finish)
    _remove_retired(table, partition)
    if any(index.in_records for index in earlier):  # their fields are still in the records
        reindex(
            table.server, partition, chain.from_iterable(table.scan(partition, partition.records))
        )
    return rows


def _fill(
    table: Table, partition: Partition, fresh: Indexes, progress: Callable[[int], object]
) -> int:
    rows = reindex(table.server, partition, _oldest_first(table, partition), progress)
    for index in fresh:
        if isinstance(index, Search):
            search.SearchKeys(table, partition, index).prepare(patience=math.inf)
    return rows


def _edit_layout(table: Table, partition: Partition, edit: Callable[[Indexes], Indexes]) -> Indexes:
    """Returns the indexes that it had before."""
    while True:
        stored = table.server.call(command("GET", partition.layout))
        if stored is None:
            raise Stale("The store was emptied during the rebuild.")
        before = layout.decode(stored)
        after = Layout.of(before.partitions, edit(before.indexes))
        if table.server.call(RELAYOUT(partition.script_keys, stored, after.encode())):
            return before.indexes


def _oldest_first(table: Table, partition: Partition) -> Iterator[bytes]:
    """Rows of an age then share a page, so date ranges skip pages and expiry empties them whole.

    SQLite sorts in a temporary file, which keeps memory flat.
    """
    date = table.schema.order
    with closing(sqlite3.connect("")) as sorter:
        sorter.execute("CREATE TABLE found (date, id)")
        for names in table.scan(partition, partition.records):
            rows = table.get_many([*map(to_text, names)], (date,))
            dated = [(row[date] and to_micros(row[date]), to_bytes(id)) for id, row in rows.items()]
            sorter.executemany("INSERT INTO found VALUES (?, ?)", dated)
        for _, id in sorter.execute("SELECT DISTINCT date, id FROM found ORDER BY date, id"):
            yield id


def _remove_retired(table: Table, partition: Partition) -> None:
    search.drop_retired(table, partition)
    for names in table.scan(partition, partition.indexes):
        # Read after the scan step, so that it knows of any index whose keys that step found.
        (current,) = table.layouts([partition])
        live = {index.name.encode() for index in current.indexes} if current else set()
        retired = (partition.indexes + x for x in names if x.partition(b":")[0] not in live)
        for keys in batched(retired, UNLINK_STEP):
            table.server.call(command("UNLINK", *keys))
