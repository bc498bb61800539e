"""Compare the drivers that need no Redis module, on the same results."""

import argparse
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

import django
from django.conf import settings
from django.test import override_settings

from resultql.cli.local_server import LocalServer
from resultql.django_integration.conf import get_store
from resultql.storage.changes import Change
from tests.integration.operations.deployments import connect

from .cluster import load, milliseconds
from .operations import COMMON, RARE


def timings(task_id: str) -> dict[str, float]:
    from resultql.django_integration.models import TaskResult

    results, week = TaskResult.objects, datetime.now(UTC) - timedelta(days=7)
    named, rare = results.filter(task_name=COMMON), results.filter(task_name=RARE)
    work: dict[str, Callable[[], object]] = {
        "Write": lambda: get_store().tasks.write(Change(task_id, {"date_done": datetime.now(UTC)})),
        "Count of a common name in a week": named.filter(date_done__gte=week).count,
        "Count of a rare name in a week": rare.filter(date_done__gte=week).count,
        "Count of one queue": results.filter(queue="mail").count,
        "Newest 100 of a common name": lambda: list(named[:100]),
        "Count of one status": results.filter(status="FAILURE").count,
    }
    return {f"{name}, ms": milliseconds(each, 5) for name, each in work.items()}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.drivers", description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    rows, found = parser.parse_args().rows, {}
    settings.configure(INSTALLED_APPS=["resultql.django_integration"], USE_TZ=True)
    django.setup()
    for driver in ("indexed", "keyed", "raw"):
        with (
            LocalServer() as server,
            override_settings(DJANGO_CELERY_RESULTS_REDIS={"URL": server.url, "DRIVER": driver}),
        ):
            found[driver] = timings(load(rows))
            found[driver]["Memory per result, kB"] = (
                connect(server).info()["used_memory"] / rows / 1000
            )
    print(f"| | {' | '.join(f'`{driver}`' for driver in found)} |\n|---|{'---:|' * len(found)}")
    for name in found["raw"]:
        print(f"| {name} | {' | '.join(f'{each[name]:,.2f}' for each in found.values())} |")


if __name__ == "__main__":
    main()
