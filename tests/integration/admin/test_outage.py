import signal

import pytest
from django.db import OperationalError

from resultql.cli.local_server import LocalServer
from resultql.django_integration.admin import TaskResultAdmin
from resultql.django_integration.conf import get_store
from tests.integration.admin.pages import GROUPS, TASKS, choose, configured, listed, text
from tests.rows import load, task


@pytest.mark.timeout(120)  # far below RETRY_FOR, which the admin must not wait for
@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_the_admin_says_that_redis_is_down(admin, server_program, fault):
    with LocalServer("--requirepass", "hunter2", program=server_program) as server:
        url = server.url.replace("//", "//:hunter2@")
        with configured(URL=url, RETRY_FOR=3600, OPTIONS={"socket_timeout": 3600}):
            load(get_store(), [task("a")])
            assert listed(admin.get(TASKS)) == ["a"]
            server.process.send_signal(fault)
            views = (TASKS, f"{TASKS}dashboard/", f"{TASKS}a/change/", GROUPS)
            for response in (*map(admin.get, views), choose(admin, "delete_selected", ["a"])):
                said = text(response, 503)
                assert "Redis is unavailable" in said
                assert f"127.0.0.1:{server.port}" in said
                assert "hunter2" not in said
            assert "Task results" in text(admin.get("/admin/"))
            server.kill()
            server.start()
            assert "0 task results" in text(admin.get(TASKS))


def test_a_refusal_is_shown(admin, server):
    with configured(URL=server.url.replace("//", "//nobody:wrong@")):
        assert "refused to log us in" in text(admin.get(TASKS), 503)


def test_a_fault_of_the_sql_database_is_not_blamed_on_redis(admin, monkeypatch):
    def fail(self, request):
        raise OperationalError("no such table")

    monkeypatch.setattr(TaskResultAdmin, "get_queryset", fail)
    with pytest.raises(OperationalError):
        admin.get(TASKS)
