"""Settings that RediSearch cannot serve are explained, and still give right answers."""

import sys

import pytest
import redis
from django.core.checks import run_checks
from django.test import override_settings

from resultql.cli.local_server import LocalServer, free_port
from resultql.compiler import engine
from resultql.storage.config import Config
from resultql.storage.errors import ConfigError
from resultql.storage.rebuild import rebuild
from resultql.storage.store import Store
from tests.asking import contains, ids, listing
from tests.rows import load, task
from tests.workers import eventually

NEEDS = [{"DRIVER": "redis_om"}, {"SEARCH": "redisearch"}]


def reported(options):
    with override_settings(DJANGO_CELERY_RESULTS_REDIS=options):
        return [each.id for each in run_checks(tags=["resultql"])]


def assert_explained(options, words):
    store, where = Store(Config.parse(options)), contains("task_id", "ORDER")
    load(store, [task("order-1"), task("other")])
    assert ids(store, where) == ["order-1"]
    assert words in engine.explain(store, listing(where))
    with pytest.raises(ConfigError, match=words):
        rebuild(store.tasks)


@pytest.mark.parametrize("need", NEEDS)
def test_a_fit_server(search_options, need):
    assert reported(search_options | need) == []


@pytest.mark.parametrize("need", NEEDS)
def test_a_server_without_search(options, need):
    assert reported(options) == []
    assert reported(options | need) == ["resultql.E104"]
    assert_explained(options | need, "has no RediSearch")


def test_a_missing_extra(search_options, monkeypatch):
    monkeypatch.setitem(sys.modules, "redis_om", None)
    assert reported(search_options | NEEDS[1]) == []
    assert reported(search_options | NEEDS[0]) == ["resultql.E101"]
    assert_explained(search_options | NEEDS[0], "needs its extra")


def test_another_database_is_reported_even_with_no_server(tmp_path):
    options = {"URL": f"unix://{tmp_path}/no-server?db=1", "RETRY_FOR": 0}
    assert reported(options | NEEDS[1]) == ["resultql.E102"]


def test_a_cluster():
    arguments = ("--cluster-enabled", "yes", "--cluster-port", str(free_port()))
    with (
        LocalServer(*arguments, "--cluster-announce-ip", "127.0.0.1") as node,
        redis.Redis.from_url(node.url, protocol=2) as client,
    ):
        client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        eventually(lambda: b"state:ok" in client.execute_command("CLUSTER", "INFO"))
        options = {"URL": node.url, "DRIVER": "keyed", **NEEDS[1]}
        assert reported(options) == ["resultql.E103"]
        assert_explained(options, "Redis Cluster")
