"""Where the backend finds its store, and how it gets in."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from celery import Celery
from django.core.management import CommandError, call_command
from django.db import connection, transaction
from django.db.models.signals import post_save
from django.test import override_settings
from django.test.utils import (
    CaptureQueriesContext,
    setup_test_environment,
    teardown_test_environment,
)
from redis import Redis

from resultql.celery_integration.settings import celery_config, django_config
from resultql.cli.local_server import LocalServer
from resultql.django_integration.models import GroupResult, TaskResult
from resultql.storage.errors import ConfigError, Refused
from tests.workers import eventually


def config(url, options=None, **conf):
    app = Celery(set_as_current=False)
    app.conf.update(result_backend_transport_options=options, **conf)
    return celery_config(app.conf, url)


def test_the_options_of_the_stock_backend_carry_over():
    options = {"master_name": "m", "global_keyprefix": "shop", "retry_policy": {}, "tags": ["org"]}
    url = "sentinel://a:1/0;resultql+sentinel://b:2/0"
    found = config(url, options, redis_socket_timeout="3", redis_password="p")
    assert (found.key_prefix, found.tags) == ("shop_resultql", ("org",))
    assert found.url == "sentinel://a:1/0;sentinel://b:2/0"
    assert found.options == {"master_name": "m", "socket_timeout": 3.0, "password": "p"}


@pytest.mark.parametrize(
    ("options", "seconds"),
    [
        ({"retry_policy": {"timeout": 5.0}}, 5),
        ({"retry_policy": {"timeout": 500}}, 20),
        ({"retry_policy": {"max_retries": 3, "interval_max": 0.5}}, 1.5),
        ({"retry_policy": {"max_retries": None, "timeout": "90"}}, 90),
        ({"retry_policy": {"max_retries": None}}, float("inf")),
        ({"retry_policy": {"timeout": 5.0}, "RETRY_FOR": 7}, 7),
    ],
)
def test_a_retry_policy_says_how_long_to_retry(options, seconds):
    assert config("redis://host/0", options).retry_for == seconds


def test_a_retry_policy_holds_under_django(django_app, options):
    django_app.conf.result_backend_transport_options = {"retry_policy": {"timeout": 3}}
    assert django_app.backend.store.config.retry_for == options["RETRY_FOR"]
    with override_settings(DJANGO_CELERY_RESULTS_REDIS={"URL": options["URL"]}):
        assert django_app.backend.store.config.retry_for == 3


@pytest.mark.parametrize(
    "conf",
    [
        {"redis_max_connections": "many"},
        {"redis_max_connections": -1},
        {"result_backend_transport_options": {"retry_policy": {"timeout": "soon"}}},
    ],
)
def test_a_bad_limit_is_named(conf):
    app = Celery(backend="resultql+redis://host/0", set_as_current=False, fixups=[])
    app.conf.update(conf)
    with pytest.raises(ConfigError, match=r"max_connections must|retry_policy must"):
        app.backend.as_uri()


@pytest.mark.parametrize("limit", [1, 4, "5"])
def test_threads_share_as_many_connections_as_are_allowed(new_app, client, limit):
    app = new_app(redis_max_connections=limit, redis_client_name=f"within-{limit}")
    ids, waiting, counts = [f"t{n}" for n in range(30)], set(), set()

    def count():
        counts.add(sum(each["name"] == f"within-{limit}" for each in client.client_list()))

    def wait(id):
        return app.AsyncResult(id).get(30, interval=0.01, on_interval=lambda: waiting.add(id))

    with ThreadPoolExecutor(60) as pool:
        waiters = pool.map(wait, ids)
        eventually(lambda: count() or len(waiting) == len(ids))
        list(pool.map(lambda id: (app.backend.mark_as_done(id, id), count()), ids))
        assert list(waiters) == ids
    assert app.GroupResult("g", [*map(app.AsyncResult, ids)]).get(timeout=30) == ids
    app.backend.cleanup()
    count()
    assert 0 < max(counts) <= int(limit)


def test_a_misspelt_option_is_named():
    with pytest.raises(ConfigError, match="Did you mean 'KEY_PREFIX'"):
        config("redis://host/0", {"KEYPREFIX": "shop"})


def test_a_unix_socket(new_app, tmp_path_factory):
    path = tmp_path_factory.mktemp("unix") / "s"
    with LocalServer("--unixsocket", str(path)):
        app = new_app({"URL": f"socket://{path}?virtual_host=2"}, redis_socket_keepalive=True)
        app.backend.mark_as_done("t", 1)
        assert app.AsyncResult("t").get(timeout=5) == 1


def test_an_acl_user_needs_only_its_keys_and_its_password_is_never_shown(new_app):
    with LocalServer() as server, Redis.from_url(server.url) as admin:
        admin.execute_command("ACL SETUSER app on >s3cret ~test-* resetchannels +@all -@dangerous")
        app = new_app({"URL": f"redis://app:s3cret@127.0.0.1:{server.port}/0"})
        result = app.send_task("send")
        finish = lambda: app.backend.mark_as_done(result.id, 1)  # noqa: E731
        assert result.get(timeout=20, interval=0.02, on_interval=finish) == 1
        assert app.backend.as_uri() == f"resultql+redis://app:**@127.0.0.1:{server.port}/0"

        wrong = new_app({"URL": f"redis://app:s3cret2@127.0.0.1:{server.port}/0"})
        with pytest.raises(Refused) as refusal:
            wrong.backend.get_state("t")
        assert "s3cret" not in str(refusal.value)


def test_writes_outlast_a_flushed_script_cache_and_a_demotion(new_app):
    with LocalServer() as server, LocalServer() as other, Redis.from_url(server.url) as admin:
        app = new_app({"URL": server.url, "RETRY_FOR": 20})
        app.backend.store_result("t", None, "STARTED")
        admin.script_flush()
        other.kill()
        admin.replicaof("127.0.0.1", other.port)
        with ThreadPoolExecutor() as pool:
            writer = pool.submit(app.backend.mark_as_done, "t", 1)
            eventually(lambda: "errorstat_READONLY" in admin.info("errorstats"))
            admin.replicaof("NO", "ONE")
            writer.result()
        assert app.backend.get_result("t") == 1


@pytest.fixture
def django_app(orm):
    return Celery(backend="resultql", broker="memory://", fixups=[])


def test_under_django_the_store_is_that_of_the_models(django_app, options, sql):
    with CaptureQueriesContext(connection) as queries:
        django_app.backend.mark_as_done("t", 1)
    assert (TaskResult.objects.get().result, len(queries)) == ("1", 0)
    with override_settings(DJANGO_CELERY_RESULTS_REDIS={**options, "KEY_PREFIX": "other"}):
        assert django_app.backend.get_state("t") == "PENDING"


def app_at(url, **conf):
    app = Celery(backend=f"resultql+{url}", broker="memory://", set_as_current=False)
    app.conf.update(conf)
    return app


def test_under_django_a_url_leads_to_the_store_of_the_models(options):
    with override_settings(DJANGO_CELERY_RESULTS_REDIS={**options, "TAGS": ["tenant"]}):
        setup_test_environment()
        try:
            app = app_at(options["URL"])
            result = app.send_task("send", headers={"tenant": "acme"})
            assert TaskResult.objects.get().pk == result.id
            assert app.backend.store.tasks.get(result.id)["tenant"] == "acme"
            assert app.backend.store.config.key_prefix == f"{options['KEY_PREFIX']}:test"
        finally:
            teardown_test_environment()


def test_the_models_follow_the_backends_url_if_they_have_none(options):
    with override_settings(
        DJANGO_CELERY_RESULTS_REDIS={"KEY_PREFIX": options["KEY_PREFIX"]},
        CELERY_RESULT_BACKEND=f"resultql+{options['URL']}",
    ):
        assert django_config().url == options["URL"]
        app_at(options["URL"]).backend.mark_as_done("t", 1)
        assert TaskResult.objects.get().pk == "t"


def test_under_django_another_address_is_an_error_at_start(orm, tmp_path):
    url = f"unix://:s3cret@{tmp_path}/other"
    with pytest.raises(ConfigError, match="but the models read") as error:
        app_at(url).backend.as_uri()
    assert "s3cret" not in str(error.value)
    with (
        override_settings(CELERY_RESULT_BACKEND=f"resultql+{url}"),
        pytest.raises(CommandError, match=r"resultql\.E001.*but the models read"),
    ):
        call_command("check", tags=["resultql"])


@pytest.mark.parametrize("transport", [{"global_keyprefix": "shop"}, {"TAGS": ["tenant"]}])
def test_under_django_other_transport_options_are_an_error(orm, options, transport):
    with pytest.raises(ConfigError, match=r"set (KEY_PREFIX|TAGS), but the models follow"):
        app_at(options["URL"], result_backend_transport_options=transport).backend.as_uri()


def test_under_django_a_password_that_the_models_lack_is_an_error(orm, options):
    with pytest.raises(ConfigError, match="give the result backend password, but the models"):
        app_at(options["URL"], redis_password="s3cret").backend.as_uri()


def test_progress_in_a_transaction_is_seen_at_once_and_outlives_its_rollback(django_app, sql):
    with transaction.atomic(), ThreadPoolExecutor() as elsewhere:
        django_app.backend.store_result("t", {"step": 1}, "PROGRESS")
        assert elsewhere.submit(TaskResult.objects.get).result().status == "PROGRESS"
        transaction.set_rollback(True)
    assert TaskResult.objects.get().status == "PROGRESS"


def test_post_save_is_sent_for_each_accepted_write(django_app):
    heard = []

    def receiver(sender, instance, created, **_):
        heard.append((sender, instance.pk, getattr(instance, "status", None), created))
        raise RuntimeError("which must not fail the write")

    post_save.connect(receiver)
    try:
        django_app.send_task("send", task_id="t")
        django_app.backend.mark_as_done("t", 1)
        django_app.backend.mark_as_failure("t", KeyError())
        django_app.GroupResult("g", []).save()
    finally:
        post_save.disconnect(receiver)
    assert heard == [
        (TaskResult, "t", "PENDING", True),
        (TaskResult, "t", "SUCCESS", False),
        (GroupResult, "g", None, True),
    ]
