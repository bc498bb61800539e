"""Measure a task from `delay()` to its stored result, beside Celery's own Redis backend.

Each backend has a Redis for its results, a publisher and a real worker, and the broker is another
Redis. The backends take turns. In a turn the publisher sends a batch while the worker is paused,
and then the worker runs it, so that neither is timed while the other competes for a processor.
"""

import argparse
import os
import signal
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count
from multiprocessing.queues import Queue
from statistics import median
from typing import Any, NamedTuple

from celery import shared_task
from celery.signals import task_postrun, task_prerun

from resultql.cli.local_server import LocalServer

from . import worker
from .subjects import OnRedis, ResultQL, Stock

LONGEST_TURN = 120  # seconds


@shared_task
def send_invoice(customer: int, currency: str) -> dict[str, Any]:
    return {"customer": customer, "total": f"{customer % 997}.50 {currency}"}


class Turn(NamedTuple):
    """What one task cost in a turn, in microseconds."""

    delay: float
    worker: float
    redis_cpu: float


TITLES = Turn("Time of `delay()`, µs", "Worker's time, µs", "CPU of the results' Redis, µs")


def set_up_publisher(subject: OnRedis, broker: str) -> None:
    subject.set_up(broker).set_default()


def publish(tasks: int) -> float:
    """Returns the seconds that it took."""
    started = time.perf_counter()
    for customer in range(tasks):
        send_invoice.delay(customer, currency="EUR")
    return time.perf_counter() - started


def instrument_worker(names: int, tasks: int, durations: Queue[float]) -> None:
    """Have the worker go by `names` names in rotation, and report the seconds of each batch."""
    numbers, number, started = count(), 0, 0.0

    def before(task: Any, **_: Any) -> None:
        nonlocal number, started
        number = next(numbers)
        task.request.hostname = f"celery@worker-{number % names:04}"
        if number % tasks == 0:
            started = time.perf_counter()

    def after(**_: Any) -> None:
        if number % tasks == tasks - 1:
            durations.put(time.perf_counter() - started)

    task_prerun.connect(before, weak=False)
    task_postrun.connect(after, weak=False)


class Deployment(NamedTuple):
    """One backend's server and processes."""

    subject: OnRedis
    publisher: ProcessPoolExecutor
    worker_pid: int
    durations: Queue[float]
    tasks: int  # in a turn

    def take_turn(self) -> Turn:
        before = self._redis_cpu()
        os.kill(self.worker_pid, signal.SIGSTOP)
        publishing = self.publisher.submit(publish, self.tasks).result(LONGEST_TURN)
        os.kill(self.worker_pid, signal.SIGCONT)
        working = self.durations.get(timeout=LONGEST_TURN)
        seconds = (publishing, working, self._redis_cpu() - before)
        return Turn(*(each / self.tasks * 1e6 for each in seconds))

    def _redis_cpu(self) -> float:
        used = self.subject.redis.info("cpu")
        return float(used["used_cpu_user"] + used["used_cpu_sys"])

    def redis_memory(self) -> int:
        self.subject.tidy()
        return self.subject.memory()


@contextmanager
def deployed(subject: OnRedis, broker: str, names: int, tasks: int) -> Iterator[Deployment]:
    durations = worker.PROCESSES.Queue()
    prepare = partial(instrument_worker, names, tasks, durations)
    with (
        subject.serve(None),
        worker.running(subject, broker, prepare) as pid,
        ProcessPoolExecutor(1, worker.PROCESSES, set_up_publisher, (subject, broker)) as publisher,
    ):
        publisher.submit(publish, 0).result()  # A subject cannot be pickled once it has connected.
        yield Deployment(subject, publisher, pid, durations, tasks)


def measure(names: int, tasks: int, turns: int) -> dict[str, list[float]]:
    """For each figure, ResultQL's and then the stock backend's. Times are medians of the turns."""
    with ExitStack() as stack:
        broker = stack.enter_context(LocalServer()).url
        both = [stack.enter_context(deployed(x(), broker, names, tasks)) for x in (ResultQL, Stock)]
        for each in both:
            each.take_turn()  # This one connects, and loads the scripts.
        before = [each.redis_memory() for each in both]
        taken = zip(*([each.take_turn() for each in both] for _ in range(turns)), strict=True)
        medians = [map(median, zip(*own, strict=True)) for own in taken]
        figures = {title: pair for title, *pair in zip(TITLES, *medians, strict=True)}
        figures["Memory of the results' Redis, bytes"] = [
            (each.redis_memory() - used) / (turns * tasks)
            for each, used in zip(both, before, strict=True)
        ]
    return figures


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.task_life", description=__doc__)
    parser.add_argument("--tasks", type=int, default=1000, help="in each turn")
    parser.add_argument("--turns", type=int, default=11)
    parser.add_argument("--worker-names", type=int, nargs="+", default=[4, 5000])
    options = parser.parse_args()
    print("| Worker names | For each task | ResultQL | Stock | Ratio |\n|---:|---|---:|---:|---:|")
    for names in options.worker_names:
        for title, (ours, stock) in measure(names, options.tasks, options.turns).items():
            print(f"| {names:,} | {title} | {ours:,.0f} | {stock:,.0f} | {ours / stock:.2f}× |")


if __name__ == "__main__":
    main()
