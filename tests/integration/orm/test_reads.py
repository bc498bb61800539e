"""What has no twin in SQL. The answers themselves are compared in tests/property."""

import asyncio
import copy
import json
import pickle
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from django.core.management import call_command
from django.db import DatabaseError, DataError, NotSupportedError, OperationalError, models
from django.db.models import Count, Exists, F, Func, Max, Min, OuterRef, Q, Subquery, Window
from django.db.models import functions as fn
from django.db.models.expressions import RawSQL
from django.db.models.lookups import Exact
from django.test import override_settings
from django.test.utils import isolate_apps, register_lookup
from django_celery_results.models import TaskResult as SqlResult

from resultql.compiler import engine
from resultql.compiler.language import SearchError
from resultql.django_integration.aggregates import Percentile
from resultql.django_integration.models import GroupResult, TaskResult
from resultql.django_integration.queryset import ResultQuerySet
from resultql.storage.errors import Unavailable
from tests.rows import NOON, load, task


def ids(rows):
    return " ".join(row.pk for row in rows)


def test_id_is_the_key_and_orders_by_creation(tasks):
    assert ids(tasks.order_by("id")) == "2a 4b 6c 5d 3e 1f"
    assert ids(tasks.order_by(F("id").desc())) == "1f 3e 5d 6c 4b 2a"
    assert ids(tasks.order_by("-pk")) == "6c 5d 4b 3e 2a 1f"
    assert tasks.latest("id").id == tasks.get(id="1f").task_id == "1f"
    assert tasks.filter(id__in=["2a"]).values("id").get() == {"id": "2a"}
    assert tasks.aggregate(Count("id")) == {"id__count": 6}
    assert list(tasks.in_bulk(["2a"], field_name="id")) == ["2a"]


@pytest.mark.parametrize("use_tz", [True, False])
def test_get_by_id_is_one_command_and_the_same_instance(tasks, client, use_tz):
    with override_settings(USE_TZ=use_tz, TIME_ZONE="Asia/Tokyo"):
        planned = tasks.filter(pk="2a").get()
        client.config_resetstat()
        direct = tasks.get(task_id="2a")
    assert client.info("commandstats").keys() - {"cmdstat_config|resetstat"} == {"cmdstat_hmget"}
    assert vars(vars(direct).pop("_state")) == vars(vars(planned).pop("_state"))
    assert vars(direct) == vars(planned)
    for missing in (lambda: tasks.get(pk="x"), lambda: tasks.filter(worker="w0").get(pk="2a")):
        with pytest.raises(TaskResult.DoesNotExist, match="TaskResult matching query"):
            missing()


def test_loading_sends_post_init(tasks):
    seen = []

    def note(instance, **details):
        seen.append(instance.pk)

    models.signals.post_init.connect(note, sender=TaskResult)
    try:
        tasks.first(), tasks.get(pk="2a")
    finally:
        models.signals.post_init.disconnect(note, sender=TaskResult)
    assert seen == ["6c", "2a"]


def test_duration_follows_the_instance(tasks):
    result = tasks.get(pk="3e")
    assert result.duration == timedelta(seconds=2)
    result.status = "RETRY"
    assert result.duration is None
    with pytest.raises(AttributeError, match="read-only"):
        result.duration = timedelta(0)
    assert tasks.only("duration").get(pk="3e").get_deferred_fields().isdisjoint({"date_started"})


@override_settings(USE_TZ=False, TIME_ZONE="Europe/Berlin")
def test_naive_times_in_the_repeated_hour_survive_a_save(orm):
    first = datetime(2026, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"))
    load(orm, [task("a", date_started=first, date_done=first.replace(fold=1))])
    result = TaskResult.objects.get()
    result.save(update_fields=["date_started"])
    assert result.date_started.tzinfo is None
    assert result.duration == TaskResult.objects.get().duration == timedelta(hours=1)


def test_bounds_at_the_ends_of_time(tasks):
    assert tasks.filter(date_done__lt="0001-01-01T00:00+05:00").count() == 0
    assert tasks.filter(date_done__range=("0001-01-01T00:00+05:00", "9999-12-31T23:00-05:00"))


def test_an_empty_part_does_not_change_the_rest(tasks):
    nothing = Q(worker__in=[])
    workers = tasks.order_by().values("worker")
    assert workers.filter(nothing).union(workers).count() == 2
    assert workers.distinct().aggregate(n=Count("*"), m=Max("worker", filter=nothing))["n"] == 2


def test_a_union_gives_the_columns_that_are_asked_for(tasks):
    pairs = tasks.values("worker", "status").union(tasks.values("worker", "status")).order_by()
    assert sorted(pairs.values_list("status", flat=True)) == ["FAILURE"] * 2 + ["SUCCESS"] * 2
    assert ids(tasks.filter(pk__in=tasks.filter(retries=0).union(tasks.all()[:1]))) == "6c 1f"
    assert ids(tasks.only("worker").union(tasks.only("worker")).order_by("id")[:2]) == "2a 4b"
    with pytest.raises(DatabaseError, match="do not select"):
        list(pairs.order_by("queue"))


def test_random_order_has_each_row_once(tasks):
    orders = {ids(tasks.order_by("?")) for _ in range(12)}
    assert len(orders) > 1
    assert {" ".join(sorted(order.split())) for order in orders} == {"1f 2a 3e 4b 5d 6c"}
    drawn = list(tasks.annotate(x=fn.Random()).order_by("x").values_list("x"))
    assert drawn == sorted(drawn)


def test_search_composes_like_a_filter(tasks):
    slow = tasks.search("duration>2s")
    assert ids(slow) == "6c 5d 4b"
    assert ids(slow.search("status:FAILURE")) == ids(slow & tasks.filter(retries=3)) == "4b"
    assert ids(slow.filter(worker="w0") | tasks.search("1f")) == "5d 1f"
    assert slow.values("worker").annotate(n=Count("pk")).order_by("n")[0] == {
        "worker": "w0",
        "n": 1,
    }
    restored = tasks.all()
    restored.query = pickle.loads(pickle.dumps(slow.query))
    assert restored.update(queue="slow") == 3
    assert tasks.search("queue:slow").delete()[0] == 3
    with pytest.raises(SearchError):
        tasks.search("duration>soon")


def test_pickling_and_copying(tasks):
    failures = (
        tasks.filter(status="FAILURE").annotate(twice=F("duration") + F("duration")).order_by("id")
    )
    for twin in (pickle.loads(pickle.dumps(failures)), copy.deepcopy(failures)):
        assert ids(twin) == ids(twin.filter(twice__isnull=False)) == "4b 1f"
        assert twin[0].twice == twin[0].duration * 2


def test_async_methods(tasks):
    async def use():
        await tasks.acreate(task_id="new")
        await tasks.filter(pk="1f").adelete()
        await tasks.filter(pk="2a").aupdate(worker="w0")
        streamed = [row async for row in tasks.filter(worker="w0").values_list("pk").aiterator()]
        return await tasks.acount(), (await tasks.afirst()).pk, streamed

    assert asyncio.run(use()) == (6, "new", [("5d",), ("3e",), ("2a",)])


def test_iterator_reads_as_it_goes(orm):
    load(orm, [task(f"t{n:05}", n) for n in range(6000)])
    rows = TaskResult.objects.iterator()
    assert next(rows).pk == "t05999"
    orm.tasks.remove(["t00000"])
    assert sum(1 for _ in rows) == 5998


def test_explain(tasks):
    failures = tasks.filter(status="FAILURE")
    assert "FAILURE" in failures.explain()
    assert len(failures.explain(verbose=True)) > len(failures.explain())
    assert failures.explain(analyze=True) != failures.explain()
    assert isinstance(json.loads(failures.explain(format="JSON")), dict)
    with pytest.raises(ValueError, match="text or json"):
        failures.explain(format="xml")
    with pytest.raises(ValueError, match="buffers"):
        failures.explain(buffers=True)


def test_a_queryset_runs_once_and_only_when_read(tasks):
    with engine.recording() as traces:
        nested = tasks.filter(pk__in=tasks.filter(worker="w0").order_by("pk")[:2])
        assert traces == []
        assert (ids(nested), nested.count(), len(traces)) == ("3e 1f", 2, 2)


def test_dumpdata_can_be_loaded_again(tasks, sql, tmp_path):
    GroupResult.objects.create(group_id="g", result="[]")
    before, dump = list(tasks.values()), tmp_path / "dump.json"
    call_command("dumpdata", output=dump)
    tasks.all().delete()
    GroupResult.objects.all().delete()
    call_command("loaddata", dump)
    assert list(tasks.values()) == before
    assert GroupResult.objects.get().as_dict()["result"] == "[]"


class Retried(models.QuerySet):
    def retried(self):
        return self.filter(retries__gt=4)


@isolate_apps("resultql.django_integration")
def test_proxy_models_with_managers_written_for_sql(tasks):
    class Failures(models.Manager):
        def get_queryset(self):
            return super().get_queryset().filter(status="FAILURE")

    class Failure(TaskResult):
        objects = Failures()
        everything = Retried.as_manager()

        class Meta:
            proxy = True
            app_label = "resultql"
            ordering = ["retries"]

    assert ids(Failure.objects.all()) == "1f 4b"
    assert Failure._default_manager.count() == 2
    assert ids(Failure.everything.retried()) == "6c"
    copied = pickle.loads(pickle.dumps(type(Failure.everything.all())(TaskResult)))
    assert ids(copied.retried()) == "6c"
    Failure.objects.create(task_id="y", status="SUCCESS").refresh_from_db()
    Failure.objects.create(task_id="x", status="FAILURE")
    assert type(Failure.objects.get(pk="x")) is Failure
    assert Failure.objects.all().delete() == (3, {"resultql.Failure": 3})


def test_subqueries_with_a_sql_model_run_when_the_query_does(tasks, sql):
    from_sql = tasks.filter(pk__in=SqlResult.objects.values("task_id"))
    failed = tasks.filter(status="FAILURE")
    from_redis = SqlResult.objects.filter(task_id__in=failed.values("pk"))
    try:
        SqlResult.objects.bulk_create(SqlResult(task_id=id) for id in ("1f", "2a", "zz"))
        assert ids(from_sql) == "2a 1f"
        assert [row.task_id for row in from_redis] == ["1f"]
        assert SqlResult.objects.filter(
            Exists(failed), date_done__gt=failed.values("date_done")[:1]
        )
        assert not SqlResult.objects.filter(Exists(failed.filter(worker="none")))
    finally:
        SqlResult.objects.all().delete()


class Soundex(Exact):
    lookup_name = "soundex"


def with_custom_lookup(tasks):
    with register_lookup(models.CharField, Soundex):
        return tasks.filter(worker__soundex="w1")


def same_worker(rows):
    return rows.filter(worker=OuterRef("worker"))


REFUSED = [
    ("raw", lambda t: t.raw("SELECT 1")),
    ("extra", lambda t: t.extra(where=["1"])),
    ("select_for_update", lambda t: t.select_for_update()),
    ("RawSQL", lambda t: t.annotate(x=RawSQL("1", ()))),
    ("window", lambda t: t.annotate(n=Window(fn.RowNumber()))),
    ("window", lambda t: t.alias(n=Window(fn.RowNumber())).filter(n=1).count()),
    ("window", lambda t: t.alias(n=Window(fn.Rank()), m=Count("pk")).filter(n=1)),
    ("correlated", lambda t: t.filter(Exists(same_worker(t)))),
    ("correlated", lambda t: t.filter(Exists(same_worker(SqlResult.objects)))),
    ("correlated", lambda t: t.filter(pk__in=t.filter(Exists(same_worker(t))))),
    ("correlated", lambda t: t.annotate(x=Subquery(same_worker(t).values("pk")[:1]))),
    ("correlated", lambda t: t.filter(pk__in=t.order_by(OuterRef("worker"))[:1])),
    ("correlated", lambda t: SqlResult.objects.filter(Exists(same_worker(t)))),
    ("correlated", lambda t: SqlResult.objects.filter(task_id__in=same_worker(t).values("pk"))),
    ("Soundex", with_custom_lookup),
    ("Func", lambda t: t.annotate(x=Func("worker", function="SOUNDEX"))),
    ("own SQL", lambda t: t.annotate(x=fn.Lower("worker", function="UPPER"))),
    ("Collate", lambda t: t.order_by(fn.Collate("worker", "nocase"))),
    ("JSONField", lambda t: t.annotate(x=fn.Cast("result", models.JSONField()))),
    ("SQL model", lambda t: t.values("worker").union(SqlResult.objects.values("worker"))),
    ("on id", lambda t: t.filter(id__gt=5)),
    ("on id", lambda t: t.filter(id__range=(1, 5))),
    ("on id", lambda t: t.aggregate(Min("id"))),
    ("on id", lambda t: t.annotate(n=F("id")).aggregate(Max("n"))),
    ("integer and text", lambda t: t.filter(worker=F("retries"))),
]


@pytest.mark.parametrize(("construct", "question"), REFUSED)
def test_refusals_name_the_construct(tasks, sql, construct, question):
    with pytest.raises(NotSupportedError, match=construct):
        list(question(tasks))


@pytest.mark.parametrize(
    "question",
    [
        lambda t: t.filter(worker__regex="("),
        lambda t: t.filter(duration__gt="soon"),
        lambda t: t.annotate(x=1 / F("retries")),
        lambda t: t.annotate(x=1 / F("retries")).iterator(),
        lambda t: t.annotate(x=fn.Cast("worker", models.IntegerField())),
        lambda t: t.annotate(x=fn.Repeat("worker", 10**10)),
        lambda t: t.annotate(x=Subquery(t.values("worker"))),
    ],
)
def test_values_without_a_result_are_data_errors(tasks, question):
    with pytest.raises(DataError):
        list(question(tasks))


def test_a_fraction_is_from_0_to_1():
    with pytest.raises(ValueError, match="from 0 to 1, not 95"):
        Percentile("duration", 95)


def test_an_absent_server_is_an_operational_error():
    for use in (TaskResult.objects.count, GroupResult(pk="g").save, TaskResult(pk="t").delete):
        with pytest.raises(OperationalError) as raised:
            use()
        assert isinstance(raised.value.__cause__, Unavailable)


def test_every_method_of_queryset_has_been_considered():
    """A method that Django adds may reach for SQL. Check it, and then list it here."""
    inherited = """
        aggregate alias all annotate as_manager complex_filter contains count create dates datetimes
        db defer difference distinct earliest exclude exists explain fetch_mode filter first get
        intersection iterator last latest none only order_by ordered prefetch_related query
        resolve_expression reverse select_related totally_ordered union using values values_list
    """
    known = {*inherited.split(), *vars(ResultQuerySet)}
    public = {name for name in dir(models.QuerySet) if not name.startswith("_")}
    assert public - known - {f"a{name}" for name in known} == set()


def test_the_remaining_methods_need_no_sql(tasks):
    result = tasks.select_related().prefetch_related().using("default").earliest("date_done")
    assert tasks.complex_filter({"worker": "w0"}).contains(result)
    assert list(tasks.dates("date_done", "day")) == [NOON.date()]
    assert list(tasks.datetimes("date_done", "hour")) == [NOON]
    assert len(tasks.in_bulk(f"{n}f" for n in range(2000))) == 1
    assert "w0" in str(tasks.filter(worker="w0").query)
    result.full_clean()


def test_a_total_beside_the_count_of_one_value(orm):
    load(orm, [task("a"), task("b", status="FAILURE")])
    failed = Count("id", filter=Q(status="FAILURE"))
    assert TaskResult.objects.aggregate(all=Count("id"), failed=failed) == {"all": 2, "failed": 1}


def test_an_annotation_named_duration_takes_the_fields_place(orm):
    load(orm, [task("a", 9, date_created=NOON), task("b", 1, date_created=NOON, date_started=NOON)])
    rows = TaskResult.objects.annotate(
        duration=F("date_done") - F("date_created"), twice=F("duration") + F("duration")
    )
    nine = timedelta(seconds=9)
    assert (rows.latest("duration").duration, rows.get(pk="a").twice) == (nine, 2 * nine)
    assert list(rows.filter(duration__gte=nine).values_list("pk", "duration")) == [("a", nine)]
    assert rows.aggregate(Max("duration")) == {"duration__max": nine}
    assert TaskResult.objects.get(pk="a").duration is None
