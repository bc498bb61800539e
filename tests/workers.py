"""A real Celery worker, without Django, and an app in this process with the same settings.

with Worker(broker.url, {"URL": server.url}, result_extended=True) as worker:
    assert worker.task("add").delay(1, 2).get(timeout=30) == 3
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from celery import Celery

from resultql.storage.config import Config
from resultql.storage.store import open_store

ROOT = Path(__file__).parent.parent
SETTINGS = "RESULTQL_TEST_WORKER"


def make_app(broker_url, options, **conf):
    """An app with the tasks of `tests.tasks`. `options` are ResultQL's, and include the URL."""
    from tests import tasks  # noqa: F401

    app = Celery("tests", set_as_current=False, fixups=[])
    app.conf.update(
        {
            "broker_url": broker_url,
            "result_backend": f"resultql+{options['URL']}",
            "result_backend_transport_options": options,
            "broker_connection_retry_on_startup": True,
            "broker_transport_options": {"polling_interval": 0.05},
            **conf,
        }
    )
    return app


class Worker:
    """Runs for the length of a `with` block. `conf` is Celery's settings, and must fit JSON."""

    def __init__(self, broker_url, options, *, pool="prefork", concurrency=2, **conf):
        self.app = make_app(broker_url, options, **conf)
        self.store = open_store(Config.parse(options))
        self._folder = tempfile.TemporaryDirectory(prefix="resultql-worker-")
        self.folder = Path(self._folder.name)
        self._settings = json.dumps([broker_url, options, conf, str(self.folder / "ready")])
        self._command = [
            *(sys.executable, "-m", "celery", "--quiet", "--app", "tests.workers:served", "worker"),
            *(f"--pool={pool}", f"--concurrency={concurrency}", "--hostname=tests@worker"),
            *("--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel=INFO"),
        ]

    def task(self, name):
        return self.app.tasks[f"tests.tasks.{name}"]

    def publisher(self, options=(), **conf):
        """Another app that sends to this worker, with some settings changed."""
        broker_url, own_options, own_conf, _ = json.loads(self._settings)
        return make_app(broker_url, {**own_options, **dict(options)}, **{**own_conf, **conf})

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def start(self):
        ready = self.folder / "ready"
        ready.unlink(missing_ok=True)
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("CELERY_", "DJANGO_"))
        }
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                self._command,
                cwd=ROOT,
                env={**environment, SETTINGS: self._settings, "C_FORCE_ROOT": "1"},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            eventually(lambda: ready.exists() or self.process.poll() is not None, seconds=90)
            assert ready.exists(), f"The worker did not start:\n{self.log}"
        except BaseException:
            self.kill()
            raise

    def kill(self):
        """With its pool, as a crash would. `start` brings it back."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()
        self.app.close()
        self._folder.cleanup()


def eventually(probe, seconds=30):
    """The first true value that `probe` returns."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        assert time.monotonic() < deadline, f"Still {value!r} after {seconds} s."
        time.sleep(0.01)
    return value


if SETTINGS in os.environ:  # in the worker
    from celery.signals import worker_ready

    _broker_url, _options, _conf, _ready = json.loads(os.environ[SETTINGS])
    served = make_app(_broker_url, _options, **_conf)
    worker_ready.connect(lambda **_: Path(_ready).touch(), weak=False)
