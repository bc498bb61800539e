"""Large results, and a bound on the memory that handling them may take."""

import tracemalloc
from contextlib import contextmanager

from tests.rows import load, task

MEGABYTE = 2**20


@contextmanager
def memory_below(megabytes):
    tracemalloc.start()
    try:
        yield
        peak = tracemalloc.get_traced_memory()[1] / MEGABYTE
        assert peak < megabytes, f"The peak was {peak:.0f} MB."
    finally:
        tracemalloc.stop()


def load_large(store, rows):
    for number in range(rows):
        load(store, [task(f"t{number:03}", number, result=f"{number:03}".ljust(MEGABYTE, "x"))])
