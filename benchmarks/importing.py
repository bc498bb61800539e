"""Time the import from django-celery-results on PostgreSQL, against the Redis peer's."""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from io import StringIO
from typing import Any

import django
from django.conf import settings
from django.core.management import call_command

from resultql.cli.local_server import LocalServer

from . import timing, worker
from .dataset import Dataset
from .subjects import SQL, RedisPeer, ResultQL, Subject


def in_a_process(*call: Any) -> Any:
    with ProcessPoolExecutor(1, worker.PROCESSES) as process:
        return process.submit(*call).result()


def run_import(subject: Subject, source: SQL, rows: int) -> float:
    apps = [source.django_app, subject.django_app]
    settings.configure(
        INSTALLED_APPS=apps, USE_TZ=True, **source.django_settings(), **subject.django_settings()
    )
    django.setup()
    started = time.perf_counter()
    call_command("celery_results_redis_import", stdout=StringIO())
    seconds = time.perf_counter() - started
    model = django.apps.apps.get_model(subject.django_app.partition(".")[0], "TaskResult")
    if (imported := model.objects.count()) != rows:
        raise RuntimeError(f"{subject.title} imported {imported:,} of {rows:,} results.")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.importing", description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    rows, source = parser.parse_args().rows, SQL()
    with source.serve(None), LocalServer() as broker:
        in_a_process(
            timing.prepare, source, Dataset("steady", rows, datetime.now(UTC)), broker.url, None
        )
        for subject in (ResultQL(), RedisPeer()):
            with subject.serve(None):
                print(f"{subject.title}: {in_a_process(run_import, subject, source, rows):.1f} s")


if __name__ == "__main__":
    main()
