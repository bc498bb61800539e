"""What a real prefork worker stores."""

import json
from datetime import timedelta

import pytest
from celery import chord, group
from celery.exceptions import NotRegistered, TimeLimitExceeded

from resultql.celery_integration.payloads import ResultTooLarge
from tests.workers import Worker, eventually


def row(worker, result):
    return worker.store.tasks.get(result.id)


def test_a_success_is_described_by_default_without_its_arguments(worker):
    result = worker.task("add").delay(2, 3)
    assert result.get(timeout=30) == 5
    stored = row(worker, result)
    assert (stored["status"], stored["result"]) == ("SUCCESS", "5")
    assert (stored["task_name"], stored["worker"]) == ("tests.tasks.add", "tests@worker")
    assert (stored["queue"], stored["retries"], stored["root_id"]) == ("plain", 0, result.id)
    assert stored["task_args"] is stored["task_kwargs"] is None
    assert (result.name, result.queue, result.retries) == ("tests.tasks.add", "plain", 0)
    assert result.date_done == stored["date_done"]


def test_a_failure_has_its_traceback_and_exception(worker):
    result = worker.task("fail").delay("card declined")
    with pytest.raises(ValueError, match="card declined"):
        result.get(timeout=30)
    assert "ValueError: card declined" in result.traceback
    assert row(worker, result)["exception"] == "ValueError"


def test_duration_is_right_without_track_started(worker):
    result = worker.task("nap").apply_async((0.2,), countdown=0.3)
    created = row(worker, result)["date_created"]
    result.get(timeout=30)
    stored = row(worker, result)
    assert stored["date_created"] == created
    assert stored["date_started"] >= stored["eta"] > created
    assert stored["date_done"] - stored["date_started"] >= timedelta(seconds=0.2)


def test_a_saved_group_is_restored(worker):
    result = group(worker.task("add").s(n, n) for n in range(3)).delay()
    result.save()
    restored = worker.app.GroupResult.restore(result.id)
    assert restored.get(timeout=30) == [0, 2, 4]
    assert {row(worker, member)["group_id"] for member in result} == {result.id}
    result.delete()
    result.delete()
    assert eventually(lambda: worker.app.GroupResult.restore(result.id) is None)


def test_a_retry_keeps_its_row_and_shows_when_it_is_due(worker):
    result = worker.task("flaky").delay(1, countdown=3600)
    eventually(lambda: result.state == "RETRY")
    stored = row(worker, result)
    assert stored["exception"] == "KeyError"
    assert stored["eta"] - stored["date_done"] > timedelta(minutes=59)
    assert result.date_done is None


def test_retries_are_counted_and_success_clears_the_error(worker):
    result = worker.task("flaky").delay(2)
    assert result.get(timeout=30) == result.retries == 2
    stored = row(worker, result)
    assert stored["traceback"] is stored["exception"] is None


def test_revoking_a_retry_keeps_what_is_known(extended_worker):
    result = extended_worker.task("flaky").delay(1, countdown=0.5)
    eventually(lambda: result.state == "RETRY")
    result.revoke()
    eventually(lambda: result.state == "REVOKED")
    stored = row(extended_worker, result)
    assert (stored["task_name"], stored["queue"]) == ("tests.tasks.flaky", "extended")
    assert stored["task_args"] == "[1]"


def test_a_hard_time_limit_ends_a_task_in_progress(worker, tmp_path):
    result = worker.task("gated").apply_async([str(tmp_path / "never")], time_limit=0.3)
    with pytest.raises(TimeLimitExceeded):
        result.get(timeout=30)
    stored = row(worker, result)
    assert (stored["status"], stored["exception"]) == ("FAILURE", "TimeLimitExceeded")
    assert stored["task_name"] == "tests.tasks.gated"


def test_the_start_time_does_not_move_as_a_task_goes_on(worker, tmp_path):
    result = worker.task("gated").delay(str(tmp_path / "gate"))
    eventually(lambda: result.state == "WAITING")
    before = row(worker, result)
    (tmp_path / "gate").touch()
    result.get(timeout=30)
    after = row(worker, result)
    assert after["date_created"] <= before["date_started"] == after["date_started"]
    assert before["date_done"] < after["date_done"]


@pytest.mark.parametrize("protocol", [1, 2])
@pytest.mark.parametrize(
    "how", [{"headers": {"periodic_task_name": "nightly"}}, {"periodic_task_name": "nightly"}]
)
def test_the_schedule_is_named_by_a_header_or_an_option(worker, how, protocol):
    publisher = worker.publisher({"TRACK_PENDING": False}, task_protocol=protocol)
    result = publisher.send_task("tests.tasks.flaky", [1], **how)
    result.get(timeout=30)
    assert row(worker, result)["periodic_task_name"] == "nightly"


def test_an_unknown_task_fails_under_its_name(worker):
    result = worker.publisher({"TRACK_PENDING": False}).send_task("no.such.task")
    with pytest.raises(NotRegistered):
        result.get(timeout=30)
    assert result.name == "no.such.task"


def test_request_meta_is_stored_as_upstream_does(worker):
    result = worker.task("annotate").delay(rows=7)
    result.get(timeout=30)
    assert json.loads(row(worker, result)["meta"]) == {"rows": 7, "children": []}
    assert worker.app.backend.get_task_meta(result.id)["rows"] == 7


def test_a_chain_knows_its_parents_and_children(worker):
    add = worker.task("add")
    last = (add.s(1, 1) | add.s(2)).delay()
    assert last.get(timeout=30) == 4
    last.parent.get(timeout=30)
    assert row(worker, last)["parent_id"] == row(worker, last)["root_id"] == last.parent.id
    assert [child.id for child in last.parent.children] == [last.id]


@pytest.mark.parametrize("track", [True, False])
def test_tags_come_from_stamps_and_headers(extended_worker, track):
    publisher = extended_worker.publisher({"TRACK_PENDING": track})
    echo = publisher.signature("tests.tasks.echo")
    stamped = echo.clone()
    stamped.stamp(tenant="acme")
    results = stamped.delay(), echo.apply_async(headers={"tenant": 7}), echo.delay()
    for result in results:
        result.get(timeout=30)
    assert [row(extended_worker, result)["tenant"] for result in results] == ["acme", "7", None]
    meta = publisher.backend.get_task_meta(results[0].id)
    assert (meta["stamped_headers"], meta["tenant"]) == (["tenant"], "acme")


@pytest.mark.parametrize("name", ["unheard", "ignore"])
def test_the_worker_removes_the_row_of_a_result_that_only_it_knows_is_ignored(worker, name):
    publisher = worker.publisher()
    publisher.tasks.unregister(f"tests.tasks.{name}")
    result = publisher.send_task(f"tests.tasks.{name}", countdown=0.3)
    assert row(worker, result)["status"] == "PENDING"
    eventually(lambda: row(worker, result) is None)


@pytest.mark.parametrize("text", ["x", "日"])
def test_a_result_over_the_limit_is_a_failure(extended_worker, text):
    repeat, size = extended_worker.task("repeat"), len(text.encode())
    assert repeat.delay(text, 9_990 // size).get(timeout=30) == text * (9_990 // size)
    with pytest.raises(ResultTooLarge, match="MAX_RESULT_BYTES allows 10,000"):
        repeat.delay(text, 10_002 // size).get(timeout=30)


def test_bytes_over_the_limit_are_a_failure(extended_worker):
    with pytest.raises(ResultTooLarge):
        extended_worker.task("repeat").delay(b"\xff", 10_001).get(timeout=30)


def test_an_exception_over_the_limit_is_still_a_failure(extended_worker):
    result = extended_worker.task("fail").delay("x", 20_000)
    with pytest.raises(ResultTooLarge):
        result.get(timeout=30)
    assert row(extended_worker, result)["exception"] == "ValueError"


@pytest.mark.parametrize("message", ["a\0b", "a\ud800b"])
def test_any_text_in_an_error_is_stored(worker, message):
    result = worker.task("fail").delay(message)
    assert result.get(timeout=30, propagate=False).args == (message,)
    assert message in result.traceback


def test_a_worker_loads_no_query_engine(worker):
    heavy = ("numpy", "duckdb", "nanoarrow", "lark", "django.db")
    assert worker.task("loaded").delay(*heavy).get(timeout=30) == []


@pytest.mark.parametrize("pool", ["prefork", "threads", "gevent"])
def test_a_new_worker_times_its_first_task_and_runs_chords(lasting_server, pool):
    options = {"URL": lasting_server.url, "KEY_PREFIX": pool}
    with Worker(lasting_server.url, options, pool=pool, task_default_queue=pool) as worker:
        worker.app.set_current()
        first = worker.task("start_chord").delay(20)
        assert worker.app.AsyncResult(first.get(timeout=30)).get(timeout=30) == list(range(20))
        assert row(worker, first)["date_started"]


def test_a_late_retry_does_not_replace_the_next_attempts_failure(worker):
    result = worker.task("overtaken").delay()
    eventually(lambda: f"[{result.id}] retry:" in worker.log)
    assert (result.state, result.retries) == ("FAILURE", 1)


def test_a_replaced_task_stays_listed_until_its_replacement_has_run(worker, tmp_path):
    gate, echo = tmp_path / "gate", worker.task("echo")
    result = worker.task("become").delay(worker.task("gated").s(str(gate), 1) | echo.s())
    created = row(worker, result)["date_created"]
    eventually(lambda: f"[{result.id}] ignored" in worker.log)
    gate.touch()
    assert result.get(timeout=30) == 1
    assert row(worker, result)["date_created"] == created
    assert result.name == "tests.tasks.echo"


def test_a_failed_id_that_is_sent_again_shows_its_retries(worker):
    failed = worker.task("exhaust").delay()
    failed.get(timeout=30, propagate=False)
    again = worker.task("flaky").apply_async((1, 3600), task_id=failed.id)
    eventually(lambda: row(worker, again)["status"] == "RETRY")
    assert row(worker, again)["retries"] == 0


def test_an_ignored_success_does_not_leave_its_retry_listed(worker, tmp_path):
    result = worker.task("unheard_retry").delay(str(tmp_path / "gate"))
    assert eventually(lambda: row(worker, result))["status"] == "RETRY"
    (tmp_path / "gate").touch()
    eventually(lambda: row(worker, result) is None)


def test_a_task_that_is_killed_before_it_reports_has_a_duration(worker):
    result = worker.task("nap").apply_async((60,), time_limit=0.5, countdown=0.3)
    with pytest.raises(TimeLimitExceeded):
        result.get(timeout=30)
    stored = row(worker, result)
    assert stored["date_started"] >= stored["eta"]
    assert stored["date_done"] - stored["date_started"] >= timedelta(seconds=0.4)


def test_an_exception_that_celery_wraps_keeps_its_name(worker):
    result = worker.task("decline").delay()
    result.get(timeout=30, propagate=False)
    assert row(worker, result)["exception"] == "Declined"


@pytest.mark.parametrize("pool", ["threads", "gevent", "solo"])
def test_the_other_pools(server, options, pool):
    with Worker(server.url, options, pool=pool, timezone="Asia/Tokyo") as worker:
        worker.app.set_current()
        header = [worker.task("nap").s(0.1, "slept"), worker.task("flaky").s(2)]
        result = chord(header)(worker.task("echo").s())
        assert result.get(timeout=30) == ["slept", 2]
        stored = row(worker, result.parent[0])
    assert stored["date_created"] <= stored["date_started"]
    assert 0.1 <= (stored["date_done"] - stored["date_started"]).total_seconds() < 30
