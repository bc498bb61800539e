import os
import subprocess
import sys
import traceback

import pytest

from resultql.cli.local_server import LocalServer
from resultql.storage.config import Config
from resultql.storage.errors import StoreError
from resultql.storage.store import Store

SECRET = "hunter2"


@pytest.fixture(scope="module")
def ports(server_program):
    with (
        LocalServer("--requirepass", "other", program=server_program) as locked,
        LocalServer("--rename-command", "AUTH", "", program=server_program) as authless,
        LocalServer(program=server_program) as gone,
    ):
        gone.kill()
        yield {"locked": locked.port, "authless": authless.port, "gone": gone.port}


@pytest.mark.parametrize(
    "url",
    [
        "redis://:{secret}@127.0.0.1:{locked}",
        "redis://user:{secret}@127.0.0.1:{locked}",
        "redis://{secret}@127.0.0.1:{locked}",
        "redis://:{secret}@127.0.0.1:{authless}",
        "redis://:{secret}@127.0.0.1:{gone}",
        "rediss://:{secret}@127.0.0.1:{gone}",
        "redis://:a@{secret}@127.0.0.1:{gone}",
        "redis://127.0.0.1:{gone}/{secret}@127.0.0.1:{gone}",
        "redis://127.0.0.1:{gone}#{secret}@127.0.0.1:{gone}",
        "redis://127.0.0.1:{gone}?{secret}@127.0.0.1:{gone}",
        "redis://:{secret}/x@127.0.0.1:{gone}",
        "redis://127.0.0.1:{gone}?password={secret}",
        "redis://127.0.0.1:{gone}?password=a@{secret}",
        "redis:/:{secret}@127.0.0.1:{gone}",
        "unix://:{secret}@/no/such/socket",
        "sentinel://:{secret}@127.0.0.1:{gone};sentinel://:{secret}@127.0.0.1:{locked}",
        "sentinel://:a;{secret}@127.0.0.1:{gone}; sentinel://:{secret}@127.0.0.1:{authless};",
    ],
)
def test_no_error_shows_a_password(ports, url):
    options = {"master_name": "results", "sentinel_kwargs": {"password": SECRET}}
    settings = {"URL": url.format(secret=SECRET, **ports), "RETRY_FOR": 0}
    with pytest.raises(StoreError) as caught:
        config = Config.parse({**settings, "OPTIONS": options if "sentinel" in url else {}})
        assert SECRET not in repr(config)
        Store(config).tasks.get("a")
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_celery_report_shows_no_password(ports, tmp_path):
    setting = {"URL": f"redis://:{SECRET}@127.0.0.1:{ports['gone']}", "KEY_PREFIX": "shop"}
    (tmp_path / "shop_settings.py").write_text(
        "SECRET_KEY = 'for tests only'\n"
        "INSTALLED_APPS = ['resultql.django_integration']\n"
        "CELERY_RESULT_BACKEND = 'resultql'\n"
        f"DJANGO_CELERY_RESULTS_REDIS = {setting}\n"
        f"CELERY_BROKER_URL = 'memory://:{SECRET}@localhost'\n"
    )
    (tmp_path / "shop.py").write_text(
        "from celery import Celery\n"
        "app = Celery()\n"
        "app.config_from_object('django.conf:settings', namespace='CELERY')\n"
    )
    report = subprocess.check_output(
        [sys.executable, "-m", "celery", "--app", "shop", "report"],
        cwd=tmp_path,
        env={**os.environ, "DJANGO_SETTINGS_MODULE": "shop_settings"},
        text=True,
    )
    assert "'URL': '********'" in report
    assert SECRET not in report
