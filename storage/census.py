"""What the planner learns of a table before it chooses, normally in one round trip."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from . import layout
from .errors import Refused, Stale
from .journal import Position
from .keys import Partition
from .layout import Layout, Ledger
from .ledger import NULL, Located, Window, code_and_count
from .record import to_bytes, to_text
from .scripts import Argument, Script
from .table import Table

CENSUS, SWEEP = Script("census"), Script("sweep")

# A reader removes at most this many pages of expired rows, and leaves the rest to later ones.
SWEEP_STEPS = 16

type Wanted = Mapping[str, Collection[str] | None]  # by tag alias, some values or all


@dataclass
class Census:
    """One partition. What follows `ledger` describes that, its complete ledger, if it has one."""

    partition: Partition
    layout: Layout | None = None
    position: Position | None = None  # the end of the journal
    ledger: Ledger | None = None
    atomic: bool = True  # False if a dictionary was too large to read in one step
    now: int = 0  # by Redis's clock, in milliseconds
    overdue: bool = False  # the counts and sets may still hold expired rows
    rows: int = 0
    extent: Window | None = None
    windows: Sequence[int] = ()
    # Rows by alias and value. A value stays, with no rows, for a minute after its last has gone.
    counts: dict[str, dict[str | None, int]] = field(default_factory=dict)


def take_census(table: Table, windows: Sequence[Window], tags: Wanted) -> list[Census]:
    found = _ask(table, windows, tags)
    if any(x.layout and x.layout.indexes and not x.layout.indexes[0].complete for x in found):
        with suppress(Refused):  # a user who may not write still gets right answers
            table.finish_backfill()
            found = _ask(table, windows, tags)
    if overdue := [each for each in found if each.overdue]:
        with suppress(Refused):  # a user who may not write still gets right answers
            steps = [SWEEP(each.partition.script_keys) for each in overdue] * SWEEP_STEPS
            last = table.server.run(steps)[-len(overdue) :]
            found = _ask(table, windows, tags)
            if not any(last):  # what has fallen due since did so during this query
                for each in found:
                    each.overdue = False
    return found


def _ask(table: Table, windows: Sequence[Window], tags: Wanted) -> list[Census]:
    found = [Census(partition) for partition in table.partitions]
    question: list[Argument] = [len(windows), *(bound for window in windows for bound in window)]
    for alias, values in tags.items():
        question.append(alias)
        question += ["from", 0] if values is None else [len(values), *map(to_bytes, values)]
    pending = [(each, list(tags), question) for each in found]
    while pending:
        calls = [CENSUS(each.partition.script_keys, *asked) for each, _, asked in pending]
        replies, answered, pending = table.server.run(calls), pending, []
        for (each, aliases, _), reply in zip(answered, replies, strict=True):
            if cursors := _absorb(each, aliases, reply):
                rest = [part for alias in cursors for part in (alias, "from", cursors[alias])]
                pending.append((each, list(cursors), [0, *rest]))
    if any(each.layout and each.layout.partitions != len(found) for each in found):
        raise Stale("The store was made anew with another number of partitions.")
    return found


def _absorb(census: Census, aliases: list[str], reply: list[Any]) -> dict[str, bytes]:
    """Returns the cursor of each dictionary that has more to read."""
    if census.ledger:
        if reply[2:3] != [census.ledger.name.encode()]:
            raise Stale("An index was replaced while it was being read.")
        census.atomic = False
    elif reply:
        census.layout = layout.decode(reply[0])
        if indexes := census.layout.indexes:
            census.position = Position(Located(census.partition, indexes[0]), reply[1])
        if len(reply) > 2:
            name, census.now, overdue, census.rows, first, last, census.windows = reply[2:-1]
            ledgers = (each for each in census.layout.indexes if isinstance(each, Ledger))
            census.ledger = next(each for each in ledgers if each.name == name.decode())
            census.overdue = overdue > 0
            census.extent = first and (int(float(first)), int(float(last)))
    if not census.ledger:
        return {}
    cursors = {}
    for alias, (cursor, values, entries) in zip(aliases, reply[-1], strict=True):
        counts = census.counts.setdefault(alias, {})
        for stored, entry in zip(values, entries, strict=True):
            if entry is not None:
                counts[None if stored == NULL else to_text(stored)] = code_and_count(entry)[1]
        if cursor != b"0":
            cursors[alias] = cursor
    return cursors
