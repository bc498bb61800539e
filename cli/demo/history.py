"""A made-up past for a shop's task queue, for the demo and the benchmark."""

import json
from bisect import bisect
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import accumulate, batched
from math import cos, tau
from random import Random
from typing import NamedTuple
from uuid import UUID

from resultql.storage.changes import Change
from resultql.storage.record import Row
from resultql.storage.schema import TASKS
from resultql.storage.table import PIPELINE, Table

# An area of the shop, its queue, and what its tasks work on.
AREAS = (
    ("orders", "celery", "order"),
    ("mail", "mail", "message"),
    ("billing", "high", "invoice"),
    ("search", "celery", "product"),
    ("images", "celery", "thumbnail"),
    ("reports", "low", "report"),
    ("webhooks", "celery", "event"),
)
VERBS = ("process", "send", "sync", "check", "refresh", "export", "archive", "import")
TENANTS = ("acme", "globex", "initech", "umbrella", "hooli", "wonka")
REGIONS = ("eu", "us", "asia")
ERRORS = (
    ("builtins", "TimeoutError", "no answer after 30 seconds"),
    ("builtins", "ConnectionError", "connection reset by peer"),
    ("shop.errors", "PaymentError", "card declined"),
    ("builtins", "KeyError", "'address'"),
    ("builtins", "ValueError", "the quantity must be positive"),
    ("builtins", "PermissionError", "the token has expired"),
)
# Shares of all rows. Successes are what these and the failures leave.
RARE_STATES = {"REVOKED": 0.005, "RETRY": 0.008, "STARTED": 0.003, "PENDING": 0.004}
AT_ONCE = 24  # how many short-lived workers are alive together

_BLANK = {
    **dict.fromkeys(field.name for field in TASKS.fields),
    "content_type": "application/json",
    "content_encoding": "utf-8",
    "meta": '{"children": []}',
}


class Job(NamedTuple):
    name: str
    queue: str
    subject: str
    seconds: float  # its median duration
    periodic: str | None


def jobs(count: int) -> list[Job]:
    """The shop's tasks, the most frequent first."""
    found = []
    for rank in range(count):
        turn, place = divmod(rank, len(AREAS))
        (area, queue, subject), (edition, verb) = AREAS[place], divmod(turn, len(VERBS))
        name = f"{area}.{VERBS[verb]}_{subject}" + (f"_v{edition + 1}" if edition else "")
        periodic = f"scheduled-{area}-{VERBS[verb]}" if rank % 10 == 5 else None
        found.append(Job(name, queue, subject, 0.04 * 2.2 ** (rank * 3 % 8), periodic))
    return found


def history(
    rows: int,
    *,
    days: float = 30,
    names: int = 50,
    skew: float = 1.0,
    workers: int = 24,
    short_lived: bool = False,
    failures: float = 0.05,
    argument_length: int = 0,
    captured: bool = False,
    tenant_tag: str | None = None,
    end: datetime | None = None,
    seed: int = 0,
) -> Iterator[Row]:
    """Whole task rows in order of `date_done`, over the `days` before `end` (by default, now).

    The task of rank n has weight `1 / n**skew`. Workers last the whole time unless `short_lived`.
    Arguments are Celery's description of them, or the real ones if `captured`, and `task_kwargs` is
    padded to `argument_length` characters. With `tenant_tag`, rows have that custom tag too.
    The same parameters, `end` among them, give the same rows.
    """
    random, catalogue = Random(seed), jobs(names)
    job_odds, error_odds, tenant_odds = _zipf(names, skew), _zipf(len(ERRORS)), _zipf(len(TENANTS))
    states = ("FAILURE", *RARE_STATES, "SUCCESS")
    state_odds = list(accumulate((failures, *RARE_STATES.values())))
    start = (end or datetime.now(UTC)) - timedelta(days=days)
    parent, group, children = None, None, 0

    for number, progress in enumerate(_arrivals(rows, days, random)):
        job = catalogue[bisect(job_odds, random.random())]
        status = states[bisect(state_odds, random.random())]
        tenant = TENANTS[bisect(tenant_odds, random.random())]
        worker = random.randrange(min(workers, AT_ONCE) if short_lived else workers)
        if short_lived:
            worker += int(progress * (max(workers - AT_ONCE, 0) + 1))
        id, item = _uuid(random), random.randrange(1, 1_000_000)
        done = start + timedelta(days=days * progress)
        ran = 0 if status == "STARTED" else job.seconds * random.lognormvariate(0, 0.7)
        started = done - timedelta(seconds=ran)
        row = _BLANK | {
            "task_id": id,
            "root_id": id,
            "status": status,
            "task_name": job.name,
            "periodic_task_name": job.periodic,
            "queue": job.queue,
            "worker": f"celery@worker-{worker + 1:02}",
            "task_args": f"[{item}]" if captured else f'"({item},)"',
            "task_kwargs": _keywords(argument_length, captured, random),
            "retries": random.randint(1, 3) if status == "RETRY" or number % 61 == 60 else 0,
            "date_created": started - timedelta(seconds=random.expovariate(4)),
            "date_started": started,
            "date_done": done,
        }
        if status == "SUCCESS":
            row["result"] = f'{{"{job.subject}": {item}, "ok": true}}'
        elif status in ("FAILURE", "RETRY"):
            row |= _raised(job, *ERRORS[bisect(error_odds, random.random())])
        elif status == "REVOKED":
            row["result"] = _exception("celery.exceptions", "TaskRevokedError", "revoked")
            row["date_started"] = None
        elif status == "PENDING":
            row |= {"worker": None, "date_started": None, "date_created": done}
        if tenant_tag:
            row[tenant_tag] = tenant
        if children:
            row |= {"parent_id": parent, "root_id": parent, "group_id": group}
            children -= 1
        elif status == "SUCCESS" and random.random() < 0.01:
            parent, group, children = id, _uuid(random), random.randint(2, 8)
        yield row


def load(table: Table, rows: Iterator[Row]) -> None:
    for batch in batched(rows, PIPELINE):
        table.write_many([_creation(row, table.schema.key) for row in batch])


def _creation(row: Row, key: str) -> Change:
    return Change(
        row[key], {n: value for n, value in row.items() if n != key and value is not None}
    )


def _zipf(count: int, skew: float = 1.0) -> Sequence[float]:
    """Where to cut the interval from 0 to 1, to choose among `count` things."""
    totals = list(accumulate(rank**-skew for rank in range(1, count + 1)))
    return [total / totals[-1] for total in totals[:-1]]


def _arrivals(rows: int, days: float, random: Random) -> Iterator[float]:
    """Rising fractions of the whole time, three times as dense at a day's peak as at its trough."""
    cycles = max(round(days), 1) * tau
    for number in range(rows):
        even = (number + random.random()) / rows
        yield even + (1 - cos(even * cycles)) / cycles / 2


def _uuid(random: Random) -> str:
    return str(UUID(int=random.getrandbits(128), version=4))


def _keywords(length: int, captured: bool, random: Random) -> str:
    def spelt(keywords: dict[str, str]) -> str:
        return json.dumps(keywords if captured else repr(keywords))

    keywords = {"region": random.choice(REGIONS)}
    if length and (missing := length - len(spelt({**keywords, "note": ""}))) > 0:
        keywords["note"] = random.randbytes(missing // 2 + 1).hex()[:missing]
    return spelt(keywords)


def _exception(module: str, name: str, message: str) -> str:
    return json.dumps({"exc_type": name, "exc_message": [message], "exc_module": module})


def _raised(job: Job, module: str, name: str, message: str) -> Row:
    area, function = job.name.split(".")
    traceback = (
        "Traceback (most recent call last):\n"
        f'  File "/app/shop/{area}/tasks.py", line {20 + len(function)}, in {function}\n'
        f"    return service.handle({job.subject}_id, region=region)\n"
        f'  File "/app/shop/{area}/service.py", line {60 + len(name)}, in handle\n'
        "    response = client.submit(payload)\n"
        f"{f'{module}.{name}'.removeprefix('builtins.')}: {message}\n"
    )
    return {"result": _exception(module, name, message), "traceback": traceback, "exception": name}
