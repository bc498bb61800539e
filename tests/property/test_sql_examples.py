"""Each question is put to TaskResult and to its twin on PostgreSQL, under each kind of clock."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from unittest.mock import patch
from zoneinfo import ZoneInfo

import pytest
from django.conf import settings
from django.db import models
from django.db.models import (
    Avg,
    Case,
    Count,
    Exists,
    ExpressionWrapper,
    F,
    Max,
    Min,
    Q,
    StdDev,
    Subquery,
    Sum,
    Value,
    Variance,
    When,
)
from django.db.models import functions as fn
from django.db.models.lookups import Exact, GreaterThan
from django.test.utils import register_lookup
from django.utils import timezone

from resultql.django_integration.aggregates import Percentile
from resultql.django_integration.models import TaskResult
from tests.property.sql_twin import CLOCKS, assert_same, clock, fill, postgres  # noqa: F401
from tests.rows import task

CHANGE = datetime(2026, 10, 25, 1, tzinfo=UTC)  # Berlin's clocks go from 03:00 back to 02:00
TOKYO = ZoneInfo("Asia/Tokyo")
ROWS = [
    task(
        f"t{n:02}",
        status=["SUCCESS", "FAILURE", "SUCCESS", "STARTED"][n % 4],
        task_name=["ß", "SS", "mail.send", None, "Mail.Send"][n % 5],
        worker=["w1", "w2", None][n % 3],
        queue=[None, "w1"][n % 2],
        result=["1", " 22 ", None, "-3"][n % 4],
        retries=[0, 1, None, 5, -3, 2][n % 6],
        date_created=CHANGE - timedelta(days=23 * n, seconds=n),
        date_started=CHANGE + timedelta(minutes=20 * (n - 9), seconds=-1.5 * n) if n % 7 else None,
        date_done=CHANGE + timedelta(minutes=20 * (n - 9), microseconds=250 * n),
    )
    for n in range(20)
]
TEXT, INTEGER, FLOAT = models.TextField(), models.IntegerField(), models.FloatField()


def moment(*parts):
    """As code would write it: aware in the active zone, or naive without USE_TZ."""
    return timezone.make_aware(datetime(*parts)) if settings.USE_TZ else datetime(*parts)


def each_row(*expressions):
    return lambda tasks: tasks.values_list("pk", *expressions)


def by_worker(tasks):
    return tasks.values("worker").annotate(n=Count("pk"), most=Max("retries"))


def by_hour(tasks):
    return tasks.annotate(hour=fn.TruncHour("date_done"))


def workers(tasks, **conditions):
    return tasks.filter(**conditions).values("worker").order_by()


def bilateral(tasks):
    with register_lookup(models.CharField, fn.Upper), patch.object(fn.Upper, "bilateral", True):
        return list(tasks.filter(Q(task_name__upper="mail.SEND") | Q(worker__upper__in=["w2"])))


def through_transforms(tasks):
    with register_lookup(models.CharField, fn.Length, fn.Lower):
        return list(tasks.filter(task_name__length__gt=2, task_name__lower__startswith="mail"))


QUESTIONS = {
    "exclude nothing": lambda t: t.exclude(Q()),
    "empty Q in an OR": lambda t: t.filter(Q(Q(), Q(worker="w1"), _connector="OR")),
    "everything or some": lambda t: t.all() | t.filter(worker="w1"),
    "exclude a list with None": lambda t: t.exclude(worker__in=["w1", None]),
    "an empty list": lambda t: [t.filter(worker__in=[]), t.exclude(worker__in=[])],
    "exclude only None": lambda t: t.exclude(worker__in=[None]),
    "not in a subquery with a null": lambda t: t.exclude(queue__in=t.values("worker")),
    "not in a subquery": lambda t: t.exclude(queue__in=t.exclude(worker=None).values("worker")),
    "not in an empty subquery": lambda t: t.exclude(queue__in=workers(t, worker="x")),
    "distinct of none": lambda t: t.none().values_list("worker").distinct(),
    "aggregate of none": lambda t: t.none().aggregate(Count("pk"), Sum("retries", default=7)),
    "count of distinct": lambda t: t.values("worker").distinct().aggregate(Count("worker")),
    "distinct by default order": lambda t: t.values_list("worker").distinct(),
    "distinct rows": lambda t: (t.distinct().count(), t.distinct()[:3]),
    "distinct slice exists": lambda t: [workers(t).distinct()[n:].exists() for n in (2, 3)],
    "sharp s": lambda t: [t.filter(task_name__iexact=text) for text in ("SS", "ß", "ss")],
    "hour buckets": lambda t: by_hour(t).values("hour").annotate(n=Count("*")).order_by("hour"),
    "filter on a bucket": lambda t: by_hour(t).filter(hour__gte=moment(2026, 10, 25, 1)),
    "list of buckets": lambda t: by_hour(t).filter(hour__in=[moment(2026, 10, 25, 1)]),
    "bucket against a field": lambda t: by_hour(t).filter(hour__lt=F("date_created")),
    "latest bucket": lambda t: by_hour(t).aggregate(Max("hour")),
    "part of a bucket": lambda t: by_hour(t).values_list(fn.ExtractHour("hour")),
    "dates": lambda t: [t.dates("date_created", kind) for kind in ("year", "month", "week", "day")],
    "datetimes": lambda t: t.datetimes("date_started", "hour", "DESC"),
    "datetimes elsewhere": lambda t: t.datetimes("date_done", "day", tzinfo=TOKYO),
    "a day": lambda t: t.filter(date_done__date=date(2026, 10, 25)),
    "a date as text": lambda t: t.filter(date_done__date__lt="2026-10-25"),
    "a year": lambda t: t.filter(date_created__year=2025).exclude(date_created__month__in=[9]),
    "a time": lambda t: t.filter(date_done__time__range=(time(2), time(2, 30))),
    "a range": lambda t: t.filter(date_done__range=(moment(2026, 10, 25), moment(2026, 10, 25, 4))),
    "a range to None": lambda t: t.exclude(retries__range=(1, None)),
    "a range of fields": lambda t: t.filter(
        date_started__range=(F("date_created"), F("date_done"))
    ),
    "far dates": lambda t: t.filter(date_done__range=(moment(1000, 1, 1), moment(9000, 1, 1))),
    "a list of fields": lambda t: t.filter(worker__in=[F("queue"), "w2"]),
    "numbers as text": lambda t: t.filter(retries__in=["1", 5]).filter(retries__contains=5),
    "durations as text": lambda t: t.filter(
        Q(duration__gt="00:00:20") | Q(duration__in=["PT3.0005S"])
    ),
    "a report": lambda t: (
        t.values("status", day=fn.Cast(fn.TruncDate("date_done"), TEXT))
        .annotate(
            slow=Sum(Case(When(duration__gt=timedelta(seconds=9), then=1), default=0)),
            mean=fn.Round(Avg("retries"), 1),
            share=fn.Cast(Count("worker"), FLOAT) / Count("pk"),
            wait=Max(F("date_started") - F("date_created")),
            total=fn.Coalesce(Sum("retries", filter=Q(pk__in=t.filter(worker="w1"))), 0),
            label=fn.Concat("status", Value(": "), Count("pk"), output_field=TEXT),
        )
        .exclude(slow=0, total__gt=F("slow"))
        .order_by((F("slow") * 2).desc(), "day", "status")
    ),
    "the first group": lambda t: by_worker(t).order_by("-most", "worker").first(),
    "a count as a subquery": lambda t: t.filter(
        retries__lt=by_worker(t).order_by("n").values("n")[:1]
    ),
    "a hidden aggregate": lambda t: (
        t.values("worker").alias(n=Count("queue")).filter(n__gt=2).order_by("n", "worker")
    ),
    "slices of slices": lambda t: [t.all()[2:9][3:][:2], t.all()[5:5], t.all()[18:].count()],
    "fractions": lambda t: [t.filter(retries__gte=0.5), t.filter(retries__lt=1.5)],
    "a date's text": lambda t: t.filter(date_done__contains="10-25 01:"),
    "lookups as conditions": lambda t: t.filter(
        GreaterThan(F("retries"), 0), Exact(F("queue"), "w1")
    ),
    "transforms of both sides": bilateral,
    "registered transforms": through_transforms,
    "conditions as values": lambda t: t.annotate(a=Q(worker="w1"), b=~F("a")).values("a", "b"),
    "three-way xor": lambda t: t.filter(Q(worker="w1") ^ Q(retries=0) ^ Q(queue="w1")),
    "sliced or": lambda t: t.all()[:3] | t.order_by("pk")[:2],
    "aliases": lambda t: t.alias(n=F("retries") * 2).filter(n__gt=1).order_by("-n", "pk"),
    "ends": lambda t: [t.first(), t.last(), t.latest("date_created"), t.earliest("retries", "pk")],
    "order by a transform": lambda t: t.order_by("date_created__week_day", "-pk"),
    "order by a constant": lambda t: t.order_by(Value(1), "pk"),
    "reversed nulls": lambda t: t.order_by(F("worker").asc(nulls_first=True), "pk").reverse(),
    "in bulk": lambda t: t.filter(worker="w1").in_bulk(["t00", "t01", "t03", "x"]),
    "named tuples": lambda t: [row.worker for row in t.values_list("worker", named=True)],
    "a field twice": lambda t: t.values_list("worker", "pk", "worker", "task_id"),
    "loaded later": lambda t: [(x.worker, x.duration) for x in t.only("status")[:5]],
    "annotated instances": lambda t: [
        (x.n, x.queue) for x in t.defer("worker").annotate(n=Value(1))
    ],
    "date arithmetic": each_row(
        F("date_done") - F("date_created"),
        F("date_done") + timedelta(minutes=90),
        F("date_done") - F("duration"),
        fn.TruncDate("date_done") - fn.TruncDate("date_created"),
        fn.TruncDate("date_done") + timedelta(hours=36),
        fn.TruncTime("date_done") + timedelta(hours=23),
        fn.TruncTime("date_done") - fn.TruncTime("date_created"),
        ExpressionWrapper(F("duration") / 2, models.DurationField()),
        ExpressionWrapper(0.5 * F("duration"), models.DurationField()),
    ),
    "now": lambda t: t.filter(date_created__gt=fn.Now() - timedelta(days=36500)).count(),
    "parts of durations": each_row(
        *(fn.Extract("duration", part) for part in ("day", "hour", "minute", "second", "epoch")),
        fn.ExtractDay(F("date_created") - F("date_done")),
        fn.Extract("date_done", "epoch"),
    ),
    "truncated otherwise": each_row(
        fn.TruncMonth("date_created", output_field=models.DateField()),
        fn.TruncHour("date_done", output_field=models.TimeField()),
        fn.TruncDay("date_done", tzinfo=TOKYO),
        fn.ExtractHour("date_done", tzinfo=TOKYO),
        fn.ExtractWeekDay(fn.TruncDate("date_done")),
        fn.TruncMinute(fn.TruncTime("date_done")),
    ),
    "arithmetic": each_row(
        *(F("retries") / 2, F("retries") % 2, F("retries") / 2.0, F("retries") ** 2, -F("retries")),
        *(F("retries") * Decimal("1.5"), F("retries").bitand(6), F("retries").bitxor(1)),
        *(F("retries").bitor(8), F("retries").bitleftshift(2), F("retries").bitrightshift(1)),
    ),
    "mathematics": each_row(
        *(made(F("retries") / 2.0) for made in (fn.Round, fn.Ceil, fn.Floor, fn.Sign, fn.Abs)),
        *(made("retries") for made in (fn.Exp, fn.Sin, fn.Cos, fn.Tan, fn.ATan, fn.Cot)),
        *(made(F("retries") / 10.0) for made in (fn.ASin, fn.ACos, fn.Degrees, fn.Radians)),
        *(made(F("retries") + 4) for made in (fn.Sqrt, fn.Ln)),
        *(made(3, F("retries") + 4) for made in (fn.Log, fn.Power, fn.Mod, fn.ATan2)),
        *(fn.Round(F("retries") / 8.0, 2), fn.Round(F("retries") * 5, -1), fn.Pi()),
    ),
    "text": each_row(
        F("task_name")[1:3], fn.Chr(F("retries") + 70), fn.Concat("worker", Value("/"), "queue")
    ),
    "casts": each_row(
        *(fn.Cast("result", field) for field in (INTEGER, FLOAT)),
        fn.Cast(F("retries") / 2.0, INTEGER),
        fn.Cast(F("retries") / 3.0, models.DecimalField(max_digits=5, decimal_places=2)),
        fn.Cast("retries", models.BooleanField()),
        fn.Cast(Q(worker="w1"), INTEGER),
        fn.Cast(Q(worker="w1"), TEXT),
        fn.Cast("task_name", models.CharField(max_length=3)),
        *(fn.Cast("date_done", field) for field in (models.DateField(), models.TimeField(), TEXT)),
        fn.Cast(fn.TruncDate("date_done"), models.DateTimeField()),
        fn.Cast(Value("2026-10-25 02:30"), models.DateTimeField()),
        fn.Cast(Value("2026-03-29 02:30"), models.DateTimeField()),
        fn.Cast(Value(None), INTEGER),
    ),
    "choices": each_row(
        Case(When(retries__gt=1, then=1.5), When(worker=None, then=0), output_field=FLOAT),
        Case(default=Value("always")),
        fn.Greatest(timedelta(seconds=9), "duration"),
        fn.Coalesce("retries", 0.5, output_field=FLOAT),
        fn.Coalesce("date_started", fn.TruncDay("date_done")),
        Case(When(retries=0, then=None), default=10 / F("retries")),
    ),
    "statistics": lambda t: t.aggregate(
        *(Avg("retries"), StdDev("retries"), Variance("retries"), Avg("duration")),
        sample=StdDev("retries", sample=True),
        of_one=Variance("retries", sample=True, filter=Q(pk="t01")),
        p90=Percentile("duration", 0.9, filter=Q(worker="w1")),
        seconds=Avg(fn.Extract("duration", "epoch")),
        span=Max("date_done") - Min("date_done"),
        rate=100.0 * Count("pk", filter=Q(status="FAILURE")) / Count("pk"),
    ),
    "one aggregate in another": lambda t: t.aggregate(n=Count("pk"), m=Sum("retries") + F("n")),
    "aggregate of groups": lambda t: by_worker(t).aggregate(Avg("n"), Max("most"), Count("worker")),
    "aggregate of a slice of groups": lambda t: by_worker(t).order_by("n")[:1].aggregate(Sum("n")),
    "aggregate of an annotation": lambda t: t.annotate(n=F("retries") + 1).aggregate(Sum("n")),
    "groups of one row": lambda t: t.annotate(n=Count("worker")).filter(n=0).order_by("pk"),
    "having or where": lambda t: by_worker(t).filter(Q(n=6) | Q(worker="w1")).order_by("worker"),
    "having and where": lambda t: by_worker(t).filter(n__gt=2, queue="w1").order_by("worker"),
    "groups split by order": lambda t: by_worker(t).order_by("status", "worker"),
    "groups without keys": lambda t: by_worker(t).values_list("n").order_by("n"),
    "distinct sizes": lambda t: by_worker(t).values_list("n").order_by("n").distinct(),
    "groups exist": lambda t: [by_worker(t).filter(n=n).exists() for n in (6, 8)],
    "group by a constant": lambda t: t.values(all=Value(1)).annotate(n=Count("pk")).order_by(),
    "group by a transform": lambda t: (
        t.values("date_done__date").annotate(n=Count("pk")).order_by("date_done__date")
    ),
    "group by a case": lambda t: (
        t.values(slow=Case(When(duration__gt=timedelta(seconds=9), then=True), default=False))
        .annotate(n=Count("pk"))
        .order_by("slow")
    ),
    "in groups": lambda t: t.filter(worker__in=by_worker(t).filter(n=7).values("worker")),
    "equal to a subquery": lambda t: t.filter(worker=t.order_by("pk").values("worker")[:1]),
    "subquery as a value": lambda t: t.values_list("pk", Subquery(t.values("date_done")[:1])),
    "subquery of no rows": lambda t: t.exclude(worker=Subquery(workers(t, worker="x")[:1])),
    "subquery in a subquery": lambda t: t.filter(pk__in=t.filter(pk__in=t.all()[:5])[1:3]),
    "subquery of dates": lambda t: t.filter(
        date_done__in=t.filter(worker="w1").values("date_done")
    ),
    "subquery of buckets": lambda t: by_hour(t).filter(hour__in=by_hour(t).values("hour")[:4]),
    "exists": lambda t: [t.filter(~Exists(t.filter(worker=name))).count() for name in ("w1", "x")],
    "union of rows": lambda t: t.filter(worker="w1").union(t.filter(retries=1)).order_by("-pk"),
    "union of slices": lambda t: t.all()[:2].union(t.order_by("pk")[:2]).order_by("date_done"),
    "union then values": lambda t: t.union(t.all()).values("worker").order_by("worker"),
    "union of unions": lambda t: (
        workers(t).union(t.values("queue").union(t.values("result"))).count()
    ),
    "union with constants": lambda t: (
        t.values("pk", a=Value(1), b=Value(1))
        .union(t.values("pk", a=Value(2), b=Value(0)))
        .order_by("b", "pk")
    ),
    "union of groups": lambda t: (
        by_worker(t).union(by_worker(t.filter(queue="w1"))).order_by("-n", "worker")
    ),
    "union of unlike numbers": lambda t: (
        t.values_list(F("retries") / 2.0).union(t.values_list("retries")).count()
    ),
    "aggregate of a union": lambda t: (
        t.values(n=F("retries")).union(t.values(n=F("retries") + 1)).aggregate(Sum("n"))
    ),
    "union in a lookup": lambda t: t.filter(
        queue__in=workers(t, retries=0).union(workers(t, pk="x"))
    ),
    "combinations exist": lambda t: [
        workers(t, retries=0).intersection(workers(t, retries=n)).exists() for n in (1, 5)
    ],
    "newest of each": lambda t: t.order_by("worker", "-date_done").distinct("worker")[1:],
    "distinct annotation": lambda t: by_hour(t).order_by("hour", "pk").distinct("hour"),
}


@pytest.mark.parametrize("name", QUESTIONS)
def test_same_answer_as_postgresql(orm, postgres, name):  # noqa: F811
    fill(orm, postgres, ROWS)
    for zone in CLOCKS:
        with clock(zone):
            assert_same(postgres, QUESTIONS[name])


@pytest.mark.parametrize("zone", ["berlin", "naive"])
@pytest.mark.parametrize("field", ["worker", "retries", "date_started", "duration"])
@pytest.mark.parametrize(
    "rows", [slice(0, 1), slice(1, 2), slice(1, 4), slice(1, 9), slice(30, 31)]
)
def test_subqueries_cross_between_redis_and_sql(orm, postgres, zone, field, rows):  # noqa: F811
    def answers(outer, inner):
        values = inner.order_by("pk").values(field)[rows]
        conditions = Q((f"{field}__in", values)), Q((field, values[:1])), Q(Exists(values))
        found = [outer.filter(each) for each in (*conditions, *[~each for each in conditions])]
        return [list(each.values_list("pk")) for each in found]

    fill(orm, postgres, ROWS)
    with clock(zone):
        expected = answers(postgres, postgres)
        assert answers(TaskResult.objects, postgres) == expected
        assert answers(postgres, TaskResult.objects) == expected
