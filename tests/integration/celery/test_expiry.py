"""Rows go when the writer's settings say, without beat."""

from datetime import UTC, datetime, timedelta

import pytest
from celery.exceptions import ImproperlyConfigured

from resultql.storage.table import Table
from tests.rows import load, task
from tests.workers import eventually

DAY = 86400


@pytest.fixture
def left(store, client):
    """The seconds that a row has left, to the minute. None for never."""
    return lambda id: None if (ttl := client.ttl(store.tasks.record_key(id))) == -1 else approx(ttl)


def approx(seconds):
    return pytest.approx(seconds, abs=60)


def test_each_write_fixes_the_deadline(new_app, left):
    app = new_app(result_expires=timedelta(hours=1), result_failure_expires=2 * DAY)
    app.send_task("send", task_id="t", countdown=30 * DAY)
    assert left("t") == 37 * DAY
    app.backend.store_result("t", None, "STARTED")
    assert left("t") == 7 * DAY
    app.backend.mark_as_failure("t", KeyError())
    assert left("t") == 2 * DAY
    app.backend.mark_as_done("t", 1)
    assert left("t") == 3600


def test_an_unfinished_row_lasts_at_least_the_expiry(new_app, left):
    new_app(result_expires=30 * DAY).backend.store_result("t", None, "STARTED")
    assert left("t") == 30 * DAY


@pytest.mark.parametrize("never", [None, 0])
def test_never_means_never(new_app, store, left, never):
    app = new_app(result_expires=never)
    load(store, [task("old")])
    app.send_task("send", task_id="queued")
    app.backend.mark_as_done("done", 1)
    app.backend.cleanup()
    assert left("old") is left("queued") is left("done") is None


def test_writers_remove_expired_rows_from_the_indexes(new_app, store, client):
    load(store, [task("imported")])
    new_app(result_expires=0.05).backend.mark_as_done("brief", 1)
    backend = new_app().backend

    def indexed():
        backend.store_result("busy", None, "STARTED")
        return {id for key in client.keys("*:task:i:*:all") for id in client.zrange(key, 0, -1)}

    eventually(lambda: indexed() == {b"imported", b"busy"})


def test_cleanup_removes_only_finished_rows_past_their_expiry(new_app, store):
    def aged(id, days, status):
        return task(id, status=status, date_done=datetime.now(UTC) - timedelta(days=days))

    doomed = [aged("a", 2, "SUCCESS"), aged("b", 2, "REVOKED"), aged("c", 9, "FAILURE")]
    kept = [aged("d", 0.5, "SUCCESS"), aged("e", 2, "FAILURE"), aged("f", 99, "STARTED")]
    load(store, doomed + kept)
    new_app(result_failure_expires=5 * DAY).backend.cleanup()
    assert store.tasks.get_many(list("abcdef")).keys() == set("def")


@pytest.mark.parametrize("value", [-1, "soon"])
def test_a_bad_expiry_is_named(new_app, value):
    with pytest.raises(ImproperlyConfigured, match="result_expires must be a number of seconds"):
        new_app(result_expires=value).backend.as_uri()


def test_cleanup_goes_in_batches_can_be_rerun_and_spares_a_refreshed_row(app, monkeypatch):
    store, ids, batches = app.backend.store, [f"t{n}" for n in range(2000)], []
    load(store, [task(id) for id in ids])
    remove = Table.remove_versions

    def interfere(table, versions):
        batches.append(list(versions))
        if len(batches) == 1:
            load(store, [task(batches[0][0], date_done=datetime.now(UTC))])
        elif len(batches) == 2:
            raise InterruptedError
        return remove(table, versions)

    monkeypatch.setattr(Table, "remove_versions", interfere)
    with pytest.raises(InterruptedError):
        app.backend.cleanup()
    app.backend.cleanup()
    assert list(store.tasks.get_many(ids)) == batches[0][:1]
    assert max(map(len, batches)) <= 1000
