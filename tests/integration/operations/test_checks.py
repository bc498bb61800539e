import pytest
from django.conf import settings
from django.core import checks
from django.test import override_settings

from resultql.cli.local_server import LocalServer
from resultql.storage import topology
from tests.integration.operations.deployments import PASSWORD, connect, frozen
from tests.integration.operations.probes import many, rebuild_index, using
from tests.rows import load


def messages(options, deploy=False, **changed):
    given = {**options, **changed} if changed else options
    with override_settings(DJANGO_CELERY_RESULTS_REDIS=given):
        found = checks.run_checks(tags=["resultql"], include_deployment_checks=deploy)
    return sorted(map(str, found))


def ids(options, **changed):
    said = messages(options, deploy=True, **changed)
    return sorted(each.partition("(resultql.")[2][:4] for each in said)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"DRIVR": "raw"}, "Did you mean 'DRIVER'?"),
        ({"result_ttl": 60}, "Did you mean 'RESULT_TTL'?"),
        ({"DRIVER": "indexd"}, "Did you mean 'indexed'?"),
        ({"RESULT_TTL": "a day"}, "seconds or a timedelta"),
        ({"TAGS": "tenant"}, "must be a list"),
        ({"URL": "127.0.0.1:1"}, "must start with redis://"),
        ({"URL": "redis://127.0.0.1:port"}, "Check its port"),
        ({"URL": "redis://127.0.0.1:1/results"}, "database number"),
        ({"URL": "redis://127.0.0.1:1?timeot=3"}, "'timeot'"),
        ({"OPTIONS": {"socket_timout": 1}}, "'socket_timout'"),
        ({"OPTIONS": {"socket_timeout": "soon"}}, "socket_timeout must be a number of seconds"),
        ({"URL": "sentinel://127.0.0.1:1"}, "master_name"),
        ({"URL": "sentinel://127.0.0.1:1?master_name=m&sentinel_kwargs=x"}, "must be a dict"),
        ("redis://127.0.0.1:1", "must be a dict"),
    ],
)
def test_a_bad_setting_is_named_with_its_cure(given, said):
    (message,) = messages(given)
    assert said in message
    assert "resultql.E001" in message


def test_each_bad_setting_is_reported_once():
    assert ids({"DRIVR": "raw", "ALLOW_EDITS": "yes"}) == ["E001", "E001"]


def test_the_plain_check_needs_no_server():
    assert messages({"URL": "unix:///no/such/socket"}) == []


def test_a_timeout_from_the_environment(durable):
    assert messages({"URL": durable.url, "OPTIONS": {"socket_timeout": "5"}}, deploy=True) == []


def test_a_misspelt_name_of_the_setting():
    with override_settings(DJANGO_CELERY_RESULT_REDIS={}):
        del settings.DJANGO_CELERY_RESULTS_REDIS
        (message,) = checks.run_checks(tags=["resultql"])
    assert "Did you mean DJANGO_CELERY_RESULTS_REDIS?" in message.hint


def test_persistence_and_eviction(durable):
    options, client = {"URL": durable.url}, connect(durable)
    assert ids(options) == []
    client.config_set("maxmemory-policy", "volatile-lru")
    assert ids(options) == []  # with no limit nothing is evicted
    client.config_set("maxmemory", "1gb")
    assert ids(options) == ["W002"]
    client.config_set("maxmemory-policy", "noeviction", "appendonly", "no")
    assert ids(options) == ["W003"]
    client.config_set("save", "3600 1")
    assert ids(options) == []
    client.execute_command("ACL", "SETUSER", "default", "-@dangerous")
    assert ids(options) == []


def test_a_server_that_has_hung(durable):
    with frozen(durable):
        (hung,) = messages({"URL": durable.url, "RETRY_FOR": 3600}, deploy=True)
    assert f"(resultql.E002) Redis at {durable.url} is unavailable: Timeout" in hung


def test_a_server_that_is_too_old(options, monkeypatch):
    monkeypatch.setattr(topology, "OLDEST_SERVER", 99)
    (message,) = messages(options, deploy=True)
    assert "needs Redis 99.0 or later" in message


def test_a_replica(durable, server_program):
    with LocalServer("--replicaof", "127.0.0.1", str(durable.port), program=server_program) as copy:
        assert "E003" in ids({"URL": copy.url})


def test_indexes_that_are_not_what_the_settings_ask_for(durable):
    options = {"URL": durable.url}
    with using(options, DRIVER="raw") as store:
        load(store, many(3))
    assert ids(options) == ["W004", "W004"]  # tasks and groups
    rebuild_index()
    assert ids(options) == []
    assert ids(options, TAGS=["tenant"]) == ["W004"]
    assert ids(options, PARTITIONS=4) == ["W005", "W005"]


def test_every_primary_of_a_cluster_is_checked(cluster):
    cluster.clients[2].config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
    try:
        (message,) = messages(cluster.options, deploy=True)
    finally:
        cluster.clients[2].config_set("maxmemory", 0, "maxmemory-policy", "noeviction")
    assert message.startswith(f"Redis at 127.0.0.1:{cluster.nodes[2].port}: (resultql.W002)")
    assert PASSWORD not in message
