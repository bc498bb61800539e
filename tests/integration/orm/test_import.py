import io
import json
import os
import pickle
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from celery import Celery, _state
from celery.app.task import Context
from django.core.management import CommandError, call_command
from django.db import connection
from django.utils import timezone
from django_celery_results import models as old

from resultql.django_integration.importing import loader, sql_tables
from resultql.django_integration.models import GroupResult, TaskResult
from tests.memory import MEGABYTE, memory_below
from tests.rows import NOON, load, task

SHARED = [field.name for field in old.TaskResult._meta.fields if field.name != "id"]
JSON = {"content_type": "application/json", "content_encoding": "utf-8"}


@pytest.fixture
def app(orm):
    before = _state._tls.current_app
    yield Celery(backend="resultql", broker="memory://", fixups=[])
    _state._set_current_app(before)


@pytest.fixture
def add(app, sql, monkeypatch):
    """Adds a row to django-celery-results' table. Batches are small, so that there are several."""

    def add(task_id, done=NOON, **values):
        old.TaskResult.objects.create(task_id=task_id, **{"status": "SUCCESS", **JSON, **values})
        row = old.TaskResult.objects.filter(task_id=task_id)
        row.update(date_created=done - timedelta(minutes=1), date_done=done)

    for module in (loader, sql_tables):
        monkeypatch.setattr(module, "BATCH", 2)
    yield add
    old.TaskResult.objects.all().delete()
    old.GroupResult.objects.all().delete()


@pytest.fixture
def stock(app, server):
    """Makes Celery's own backend, on the server that the store is on."""

    def make(**conf):
        other = Celery(backend=server.url, broker="memory://", set_as_current=False, fixups=[])
        other.conf.update(conf)
        return other.backend

    return make


def run(*arguments, errors=None):
    output, errors = io.StringIO(), errors or io.StringIO()
    call_command("celery_results_redis_import", *arguments, stdout=output, stderr=errors)
    return output.getvalue(), errors.getvalue()


def test_tables_are_copied_with_their_dates(add, app):
    add("a", result="[1, 2]", task_name="日本", date_started=NOON, meta='{"children": []}')
    add("b", status="FAILURE", result='{"exc_type": "KeyError", "exc_message": []}', worker="w")
    add("c", timezone.now(), status="STARTED", task_args='"(1,)"', periodic_task_name="nightly")
    old.GroupResult.objects.create(
        group_id="g", result='[["g", null], [[["a", null], null]]]', **JSON
    )
    source = list(old.TaskResult.objects.values(*SHARED).order_by("task_id"))

    assert "Tasks: 3 would be imported" in run("--dry-run")[0]
    assert not TaskResult.objects.exists()
    output, errors = run()
    assert (output.splitlines()[:2], errors) == (
        [
            "Tasks: 3 imported, 0 already up to date, 0 unreadable.",
            "Groups: 1 imported, 0 already up to date, 0 unreadable.",
        ],
        "",
    )
    for model in (TaskResult, old.TaskResult):
        assert list(model.objects.values(*SHARED).order_by("task_id")) == source
    assert GroupResult.objects.get().date_done == old.GroupResult.objects.get().date_done
    assert TaskResult.objects.get(exception="KeyError").pk == "b"
    assert app.GroupResult.restore("g").results[0].result == [1, 2]
    assert "Tasks: 0 imported, 3 already up to date" in run()[0]


ESCAPED = {
    "result": json.dumps({"name": "Zoë 😀", "path": "C:\\u00eb"}),
    "task_args": json.dumps("('Zoë',)"),
    "task_kwargs": json.dumps({"name": "Zoë"}),
    "meta": json.dumps({"by": "Zoë"}),
}


def test_a_search_finds_imported_text_that_was_escaped(add, app):
    add("a", **ESCAPED)
    add("not json", result=r"Zo\u00eb", content_type="text/plain")
    old.GroupResult.objects.create(group_id="g", result=json.dumps(["Zoë"]), **JSON)
    run()
    for text in ("Zoë", "result:Zoë", "args:Zoë", "kwargs:Zoë", "meta:Zoë"):
        assert TaskResult.objects.search(text).get().pk == "a"
    assert app.AsyncResult("a").result == json.loads(ESCAPED["result"])
    assert TaskResult.objects.get(pk="not json").result == r"Zo\u00eb"
    assert GroupResult.objects.get().result == '["Zoë"]'


def test_importing_again_mends_rows_that_were_imported_with_escapes(add, orm):
    for id in ("a", "edited"):
        add(id, **ESCAPED)
    load(orm, [task("a", **ESCAPED), task("edited", **{**ESCAPED, "result": "1"})])
    assert r"2 would be rid of \u escapes" in run("--dry-run")[0]
    assert not TaskResult.objects.search("Zoë").exists()
    assert r"0 imported, 0 already up to date, 0 unreadable. 2 were rid of" in run()[0]
    assert TaskResult.objects.search("Zoë").filter(date_done=NOON).count() == 2
    assert TaskResult.objects.search("result:Zoë").get().pk == "a"
    assert TaskResult.objects.get(pk="edited").result == "1"
    assert "Tasks: 0 imported, 2 already up to date, 0 unreadable.\n" in run()[0]


@pytest.mark.parametrize("source", ["sql", "redis"])
def test_large_results_are_imported_a_few_at_a_time(add, stock, server, monkeypatch, source):
    for module in (loader, sql_tables):
        monkeypatch.setattr(module, "BATCH", 1000)
    backend = stock()
    for number in range(100):
        if source == "sql":
            add(f"t{number}", result=json.dumps("x" * MEGABYTE))
        else:
            backend.mark_as_done(f"t{number}", "x" * MEGABYTE)
    with memory_below(70):
        output, _ = run(*(["--from-redis", server.url] if source == "redis" else []))
    assert "Tasks: 100 imported" in output


def test_a_newer_state_is_never_replaced(add, orm):
    for id in ("older", "newer", "final"):
        add(id, status="FAILURE")
    running = {"status": "RETRY", "queue": "kept", "result": "1"}
    load(orm, [task("older", -1, **running), task("newer", 1, **running), task("final", -1)])
    run()
    assert list(TaskResult.objects.order_by("pk").values_list("status", "queue", "result")) == [
        ("SUCCESS", None, None),
        ("RETRY", "kept", "1"),
        ("FAILURE", "kept", None),
    ]


def test_a_state_written_during_the_import_wins(add, orm, monkeypatch):
    add("raced", status="STARTED")
    write = loader.Loader._write

    def after_a_worker(*arguments):
        load(orm, [task("raced", 5)])
        return write(*arguments)

    monkeypatch.setattr(loader.Loader, "_write", after_a_worker)
    assert "Tasks: 0 imported, 1 already up to date" in run()[0]
    assert TaskResult.objects.get().status == "SUCCESS"


@pytest.mark.parametrize("since", ["2026-03-02", " 2026-03-02 12:00", "2026-03-02T13:00+01:00"])
def test_since(add, since):
    add("before", NOON - timedelta(hours=13))
    add("at")
    run("--since", since)
    assert TaskResult.objects.get().pk == "at"


def test_unreadable_rows_are_reported_and_the_rest_go_on(add):
    for id in ("a", "month", "text", "far\x1b", "z"):
        add(id)
    with connection.cursor() as cursor:
        for id, done in [
            ("month", "2026-13-01 00:00"),
            ("text", "?"),
            ("far\x1b", "9000-01-01 00:00"),
        ]:
            table = old.TaskResult._meta.db_table
            cursor.execute(f"UPDATE {table} SET date_done = %s WHERE task_id = %s", [done, id])
    for options in (["--dry-run"], []):
        output, errors = run(*options)
        assert "imported, 0 already up to date, 3 unreadable" in output
        assert len(errors.splitlines()) == 3
        assert r"'far\x1b': date_done must be between" in errors
    assert set(TaskResult.objects.in_bulk()) == {"a", "z"}


def test_the_table_of_an_older_release(add):
    add("a")
    rename = f"ALTER TABLE {old.TaskResult._meta.db_table} RENAME COLUMN %s TO %s"
    with connection.cursor() as cursor:
        cursor.execute(rename % ("date_created", "absent"))
        try:
            run()
        finally:
            cursor.execute(rename % ("absent", "date_created"))
    assert TaskResult.objects.get().date_created == NOON


def test_progress_is_shown_on_a_terminal(add, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    add("a")
    assert "1/1" in run(errors=Terminal())[1]


@pytest.mark.parametrize("conf", [{}, {"result_compression": "gzip"}])
def test_from_the_stock_backend(app, stock, server, client, conf):
    backend = stock(result_extended=True, **conf)
    request = Context(task="app.add", args=[1, "é"], kwargs={}, hostname="w", retries=2, group="g")
    value = {"when": datetime(2026, 1, 1, tzinfo=UTC), "price": Decimal("1.10"), "raw": b"\xff"}
    backend.store_result("ok", value, "SUCCESS", request=request)
    backend.mark_as_failure("bad", KeyError("k"), traceback="Traceback")
    backend.store_result("running", {"done": 3}, "PROGRESS")
    backend.save_group("g", app.GroupResult("g", [app.AsyncResult("ok")]))
    backend.set_chord_size("g", 1)
    source = {key: client.dump(key) for key in client.keys("celery-*")}

    output, errors = run("--from-redis", server.url)
    assert ("Tasks: 3 imported" in output, "Groups: 1 imported" in output, errors) == (
        True,
        True,
        "",
    )
    assert {key: client.dump(key) for key in client.keys("celery-*")} == source
    result = app.AsyncResult("ok")
    assert (result.result, result.args, result.name, result.retries) == (
        value,
        [1, "é"],
        "app.add",
        2,
    )
    assert result.date_done == datetime.fromisoformat(backend.get_task_meta("ok")["date_done"])
    assert isinstance(app.AsyncResult("bad").result, KeyError)
    assert TaskResult.objects.get(exception="KeyError").traceback == "Traceback"
    assert app.AsyncResult("running").info == {"done": 3}
    assert app.GroupResult.restore("g").results == [result]

    backend.mark_as_done("running", 9)
    assert "Tasks: 1 imported, 2 already up to date" in run("--from-redis", server.url)[0]
    assert TaskResult.objects.get(pk="running").result == "9"


def test_msgpack_stays_msgpack(app, stock, server):
    app.conf.result_accept_content = ["msgpack"]
    stock(result_serializer="msgpack").mark_as_done("packed", {"raw": b"\xff"})
    run("--from-redis", server.url)
    assert app.AsyncResult("packed").result == {"raw": b"\xff"}


def test_a_prefix_and_since_with_the_stock_backend(stock, server):
    stock().mark_as_done("other", 1)
    stock(result_backend_transport_options={"global_keyprefix": "a*"}).mark_as_done("ours", 1)
    source = ("--from-redis", server.url, "--key-prefix", "a*")
    assert "Tasks: 0 imported" in run(*source, "--since", "2200-01-01")[0]
    run(*source)
    assert TaskResult.objects.get().pk == "ours"


def test_pickles_are_never_loaded(stock, server, client, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "loaded"),)

    client.set("celery-task-meta-pickled", pickle.dumps(MakesAFolder()))
    stock(result_serializer="pickle", result_compression="gzip").set(
        "celery-task-meta-packed",
        stock(result_serializer="pickle", result_compression="gzip").encode(MakesAFolder()),
    )
    odd = b'{"result": 1, "status": "SUCCESS", "traceback": 5}'
    for number, junk in enumerate([b"", b"{", b"[]", b'{"result": 1, "status": 5}', odd]):
        client.set(f"celery-task-meta-{number}", junk)
    stock().mark_as_done("fine", 1)
    output, errors = run("--from-redis", server.url)
    assert "Tasks: 1 imported, 0 already up to date, 7 unreadable" in output
    assert "'pickled': It is neither JSON nor msgpack" in errors
    assert not (tmp_path / "loaded").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--since", "yesterday"], "not a date such as"),
        (["--since", "2026-02-30"], "not a date such as"),
        (["--database", "archive"], "'archive' doesn't exist"),
        (["--from-redis", "localhost"], "must start with redis://"),
        (["--key-prefix", "a"], "goes with --from-redis"),
    ],
)
def test_bad_arguments(app, arguments, message):
    with pytest.raises(CommandError, match=message):
        run(*arguments)


def test_a_source_that_refuses_us_is_named_without_its_password(app, server):
    with pytest.raises(CommandError, match="Cannot read from") as raised:
        run("--from-redis", server.url.replace("//", "//nobody:hunter2@"))
    assert "hunter2" not in str(raised.value)
