"""Cutting off work that takes too long, whichever server or library it is waiting for."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager


class CutOff(KeyboardInterrupt):
    """On this, psycopg cancels its query, and no `except Exception` gets in the way."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raises `CutOff` in the block after this long. Zero means no limit."""
    expired = False

    def expire(*_: object) -> None:
        nonlocal expired
        expired = True
        raise CutOff

    signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    except Exception as error:
        if expired:  # Native code may report the interruption as an error of its own.
            raise CutOff from error
        raise
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
