"""A driver is the set of backends that the planner may use."""

from functools import cache

from .base import Backend


@cache
def backends(driver: str, search: str | None) -> tuple[Backend, ...]:
    # Imported here so that a process which only writes, or reads by id, never loads NumPy.
    from .columns import Columns
    from .counters import Counters
    from .records import Records
    from .sets import SortedSets

    drivers: dict[str, tuple[Backend, ...]] = {
        "raw": (Records(),),
        "indexed": (Records(), Counters(), SortedSets(), Columns()),
    }
    return drivers[driver]
