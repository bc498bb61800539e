"""How long rows and chords last, by one app's settings."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from celery import states
from celery.exceptions import ImproperlyConfigured

from resultql.storage.changes import Lifetime
from resultql.storage.store import Store
from resultql.storage.table import Table

UNFINISHED = timedelta(days=7).total_seconds()


@dataclass(frozen=True)
class Expiry:
    """In seconds. 0 means never."""

    results: float
    failures: float
    chords: float

    @classmethod
    def of(cls, conf: Any, expires: Any) -> Self:
        results = _seconds("result_expires", expires, 0.0)
        failures, chords = (
            _seconds(name, conf.get(name), results)
            for name in ("result_failure_expires", "result_chord_expires")
        )
        return cls(results, failures, chords)

    def lifetime(self, state: str, eta: datetime | None = None) -> float | Lifetime:
        seconds = self.failures if state == states.FAILURE else self.results
        if not seconds:
            return Lifetime.FOREVER
        if state in states.READY_STATES:
            return seconds
        delay = max((eta - datetime.now(UTC)).total_seconds(), 0) if eta else 0
        return delay + max(seconds, UNFINISHED)

    def clean(self, store: Store) -> None:
        """Remove the finished rows and the groups that are too old, whatever their deadlines."""
        for state in states.READY_STATES:
            if isinstance(seconds := self.lifetime(state), float):
                _remove_older(store, store.tasks, seconds, state)
        if self.results:
            _remove_older(store, store.groups, self.results)


def _remove_older(store: Store, table: Table, seconds: float, state: str | None = None) -> None:
    from resultql.compiler import ir, mutations  # brings in NumPy, which workers do without

    scan = ir.Scan(table.schema)
    now = datetime.now(UTC)
    cutoff = ir.Literal(now - timedelta(seconds=min(seconds, now.timestamp())))
    where: ir.Expr = ir.Compare(ir.Op.LT, scan.column("date_done"), cutoff)
    if state:
        where = ir.And((ir.Compare(ir.Op.EQ, scan.column("status"), ir.Literal(state)), where))
    mutations.delete(store, table, where)


def _seconds(name: str, value: Any, default: float) -> float:
    if value is None:
        return default
    try:
        seconds = value.total_seconds() if isinstance(value, timedelta) else float(value)
        if 0 <= seconds < 1e11:
            return seconds
    except TypeError, ValueError:
        pass
    raise ImproperlyConfigured(
        f"{name} must be a number of seconds, a timedelta, or 0 for never, not {value!r}."
    )
