"""Rows go when the writer's settings say, without beat."""

from datetime import UTC, datetime, timedelta

import pytest
from celery.exceptions import ImproperlyConfigured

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


def test_cleanup_removes_only_rows_whose_own_lifetime_has_ended(new_app, store, client):
    load(store, [task("imported", date_done=datetime.now(UTC) - timedelta(days=400))])
    new_app(result_expires=DAY).backend.mark_as_done("promised", 1)
    brief = new_app(result_expires=1)
    for n in range(300):
        brief.backend.mark_as_done(f"brief{n}", 1)
    eventually(lambda: store.tasks.get("brief299") is None)
    brief.tasks["celery.backend_cleanup"]()
    assert store.tasks.get_many(["imported", "promised"]).keys() == {"imported", "promised"}
    indexed = {id for key in client.keys("*:task:i:*:all") for id in client.zrange(key, 0, -1)}
    assert indexed == {b"imported", b"promised"}


@pytest.mark.parametrize("value", [-1, "soon"])
def test_a_bad_expiry_is_named(new_app, value):
    with pytest.raises(ImproperlyConfigured, match="result_expires must be a number of seconds"):
        new_app(result_expires=value).backend.as_uri()
