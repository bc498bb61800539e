from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta

import pytest
from django.core.exceptions import FieldError
from django.db import DatabaseError, DataError, IntegrityError, NotSupportedError, transaction
from django.db.models import Count, F, Max, Value, signals
from django.db.models.functions import Now, NullIf, Upper
from django.template import Context, Template
from django.utils import timezone
from django_celery_results import models as upstream

from resultql.django_integration.models import GroupResult, TaskResult
from tests.rows import NOON, load, task

TRACEBACK = 'Traceback:\n  File "a.py", line 1\n    go()\napp.Broken: no\n'


@contextmanager
def receiving(receiver, *names):
    for name in names:
        getattr(signals, name).connect(receiver, sender=TaskResult)
    try:
        yield
    finally:
        for name in names:
            getattr(signals, name).disconnect(receiver, sender=TaskResult)


def test_dates_follow_the_auto_now_rules(tasks):
    before = timezone.now()
    made = tasks.create(task_id="new", date_created=NOON, date_started=Now())
    assert before <= made.date_created <= made.date_done
    assert made.date_started >= before
    created, done = made.date_created, made.date_done
    made.save(update_fields=["worker"])
    tasks.filter(pk="new").update(worker="w")
    assert tasks.get(pk="new").date_done == done
    made.save()
    stored = tasks.get(pk="new")
    assert (stored.date_created, stored.status) == (created, "PENDING")
    assert stored.date_done > done


def test_update_fields_leaves_the_other_fields_to_other_writers(tasks):
    stale, partial = tasks.get(pk="2a"), tasks.only("queue").get(pk="2a")
    tasks.filter(pk="2a").update(status="REVOKED")
    stale.worker, partial.queue = "mine", "fast"
    stale.save(update_fields=["worker"])
    partial.save()
    tasks.only("pk").get(pk="2a").save()
    assert tasks.values_list("status", "worker", "queue").get(pk="2a") == (
        "REVOKED",
        "mine",
        "fast",
    )


def test_saving_a_row_that_is_gone(tasks):
    result = tasks.get(pk="2a")
    tasks.filter(pk="2a").delete()
    for options in ({"update_fields": ["worker"]}, {"force_update": True}):
        with pytest.raises(DatabaseError, match="did not affect any rows"):
            result.save(**options)
    result.save()
    assert tasks.get(pk="2a").worker == "w1"


def test_saving_an_expression_applies_it_once(tasks):
    result = tasks.get(pk="3e")
    result.retries = F("retries") + 10
    result.save()
    result.save()
    assert result.retries == tasks.get(pk="3e").retries == 12


@pytest.mark.parametrize(
    ("error", "write"),
    [
        (IntegrityError, lambda t: t.create(task_id="2a")),
        (IntegrityError, lambda t: TaskResult(task_id="2a").save()),
        (IntegrityError, lambda t: t.create(task_id=None)),
        (IntegrityError, lambda t: t.create(task_id="new", status=None)),
        (IntegrityError, lambda t: t.update(status=None)),
        (IntegrityError, lambda t: t.update(status=NullIf("status", Value("FAILURE")))),
        (IntegrityError, lambda t: t.get_or_create(task_id="2a", worker="other")),
        (IntegrityError, lambda t: t.bulk_create([TaskResult(pk="new"), TaskResult(pk="2a")])),
        (IntegrityError, lambda t: t.bulk_create([TaskResult(pk="new"), TaskResult(pk="new")])),
        (DataError, lambda t: t.create(task_id="new", date_started=NOON.replace(year=9000))),
        (DataError, lambda t: t.update(retries=10 / F("retries"))),
        (ValueError, lambda t: t.create(task_id="new", retries=F("retries") + 1)),
        (ValueError, lambda t: t.update(retries="many")),
        (ValueError, lambda t: t.bulk_update(t.all(), ["task_id"])),
        (FieldError, lambda t: t.update(duration=timedelta(0))),
        (FieldError, lambda t: t.update(exception="KeyError")),
        (FieldError, lambda t: t.update(task_id="other")),
        (FieldError, lambda t: t.update(retries=Max("retries"))),
        (TypeError, lambda t: t.all()[:2].delete()),
        (TypeError, lambda t: t.all()[:2].update(worker="w")),
        (TypeError, lambda t: t.values("worker").delete()),
        (NotSupportedError, lambda t: t.union(t.all()).delete()),
        (AttributeError, lambda t: t.delete()),
    ],
)
def test_a_bad_write_changes_nothing(tasks, error, write):
    before = list(tasks.values())
    with pytest.raises(error):
        write(tasks)
    assert list(tasks.values()) == before


def test_an_error_does_not_doom_a_sql_transaction(tasks, sql):
    with transaction.atomic():
        for write in (lambda: tasks.create(task_id="2a"), lambda: tasks.update(status=None)):
            with pytest.raises(IntegrityError):
                write()
        assert not transaction.get_rollback()


def test_exception_follows_the_traceback_but_outlives_other_edits(tasks, orm):
    load(orm, [task("x", status="FAILURE", exception="WorkerLostError")])
    result = tasks.get(pk="x")
    result.save()
    assert result.exception == tasks.get(pk="x").exception == "WorkerLostError"
    result.traceback = TRACEBACK
    result.save()
    assert result.exception == tasks.get(pk="x").exception == "Broken"
    tasks.update(traceback=None)
    assert tasks.get(pk="x").exception is None


def test_writes_neither_set_nor_move_a_deadline(tasks, orm, client):
    load(orm, [task("x")], lifetime=500)
    deadline = client.pexpiretime(key := orm.tasks.record_key("x"))
    tasks.get(pk="x").save()
    tasks.update(worker="w")
    assert client.pexpiretime(key) == deadline > 0
    assert client.ttl(orm.tasks.record_key(tasks.create(task_id="new").pk)) == -1


def test_signals(tasks):
    seen = []

    def note(signal, instance, **details):
        name = next(name for name, each in vars(signals).items() if each is signal)
        seen.append((name, instance.pk, details.get("created"), details.get("update_fields")))

    with receiving(note, "pre_save", "post_save", "pre_delete", "post_delete"):
        made = tasks.create(task_id="x")
        made.save(update_fields=["worker"])
        assert made.delete() == tasks.filter(retries=1).delete() == (1, {"resultql.TaskResult": 1})
    assert made.pk is None
    assert seen == [
        ("pre_save", "x", None, None),
        ("post_save", "x", True, None),
        ("pre_save", "x", None, {"worker"}),
        ("post_save", "x", False, {"worker"}),
        *[(name, id, None, None) for id in ("x", "2a") for name in ("pre_delete", "post_delete")],
    ]


def test_a_row_that_stops_matching_is_not_deleted(tasks):
    gone = []

    def retry(instance, **details):
        tasks.filter(pk="4b").update(status="RETRY")

    def note(instance, **details):
        gone.append(instance.pk)

    with receiving(retry, "pre_delete"), receiving(note, "post_delete"):
        assert tasks.filter(status="FAILURE").delete()[0] == 1
    assert gone == ["1f"]
    assert tasks.get(pk="4b").status == "RETRY"


def test_concurrent_writers_lose_nothing(tasks):
    def work(number):
        tasks.filter(pk="1f").update(retries=F("retries") + 1)
        claimed = tasks.filter(pk="2a", queue=None).update(queue=str(number))
        return claimed, tasks.get_or_create(task_id="once")[1]

    with ThreadPoolExecutor(8) as pool:
        claims, creations = zip(*pool.map(work, range(40)), strict=True)
    assert (tasks.get(pk="1f").retries, sum(claims), sum(creations)) == (40, 1, 1)


def test_update_through_annotations(tasks):
    shouted = tasks.annotate(name=Upper("task_name"), n=Count("queue")).filter(n=0, retries__lt=2)
    assert shouted.update(queue=F("name")) == 2
    assert set(tasks.values_list("queue", flat=True)) == {"APP.ADD", "APP.MAIL", None}
    assert tasks.none().update(queue="x") == 0
    assert tasks.none().delete() == (0, {})


@pytest.mark.parametrize("other", [{"id": 99}, {"id": "99"}, {"id": None}, {"pk": 99}])
def test_a_row_is_stored_under_its_task_id_whatever_its_id(orm, other):
    tasks = TaskResult.objects
    assert tasks.create(**other, task_id="a").pk == "a"
    tasks.bulk_create([TaskResult(task_id="b", **other)])
    for _ in range(2):
        tasks.update_or_create(task_id="c", defaults=other)
    (numbered := TaskResult(task_id="d")).id = 99
    numbered.save()
    tasks.create(id="e")
    assert set(tasks.in_bulk()) == set("abcde")
    assert (
        GroupResult.objects.create(group_id="g", **other).pk == GroupResult.objects.get().pk == "g"
    )


def test_update_or_create(tasks):
    options = {"defaults": {"worker": lambda: "again"}, "create_defaults": {"worker": "first"}}
    assert [tasks.update_or_create(pk="x", **options)[1] for _ in range(2)] == [True, False]
    assert tasks.get(pk="x").worker == "again"


def test_bulk_create_conflicts(tasks):
    def rows(*ids):
        return (TaskResult(task_id=id, worker="bulk", queue="bulk") for id in ids)

    assert len(tasks.bulk_create(rows("2a", "x"), ignore_conflicts=True)) == 2
    assert set(tasks.filter(worker="bulk").in_bulk()) == {"x"}
    tasks.bulk_create(
        rows("2a", "y"), update_conflicts=True, update_fields=["queue"], unique_fields=["task_id"]
    )
    assert set(tasks.filter(worker="bulk").in_bulk()) == {"x", "y"}
    assert set(tasks.filter(queue="bulk").in_bulk()) == {"2a", "x", "y"}


def test_bulk_update(tasks):
    rows = [*tasks.order_by("pk")[:3], TaskResult(pk="absent", retries=0)]
    rows[0].retries, rows[1].retries, rows[2].worker = 7, F("retries") + 10, "not saved"
    assert tasks.bulk_update(rows, ["retries"]) == 3
    assert tasks.filter(worker="w0").bulk_update(rows, ["retries"]) == 2
    assert list(tasks.order_by("pk").values_list("retries", "worker")[:3]) == [
        (7, "w0"),
        (11, "w1"),
        (2, "w0"),
    ]


def test_the_models_read_as_upstreams_do():
    for ours, theirs in ((TaskResult, upstream.TaskResult), (GroupResult, upstream.GroupResult)):
        fields = [field for field in theirs._meta.fields if field.name != "id"]
        values = {field.name: NOON if "date" in field.name else field.name for field in fields}
        assert ours(**values).as_dict() == theirs(**values).as_dict()
        assert str(ours(**values)) == str(theirs(**values))
        for field in fields:
            own = ours._meta.get_field(field.name)
            for name in ("__class__", "null", "max_length", "editable", "verbose_name"):
                assert getattr(own, name) == getattr(field, name)
            assert own.get_default() == field.get_default()


def test_templates_cannot_write(tasks):
    Template("{{ all.delete }}{{ all.first.delete }}").render(Context({"all": tasks.all()}))
    assert tasks.count() == 6


def test_manager_methods(tasks):
    assert (tasks.get_task("x").status, tasks.count()) == ("PENDING", 6)
    tasks.store_result("text/plain", "utf-8", "x", None, "STARTED", date_started=Now(), worker="w")
    tasks.store_result("text/plain", "utf-8", "x", "4", "SUCCESS")
    stored = tasks.get_task("x")
    assert (stored.result, stored.worker) == ("4", None)
    assert stored.duration > timedelta(0)

    tasks.exclude(pk="x").update(date_done=timezone.now() - timedelta(hours=2))
    assert tasks.get_all_expired(3600).count() == 6
    tasks.delete_expired(timedelta(hours=1))
    assert tasks.get().pk == "x"

    assert GroupResult.objects.get_group("g").result is None
    for result in ("[]", "[1]"):
        GroupResult.objects.store_group_result("application/json", "utf-8", "g", result)
    assert GroupResult.objects.get_group("g").result == "[1]"
