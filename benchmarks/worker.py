"""A real Celery worker for a subject, and its tasks."""

import multiprocessing
import os
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from celery import shared_task
from celery.exceptions import SecurityWarning
from celery.signals import worker_ready

from .subjects import Subject

PROCESSES = multiprocessing.get_context("spawn")


@shared_task
def add(x: int, y: int) -> int:
    return x + y


@shared_task
def clock() -> float:
    """Pauses so that the caller is already waiting when the result is stored."""
    time.sleep(0.02)
    return time.time()


@contextmanager
def running(
    subject: Subject, broker: str, prepare: Callable[[], None] | None = None
) -> Iterator[int]:
    """Gives the id of the worker's process, in which `prepare` is called first."""
    ready = PROCESSES.Event()
    process = PROCESSES.Process(target=_work, args=(subject, broker, ready, prepare))
    process.start()
    try:
        if not ready.wait(60):
            raise RuntimeError(f"The worker for {subject.title} did not start.")
        yield process.pid
    finally:
        process.kill()
        process.join()


def _work(subject: Subject, broker: str, ready: Any, prepare: Callable[[], None] | None) -> None:
    os.environ["C_FORCE_ROOT"] = "1"
    warnings.simplefilter("ignore", SecurityWarning)  # about being root
    app = subject.set_up(broker)
    if prepare:
        prepare()
    worker_ready.connect(lambda **_: ready.set(), weak=False)
    alone = {f"without_{chatter}": True for chatter in ("gossip", "mingle", "heartbeat")}
    app.Worker(hostname=subject.key, pool="solo", quiet=True, loglevel="ERROR", **alone).start()
