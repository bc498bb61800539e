import pytest
from django.db.backends.base.base import BaseDatabaseWrapper

from tests.rows import NOON, load, task


@pytest.fixture(autouse=True)
def _no_sql(request, monkeypatch):
    """A test that has not asked for `sql` fails on any use of a SQL connection."""
    if "sql" not in request.fixturenames:
        for method in ("connect", "ensure_connection", "cursor"):
            monkeypatch.setattr(
                BaseDatabaseWrapper, method, lambda self: pytest.fail("SQL is used")
            )


@pytest.fixture
def tasks(orm):
    """Six stored tasks, done a second apart, and created in the order of the letters."""
    from resultql.django_integration.models import TaskResult

    rows = [
        task(
            id,
            seconds,
            status="FAILURE" if seconds % 3 == 0 else "SUCCESS",
            task_name=f"app.{'add' if seconds % 2 else 'mail'}",
            worker=f"w{seconds % 2}",
            retries=seconds,
            date_created=NOON.replace(hour=1, minute=ord(id[1]) - ord("a")),
            date_started=NOON,
        )
        for seconds, id in enumerate(["1f", "2a", "3e", "4b", "5d", "6c"])
    ]
    load(orm, rows)
    return TaskResult.objects
