"""The shop's Celery app. Its tasks are those of the history, and only pretend to work."""

import random
import time
from typing import Any

from celery import Celery, chord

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


def send_something() -> None:
    """Mostly one task. Now and then one for later, to revoke, or a chord, to see the links."""
    tenant, luck = random.choice(TENANTS), random.random()

    def call(task: Any) -> Any:
        signature = task.si(random.randrange(1_000_000), region=random.choice(REGIONS))
        return signature.set(headers={"tenant": tenant})

    if luck < 0.04:
        parts = [call(TASKS[1]) for _ in range(3)]
        (call(TASKS[0]) | chord(parts, call(TASKS[3]))).delay()
    else:
        task = random.choices(TASKS, [1 / rank for rank in range(1, len(TASKS) + 1)])[0]
        call(task).apply_async(countdown=120 if luck < 0.08 else None)
