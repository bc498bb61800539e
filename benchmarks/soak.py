"""Run writers, admin readers and expiry together, and report memory and the longest command.

Rows expire as fast as they come, and the names of workers keep changing, so memory that grows
is a leak. The run fails if it does, if any process fails, or if the indexes end up with drift.
"""

import argparse
import resource
import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime
from itertools import count, cycle
from multiprocessing import get_context
from statistics import median
from typing import Any

import django
from django.conf import settings
from django.core.management import call_command
from django.db import connection
from django.test import Client
from redis import Redis

from resultql.cli.demo.history import history
from resultql.cli.local_server import LocalServer
from resultql.django_integration.conf import get_store
from resultql.storage.audit import audit
from resultql.storage.changes import Change
from resultql.storage.config import DRIVERS
from tests import settings as project

WRITERS = 2
PAGES = (
    "",
    "?_facets=True",
    "?status__exact=FAILURE",
    "?q=eu-west",
    "?q=status:FAILURE+duration>1s",
    "dashboard/",
)
# The dictionaries keep a value for a minute after its last row, so they take that long to level.
SETTLING = 60
TOLERATED_GROWTH = 1.15

type Tick = Callable[[], None]


def write(tick: Tick, number: int, rate: float) -> None:
    tasks, started = get_store().tasks, time.monotonic()
    for sent, row in enumerate(history(10**9, seed=number)):
        time.sleep(max(started + sent / rate - time.monotonic(), 0))
        task_id, now = row.pop("task_id"), datetime.now(UTC)
        row = {name: value for name, value in row.items() if value is not None}
        row |= {"date_created": now, "date_started": now, "date_done": now}
        row["worker"] = f"pod-{number}-{sent // 100}"
        tasks.write(Change(task_id, {**row, "status": "STARTED"}))
        tasks.write(Change(task_id, {"status": row["status"], "date_done": datetime.now(UTC)}))
        tick()


def read(tick: Tick) -> None:
    from django.contrib.auth.models import User

    browser = Client()
    browser.force_login(User.objects.create_superuser("soak"))
    for page in cycle(PAGES):
        if (status := browser.get(f"/admin/resultql/taskresult/{page}").status_code) != 200:
            raise RuntimeError(f"{page!r} answered {status}")
        tick()


class Actor:
    """A process that reports how often it has done its work, and its peak memory."""

    def __init__(self, work: Callable[..., None], *arguments: Any) -> None:
        context = get_context("fork")
        self.done, self.peak = context.RawValue("q"), context.RawValue("q")
        self.process = context.Process(target=work, args=(self._tick, *arguments), daemon=True)
        self.process.start()

    def _tick(self) -> None:
        self.done.value += 1
        self.peak.value = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def soak(client: Redis, seconds: float, rate: float, ttl: float) -> list[str]:
    """Returns what went wrong."""
    from resultql.django_integration.models import TaskResult

    writers = [Actor(write, number, rate / WRITERS) for number in range(WRITERS)]
    reader = Actor(read)
    actors, samples, started = [*writers, reader], [], time.monotonic()
    slow: list[int] = []  # in microseconds
    print("| Seconds | Tasks | Pages | Rows | Redis, MB | Writer, MB | Admin, MB |")
    print("|---:" * 7 + "|")
    for step in count(1):
        time.sleep(max(started + step - time.monotonic(), 0))
        # Emptied as it goes, or the log itself would look like a leak.
        entries, _ = client.pipeline().slowlog_get(-1).slowlog_reset().execute()
        slow += (entry["duration"] for entry in entries)
        used = (client.info("memory")["used_memory"], writers[0].peak.value, reader.peak.value)
        if step > 2 * ttl + SETTLING:
            samples.append(used)
        if step % max(seconds // 10, 1) == 0:
            work = (
                sum(x.done.value for x in writers),
                reader.done.value,
                TaskResult.objects.count(),
            )
            cells = (*(f"{x:,}" for x in (step, *work)), *(f"{x / 1e6:.1f}" for x in used))
            print(f"| {' | '.join(cells)} |", flush=True)
        if step >= seconds or not all(each.process.is_alive() for each in actors):
            break
    faults = ["A process failed." for each in actors if not each.process.is_alive()]
    for each in actors:
        each.process.kill()
        each.process.join()

    longest = f"{max(slow) / 1000:.1f} ms" if slow else "under 2 ms"
    over = sum(each > 10_000 for each in slow)
    print(f"\nLongest command: {longest}. Commands over 10 ms: {over}.")
    if third := len(samples) // 3:
        for name, series in zip(
            ("Redis", "Writer", "Admin"), zip(*samples, strict=True), strict=True
        ):
            growth = median(series[-third:]) / median(series[:third])
            print(f"{name} memory, last third against first, once settled: {growth - 1:+.1%}.")
            if growth > TOLERATED_GROWTH:
                faults.append(f"{name} memory grew.")
    else:
        print(f"Memory is judged only after {2 * ttl + SETTLING:g} seconds.")
    return faults + [f"Drift: {finding}" for finding in audit(get_store().tasks)]


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--seconds", type=int, default=300)
    parser.add_argument("--rate", type=float, default=1000, help="tasks a second")
    parser.add_argument("--ttl", type=float, default=30, help="RESULT_TTL, in seconds")
    parser.add_argument("--driver", choices=DRIVERS, default="indexed")
    options = parser.parse_args()
    if min(options.seconds, options.rate, options.ttl) <= 0:
        parser.error("--seconds, --rate and --ttl must be above 0")

    with LocalServer("--slowlog-log-slower-than", "2000", "--slowlog-max-len", "1024") as server:
        own = {"URL": server.url, "RESULT_TTL": options.ttl, "DRIVER": options.driver}
        common = {name: getattr(project, name) for name in dir(project) if name.isupper()}
        settings.configure(**common | {"DJANGO_CELERY_RESULTS_REDIS": own})
        django.setup()
        call_command("migrate", verbosity=0)
        connection.close()  # the reader opens its own
        client = Redis.from_url(server.url, protocol=2)
        faults = soak(client, options.seconds, options.rate, options.ttl)
    print(*faults or ["No process failed, and the indexes have no drift."], sep="\n")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
