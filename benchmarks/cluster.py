"""Compare one server with a three-node cluster: the spread of rows, and the cost of fan-out."""

import argparse
import time
from collections.abc import Callable
from itertools import batched
from statistics import median

import django
from django.conf import settings
from django.db.models import Count
from django.test import override_settings
from redis.crc import key_slot

from resultql.cli.demo.history import history
from resultql.cli.local_server import LocalServer
from resultql.django_integration.conf import get_store
from resultql.storage.census import take_census
from resultql.storage.changes import Change
from resultql.storage.table import PIPELINE
from tests.integration.operations.deployments import Cluster, connect

DAY = 86_400


def load(size: int) -> str:
    """With deadlines, as under Celery's defaults. Returns an id."""
    for rows in batched(history(size), PIPELINE):
        changes = [Change(row.pop("task_id"), row, lifetime=DAY) for row in rows]
        get_store().tasks.write_many(changes)
    return changes[0].id


def milliseconds(work: Callable[[], object], repetitions: int = 21) -> float:
    samples = []
    for _ in range(repetitions):
        started = time.perf_counter()
        work()
        samples.append(time.perf_counter() - started)
    return median(samples) * 1000


def timings(task_id: str) -> dict[str, float]:
    from resultql.django_integration.models import TaskResult

    tasks, results = get_store().tasks, TaskResult.objects
    newest, failed = results.order_by("-date_done"), results.filter(status="FAILURE")
    work: dict[str, Callable[[], object]] = {
        "Read by id": lambda: tasks.get(task_id),
        "Write": lambda: tasks.write(Change(task_id, {"retries": 1})),
        "Count of one status": failed.count,
        "Newest 100": lambda: list(newest[:100]),
        "Newest 100 of one status": lambda: list(failed.order_by("-date_done")[:100]),
        "Count by task name": lambda: list(results.values("task_name").annotate(Count("pk"))),
    }
    return {name: milliseconds(each) for name, each in work.items()}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.cluster", description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--partitions", type=int, default=16)
    options = parser.parse_args()
    settings.configure(INSTALLED_APPS=["resultql.django_integration"], USE_TZ=True)
    django.setup()

    with (
        LocalServer() as server,
        override_settings(DJANGO_CELERY_RESULTS_REDIS={"URL": server.url}),
    ):
        single = timings(load(options.rows))
        print(f"Bytes per result: {connect(server).info()['used_memory'] / options.rows:,.0f}")
    with Cluster([]) as cluster:
        own = {"URL": cluster.start().url, "PARTITIONS": options.partitions}
        with override_settings(DJANGO_CELERY_RESULTS_REDIS=own):
            spread = timings(load(options.rows))
            counted = take_census(get_store().tasks, (), {})
            nodes = [0] * len(cluster.nodes)
            for each in counted:
                nodes[cluster.owner(key_slot(each.partition.layout))] += each.rows
            sizes = [each.rows for each in counted]
            print(f"Rows per partition: {min(sizes):,} to {max(sizes):,}. Per node: {nodes}.")
            started = time.perf_counter()
            cluster.move(key_slot(counted[0].partition.layout))
            print(f"Moving one partition: {time.perf_counter() - started:.2f} s\n")
    print("| Work | One server, ms | Cluster, ms |\n|---|---:|---:|")
    for name in single:
        print(f"| {name} | {single[name]:.2f} | {spread[name]:.2f} |")


if __name__ == "__main__":
    main()
