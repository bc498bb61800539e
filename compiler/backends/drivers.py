"""A driver is the set of backends that the planner may use."""

from functools import cache

from .base import Backend
from .columns import Cells, Columns
from .counters import Counters
from .keyed import KeyPatterns
from .records import Records
from .redisearch import RediSearch
from .sets import SortedSets


@cache
def backends(driver: str, search: str | None) -> tuple[Backend, ...]:
    drivers: dict[str, tuple[Backend, ...]] = {
        "raw": (Records(),),
        "keyed": (Records(), KeyPatterns()),
        "indexed": (Records(), Counters(), SortedSets(), Cells(), Columns()),
        "redis_om": (Records(),),
    }
    if driver == "redis_om":
        standby = (Counters(), Cells(), Columns())
        return (RediSearch(drivers[driver], bool(search), values=True, standby=standby),)
    return (RediSearch(drivers[driver], trigrams=True),) if search else drivers[driver]
