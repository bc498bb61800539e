"""How long rows and chords last, by one app's settings."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from celery import states
from celery.exceptions import ImproperlyConfigured

from resultql.storage.changes import Lifetime

UNFINISHED = timedelta(days=7).total_seconds()


@dataclass(frozen=True)
class Expiry:
    """In seconds. 0 means never."""

    results: float
    failures: float
    chords: float | None  # None for as long as an unfinished task

    @classmethod
    def of(cls, conf: Any, expires: Any) -> Self:
        results = _seconds("result_expires", expires) or 0.0
        failures = _seconds("result_failure_expires", conf.result_failure_expires)
        chords = _seconds("result_chord_expires", conf.result_chord_expires)
        return cls(results, results if failures is None else failures, chords)

    def lifetime(self, state: str, eta: datetime | None = None) -> float | Lifetime:
        seconds = self.failures if state == states.FAILURE else self.results
        if not seconds:
            return Lifetime.FOREVER
        if state in states.READY_STATES:
            return seconds
        delay = max((eta - datetime.now(UTC)).total_seconds(), 0) if eta else 0
        return delay + max(seconds, UNFINISHED)

    def chord_lifetime(self, eta: datetime | None = None) -> float:
        """From now, for a chord that has a member due at `eta`."""
        if self.chords is not None:
            return self.chords
        lifetime = self.lifetime(states.PENDING, eta)
        return 0.0 if isinstance(lifetime, Lifetime) else lifetime


def _seconds(name: str, value: Any) -> float | None:
    if value is None:
        return None
    try:
        seconds = value.total_seconds() if isinstance(value, timedelta) else float(value)
        if 0 <= seconds < 1e11:
            return seconds
    except TypeError, ValueError:
        pass
    raise ImproperlyConfigured(
        f"{name} must be a number of seconds, a timedelta, or 0 for never, not {value!r}."
    )
