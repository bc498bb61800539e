"""DuckDB as a guest in a web process. Only a query that runs in it imports this."""

import atexit
import ctypes
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from tempfile import mkdtemp
from typing import Any

import duckdb

from ...execution.operators import Assumption, Overrun
from .terms import Parameters, Untranslatable

THREADS, MEMORY, SPILLED = 2, "256MiB", "16GiB"


@contextmanager
def session() -> Iterator[Any]:
    """A connection for one query, with temporary tables of its own."""
    try:
        with _database(os.getpid()).cursor() as connection:
            yield connection
    except (duckdb.Error, Untranslatable, OverflowError) as error:
        if isinstance(error, duckdb.FatalException | duckdb.InternalException):
            _database.cache_clear()  # DuckDB refuses all further work after these.
        raise Overrun(Assumption.DUCKDB_ANSWERS) from error


def execute(connection: Any, statement: str, parameters: Parameters, blocks: object) -> None:
    """DuckDB finds the table `blocks` among this function's variables."""
    connection.execute(statement, parameters.of(statement))


@cache
def _database(pid: int) -> Any:
    """A forked child has none of its parent's threads, so each process opens its own."""
    folder = mkdtemp(prefix="resultql-")  # Only its owner can read what is spilled there.
    atexit.register(lambda: os.getpid() == pid and shutil.rmtree(folder, ignore_errors=True))
    database = duckdb.connect(
        config={
            "threads": min(THREADS, os.process_cpu_count() or 1),
            "memory_limit": MEMORY,
            "temp_directory": folder,
            "max_temp_directory_size": SPILLED,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "lock_configuration": True,
        }
    )
    # Closing a database waits for its threads, so a child would hang on its parent's as it exits.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(database))
    return database
