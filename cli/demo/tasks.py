"""The shop's Celery app. Its tasks are those of the history, and only pretend to work."""

import random
import time
from typing import Any

from celery import Celery, chord, group

from .history import REGIONS, TENANTS, Job, jobs

JOBS = jobs(50)
QUEUES = sorted({job.queue for job in JOBS})
LONGEST = 3.0  # seconds

app = Celery("shop")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.set_default()  # for the admin's threads too


class PaymentError(Exception):
    pass


def _register(job: Job) -> Any:
    def work(item: int, region: str) -> dict[str, object]:
        time.sleep(min(job.seconds * random.lognormvariate(0, 0.7), LONGEST))
        if random.random() < 0.05:
            raise ConnectionError("connection reset by peer")
        if job.name.startswith("billing.") and random.random() < 0.3:
            raise PaymentError("card declined")
        return {job.subject: item, "region": region, "ok": True}

    retrying = {"autoretry_for": (ConnectionError,), "default_retry_delay": 5}
    return app.task(work, name=job.name, queue=job.queue, **retrying)


TASKS = [_register(job) for job in JOBS]
WEIGHTS = [1 / rank for rank in range(1, len(JOBS) + 1)]


def send(turn: int) -> None:
    """Mostly one task. Now and then a workflow, to see its links, or one for later, to revoke."""
    tenant = TENANTS[turn % len(TENANTS)]

    def call(task: Any) -> Any:
        signature = task.si(random.randrange(1_000_000), region=random.choice(REGIONS))
        return signature.set(headers={"tenant": tenant})

    parts = [call(TASKS[1]) for _ in range(3)]
    match turn % 25:
        case 0:
            (call(TASKS[0]) | chord(parts, call(TASKS[3]))).delay()
        case 1:
            call(TASKS[5]).apply_async(countdown=120)
        case 2:
            group(parts).delay().save()
        case _:
            call(random.choices(TASKS, WEIGHTS)[0]).delay()
