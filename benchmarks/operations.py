"""The operations, in the order in which they run: those that change rows come last."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import NAMESPACE_OID, uuid5
from zlib import crc32

from celery import group
from celery.app.task import Context
from django.db.models import Avg, Count, F, Max, Min, Q
from django.db.models.functions import TruncDay, TruncHour
from django.utils import timezone

from resultql.cli.demo.history import jobs

from . import worker
from .subjects import SUBJECTS
from .trial import Operation, Target, Trial


def speedup(times: float, *peers: str) -> Target:
    return Target(lambda _: f"{times:.2g}×", lambda peer: peer / times, peers or Target.peers)


QUERY = Target(lambda t: "2×" if t > 0.01 else "1×", lambda t: t / 2 if t > 0.01 else t)
PROMPT = Target(lambda _: "+1 ms", lambda stock: stock + 0.001, ("stock",))

NAMES = [job.name for job in jobs(50)]
TOP, COMMON, RARE = NAMES[0], NAMES[3], NAMES[-1]
WORKER = "celery@worker-01"
SEARCHED = ("task_name", "task_id", "status", "task_args", "task_kwargs")
COLUMNS = ("task_id", "periodic_task_name", "task_name", "date_done", "status", "worker")
FAILED, SUCCEEDED = Q(status="FAILURE"), Q(status="SUCCESS")
DURATION = F("date_done") - F("date_started")

type Condition = Q | Callable[[Trial], Q]


# Terms differ at every turn, so that no remembered search is timed.


def id_part(t: Trial) -> str:
    return t.data.ids[t.turn][-10:]


def digits(t: Trial) -> str:
    return str(412 + 37 * t.turn)


def name_part(t: Trial) -> str:
    return TOP[t.turn :]


def anywhere(term: str) -> Q:
    return Q(*((f"{field}__icontains", term) for field in SEARCHED), _connector=Q.OR)


def days(t: Trial, first: float, last: float = 0) -> Q:
    return Q(date_done__gte=t.data.ago(first), date_done__lt=t.data.ago(last))


# The ORM and the text language


def query(name: str, ask: Callable[[Trial], Any], kind: str | None = None) -> Operation:
    def run(t: Trial) -> Any:
        with t.timed():
            return ask(t)

    return Operation(name, run, QUERY, kind)


def page(rows: Any, start: int = 0) -> Any:
    return rows.count(), [(row.task_id, row.result) for row in rows[start : start + 100]]


def matching(t: Trial, where: Condition) -> Any:
    return t.results.filter(where(t) if callable(where) else where)


def listing(name: str, where: Condition, kind: str | None = None) -> Operation:
    return query(f"List, {name}", lambda t: page(matching(t, where)), kind)


def sorting(name: str, where: Condition, *order: Any) -> Operation:
    return query(f"Sort, {name}", lambda t: page(matching(t, where).order_by(*order)), "scan")


def grouping(name: str, where: Condition, *keys: Any, value: Any = None) -> Operation:
    def ask(t: Trial) -> Any:
        named = {f"key{n}": F(key) if isinstance(key, str) else key for n, key in enumerate(keys)}
        groups = matching(t, where).values(**named).annotate(value=value or Count("*")).order_by()
        return {tuple(row[key] for key in named): row["value"] for row in groups}

    return query(name, ask)


def language(name: str, text: Callable[[Trial], str], where: Condition, kind: str) -> Operation:
    """The peers are asked the same with `filter()`."""
    return query(
        name, lambda t: page(t.results.search(text(t)) if t.ours else matching(t, where)), kind
    )


def by_id(t: Trial) -> Any:
    with t.timed(20):
        return [t.results.get(task_id=id).result for id in t.data.ids[t.turn :: 13][:20]]


def checksum(rows: Any) -> int:
    return sum(crc32(row.task_id.encode()) for row in rows.iterator())


QUERIES = [
    Operation("Get by id", by_id, QUERY),
    listing("newest first", Q()),
    listing("one status", FAILED, "broad"),
    listing("the commonest status", SUCCEEDED, "broad"),
    listing("two tags", FAILED & Q(task_name=COMMON)),
    listing("two common tags", SUCCEEDED & Q(task_name=TOP), "broad"),
    listing("OR of tags", FAILED | Q(task_name=COMMON), "broad"),
    listing("NOT of a tag", ~SUCCEEDED, "broad"),
    listing("substring in five fields, one match", lambda t: anywhere(id_part(t)), "search"),
    listing("substring in five fields, 1% match", lambda t: anywhere(digits(t)), "search"),
    listing("substring in five fields, a common name", lambda t: anywhere(name_part(t)), "search"),
    grouping("Count by status", Q(), "status"),
    grouping("Count by name and status", Q(), "task_name", "status"),
    grouping("Count failures by worker", FAILED, "worker"),
    grouping("Count by hour, one day", lambda t: days(t, 1), TruncHour("date_done")),
    grouping("Count by day and status", Q(), TruncDay("date_done"), "status"),
    grouping(
        "Mean duration by name, one day",
        lambda t: SUCCEEDED & days(t, 1),
        "task_name",
        value=Avg(DURATION),
    ),
    grouping("Mean duration by name", SUCCEEDED, "task_name", value=Avg(DURATION)),
]

WIDER_QUERIES = [
    listing("one day", lambda t: days(t, 15, 14)),
    listing("one status in a week", lambda t: FAILED & days(t, 7), "broad"),
    listing("three tags, rare", Q(status="REVOKED", task_name=RARE, worker=WORKER)),
    listing("no such name", Q(task_name="no.such_task")),
    listing("two tags that never meet", Q(status="PENDING", worker=WORKER)),
    listing("a tag is not null", Q(periodic_task_name__isnull=False), "broad"),
    listing("25 names", Q(task_name__in=NAMES[1::2]), "broad"),
    listing("5,000 ids", lambda t: Q(task_id__in=t.data.ids[:5000])),
    listing("prefix of a name", Q(task_name__startswith="billing."), "scan"),
    listing("prefix of an id", lambda t: Q(task_id__startswith=digits(t)), "scan"),
    listing("substring, no match", lambda t: anywhere(f"absent{t.turn}"), "search"),
    listing(
        "substring in a third of the kwargs",
        lambda t: Q(task_kwargs__contains="{'region': 'asia"[t.turn :]),
        "scan",
    ),
    listing(
        "substring in a day's tracebacks",
        lambda t: FAILED & days(t, 1) & Q(traceback__icontains="Error: card declined"[t.turn :]),
    ),
    query("Page in the middle", lambda t: page(t.results.all(), t.data.size // 2)),
    query(
        "Page in the middle, two tags",
        lambda t: page(t.results.filter(SUCCEEDED, task_name=TOP), t.data.size // 10),
        "broad",
    ),
    query("Sort, oldest created first", lambda t: page(t.results.order_by("date_created"))),
    sorting("failures by name", FAILED, "task_name", "-date_done"),
    sorting("slowest successes", SUCCEEDED, DURATION.desc(), "-date_done"),
    query("Exists, two tags", lambda t: t.results.filter(FAILED, task_name=RARE).exists()),
    query(
        "First and last date of a name",
        lambda t: t.results.filter(task_name=COMMON).aggregate(Min("date_done"), Max("date_done")),
    ),
    query(
        "Distinct workers",
        lambda t: set(t.results.order_by().values_list("worker", flat=True).distinct()),
        "scan",
    ),
    query("iterator(), one day", lambda t: checksum(t.results.filter(days(t, 15, 14)))),
]

LANGUAGE = [
    language(
        "Text, two tags",
        lambda _: f"status:failure name:{COMMON}",
        FAILED & Q(task_name=COMMON),
        "tags",
    ),
    language(
        "Text, wildcard, OR and NOT",
        lambda _: f"name:billing.* (status:RETRY OR status:FAILURE) -worker:{WORKER}",
        Q(task_name__startswith="billing.", status__in=["RETRY", "FAILURE"]) & ~Q(worker=WORKER),
        "scan",
    ),
    language(
        "Text, a tag and a word",
        lambda t: f"status:FAILURE {digits(t)}",
        lambda t: FAILED & anywhere(digits(t)),
        "scan",
    ),
]


# The admin


def admin(
    name: str,
    parameters: str | Callable[[Trial], str],
    kind: str | None = None,
    column: str = "task_id",
) -> Operation:
    """Admins break ties differently, so a sorted page is compared by its sorted `column`."""

    def run(t: Trial) -> Any:
        html, changes = visit(t, f"?{parameters(t) if callable(parameters) else parameters}")
        facets = set(re.findall(r">\s*(SUCCESS|FAILURE|RETRY) \(([1-9]\d*)\)", html))
        cells = [getattr(row, column) for row in changes["cl"].result_list]
        if not facets and changes["cl"].add_facets:
            raise RuntimeError("The page shows no facet counts.")
        return changes["cl"].result_count, cells, facets

    return Operation(f"Admin, {name}", run, speedup(2), kind)


def visit(t: Trial, path: str) -> tuple[str, Any]:
    browser, url = t.browser, f"{t.admin_url}/taskresult/{path}"
    with t.timed():
        response = browser.get(url)
    if response.status_code != 200:
        raise RuntimeError(f"{path} answered {response.status_code}.")
    return response.text, response.context_data


def one_day(t: Trial) -> str:
    day = t.data.ago(3)
    return f"date_done__year={day.year}&date_done__month={day.month}&date_done__day={day.day}"


def detail(t: Trial) -> Any:
    row = t.results.get(task_id=t.data.ids[t.turn])
    return visit(t, f"{row.pk}/change/")[1]["original"].result


ADMIN = [
    replace(admin("no filter", ""), target=speedup(1 / 1.25)),
    admin("one status", "status=FAILURE", "broad"),
    admin("two tags", f"status=FAILURE&task_name={COMMON}"),
    admin("one day", one_day),
    admin("facets", "_facets=1"),
    admin("one name with facets", f"task_name={COMMON}&_facets=1", "facets"),
    admin("search", lambda t: f"q={id_part(t)}", "search"),
    admin("search with facets", lambda t: f"q={digits(t)}&_facets=1", "search"),
    *(
        replace(operation, target=speedup(1 / 1.25))
        for operation in (
            admin("page in the middle", lambda t: f"p={t.data.size // 200}"),
            *(admin(f"sorted by {x}", f"o={n}", column=x) for n, x in enumerate(COLUMNS, 1)),
        )
    ),
    Operation("Admin, one result", detail),
    Operation("Admin, dashboard", lambda t: bool(visit(t, "dashboard/")), subjects=("resultql",)),
]


# The command line. Its time includes starting Python, so SQL only vouches for the answer.


def command(
    arguments: list[str], read: Callable[[list[Any]], Any], expect: Callable[[Trial], Any]
) -> Operation:
    def run(t: Trial) -> Any:
        if not t.ours:
            return expect(t)
        program = [sys.executable, "-m", "resultql.cli", *arguments, "--url", t.subject.address]
        with t.timed():
            output = subprocess.run(program, check=True, stdout=subprocess.PIPE).stdout
        return read([json.loads(line) for line in output.splitlines()])

    name = f"resultql {' '.join(arguments)}".replace(" --format jsonl", "")
    return Operation(f"`{name}`", run, subjects=("resultql", "sql"), cached=False, once=True)


COMMANDS = [
    command(["count", "status:FAILURE"], sum, lambda t: t.results.filter(FAILED).count()),
    command(
        ["query", "status:FAILURE", "--limit", "100", "--format", "jsonl"],
        lambda rows: [row["task_id"] for row in rows],
        lambda t: [row.task_id for row in t.results.filter(FAILED)[:100]],
    ),
    command(
        ["stats", "--by", "name", "--format", "jsonl"],
        lambda rows: {row["task_name"]: row["count"] for row in rows},
        lambda t: dict(t.results.order_by().values_list("task_name").annotate(n=Count("*"))),
    ),
]


# The Celery backend


def requests(batch: str, count: int) -> list[Context]:
    """As a worker has them. The ids are as scattered as real ones."""
    return [
        Context(
            id=(id := str(uuid5(NAMESPACE_OID, f"{batch}-{number}"))),
            root_id=id,
            task=NAMES[number % 5],
            hostname=WORKER,
            args=[number],
            argsrepr=f"({number},)",
            kwargs={"region": "eu"},
            kwargsrepr="{'region': 'eu'}",
            retries=0,
            delivery_info={"routing_key": "celery"},
        )
        for number in range(count)
    ]


def finish(backend: Any, request: Context) -> None:
    backend.mark_as_done(request.id, {"order": request.args[0], "ok": True}, request)


def store(t: Trial) -> Any:
    backend, batch = t.app.backend, requests(f"store-{t.turn}", 50)
    with t.timed(len(batch)):
        for request in batch:
            backend.store_result(
                request.id, {"pid": 1, "hostname": WORKER}, "STARTED", request=request
            )
            finish(backend, request)
    return [backend.get_task_meta(request.id)["result"] for request in batch[::10]]


def read(t: Trial) -> Any:
    backend, ids = t.app.backend, t.data.ids[t.turn :: 13][:100]
    with t.timed(len(ids)):
        return [backend.get_task_meta(id, cache=False)["result"] for id in ids]


def join(t: Trial) -> Any:
    members = requests("join", 900)
    for request in members if t.turn == 0 else ():
        finish(t.app.backend, request)
    with t.timed():
        return t.app.GroupResult("joined", [t.app.AsyncResult(x.id) for x in members]).get()


def wake(t: Trial) -> None:
    returned = worker.clock.delay().get(timeout=60)
    t.seconds = time.time() - returned


def round_trip(t: Trial) -> Any:
    with t.timed():
        return worker.add.delay(t.turn, 1).get(timeout=60)


def throughput(t: Trial) -> Any:
    with t.timed(100):
        return group(worker.add.s(t.turn, n) for n in range(100))().get(timeout=60, interval=0.01)


celery = partial(Operation, subjects=tuple(SUBJECTS), cached=False)

BACKEND = [
    celery("Read a result", read, speedup(1 / 1.1, "stock")),
    celery("Store a task (STARTED, then SUCCESS)", store, speedup(1.5, "stock")),
    celery("Join a finished group of 900", join, speedup(3, "stock")),
    celery("Worker: `get()` returns after the task", wake, PROMPT, worker=True),
    celery("Worker: `delay().get()`", round_trip, worker=True),
    celery("Worker: a group of 100, per task", throughput, worker=True),
]


# Upkeep. Each works on other days, so a peer that is cut off in one still agrees in the next.


def update(t: Trial) -> Any:
    with t.timed():
        changed = t.results.filter(FAILED, days(t, 10, 7)).update(status="REVOKED")
    return changed, t.results.filter(days(t, 10, 7), status="REVOKED").count()


def delete(t: Trial) -> Any:
    with t.timed():
        deleted, _ = t.results.filter(days(t, 20, 17), task_name=COMMON).delete()
    return deleted, t.results.filter(days(t, 20, 17)).count()


def cleanup(t: Trial) -> Any:
    with t.timed():
        t.results.model.objects.delete_expired(timezone.now() - t.data.ago(29))
    return [t.results.filter(SUCCEEDED, x).count() for x in (days(t, 31, 29), days(t, 28.9, 28))]


def rebuild(t: Trial) -> Any:
    with t.timed():
        t.subject.rebuild()
    return page(t.results.filter(FAILED, days(t, 2)))


upkeep = partial(Operation, target=QUERY, cached=False, once=True)

UPKEEP = [
    upkeep("Update three days' failures", update),
    upkeep("Delete three days of one name", delete),
    upkeep("Clean up the oldest day", cleanup),
    upkeep("Rebuild the indexes", rebuild, target=None),
]

SECTIONS = {
    "Queries": QUERIES,
    "Wider queries": WIDER_QUERIES,
    "Text language": LANGUAGE,
    "Admin": ADMIN,
    "Command line": COMMANDS,
    "Celery backend": BACKEND,
    "Upkeep": UPKEEP,
}
OPERATIONS = {operation.name: operation for section in SECTIONS.values() for operation in section}
