"""What is measured: each backend with its server, its settings and its fastest way to load rows."""

import json
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Any

import django
from celery import Celery
from django.apps import apps
from django.conf import settings
from django.db import connection
from redis import Redis

from resultql.cli.demo import history
from resultql.cli.local_server import LocalServer
from resultql.django_integration.conf import get_store
from resultql.storage.record import Row
from resultql.storage.store import Store
from resultql.storage.table import PIPELINE
from tests import settings as project
from tests.postgres import postgres, programs

DAY = 86_400
# The columns that both queryable peers have.
SHARED = (
    *("task_id", "periodic_task_name", "task_name", "task_args", "task_kwargs", "status", "worker"),
    *("content_type", "content_encoding", "result", "traceback", "meta"),
    *("date_created", "date_started", "date_done"),
)


class Subject:
    """`serve` runs in the runner and sets `address`. The rest runs in the subject's own process."""

    key: str
    title: str
    backend: str
    django_app: str | None = None  # without one, it cannot be queried
    address: Any

    def serve(self, kept: Path | None) -> Any:
        """A context in which the server runs."""
        raise NotImplementedError

    def load(self, rows: Iterator[Row]) -> None:
        raise NotImplementedError

    def save(self, file: Path) -> None:
        raise NotImplementedError

    def restore(self, file: Path) -> None:
        raise NotImplementedError

    def settle(self) -> None:
        """Wait until the server has finished whatever it was asked."""
        raise NotImplementedError

    def tidy(self) -> None:
        """Finish what loading has left the server to do."""

    def memory(self) -> int | None:
        """The bytes that Redis holds."""
        return None

    def longest_command(self) -> float | None:
        """The seconds that Redis's slowest command took since the last call."""
        return None

    def django_settings(self) -> dict[str, Any]:
        raise NotImplementedError

    def set_up(self, broker: str) -> Celery:
        """Configure this process. Subjects differ in their backend and in nothing else."""
        set_up_django(self)
        app = Celery("benchmark", fixups=[])  # Django's fix-up would reconnect for every task
        app.conf.update(
            broker_url=broker,
            task_default_queue=self.key,
            result_backend=self.backend.format(self.address),
            result_extended=True,
            task_track_started=True,
        )
        return app

    @property
    def model(self) -> Any:
        app = next(app for app in apps.get_app_configs() if app.name == self.django_app)
        return app.get_model("TaskResult")


def set_up_django(*subjects: Subject) -> None:
    """Configure this process with the apps and settings of these subjects."""
    chosen = {name: getattr(project, name) for name in dir(project) if name.isupper()}
    chosen["INSTALLED_APPS"] = [app for app in project.INSTALLED_APPS if app.startswith("django.")]
    for subject in subjects:
        chosen["INSTALLED_APPS"] += [subject.django_app] if subject.django_app else []
        chosen |= subject.django_settings()
    settings.configure(**chosen)
    django.setup()


class OnRedis(Subject):
    @contextmanager
    def serve(self, kept: Path | None) -> Iterator[None]:
        server = LocalServer(
            *("--slowlog-log-slower-than", "500", "--slowlog-max-len", "100000"),
            *("--busy-reply-threshold", "600000", "--rdbcompression", "no"),
        )
        self.address, self.dump = server.url, server.folder / "dump.rdb"
        if kept:
            self.dump.symlink_to(kept)
        with server:
            yield

    @cached_property
    def redis(self) -> Any:
        return Redis.from_url(self.address, socket_timeout=None)

    def django_settings(self) -> dict[str, Any]:
        return {"DJANGO_CELERY_RESULTS_REDIS": {"URL": self.address}}

    def save(self, file: Path) -> None:
        self.redis.save()
        shutil.move(self.dump, file)

    def restore(self, file: Path) -> None:
        self.settle()  # the server is reading it

    def settle(self) -> None:
        while (info := self.redis.info())["loading"] or info["lazyfree_pending_objects"]:
            time.sleep(0.02)

    def tidy(self) -> None:
        """Redis may be half-way through doubling its table of keys. Each look-up moves it on."""
        self.redis.eval("for _ = 1, redis.call('DBSIZE') do redis.call('EXISTS', '') end", 0)

    def memory(self) -> int:
        self.redis.slowlog_reset()
        return int(self.redis.info("memory")["used_memory"])

    def longest_command(self) -> float:
        entries = self.redis.slowlog_get(-1)
        self.redis.slowlog_reset()
        return max((entry["duration"] for entry in entries), default=0) / 1e6


class ResultQL(OnRedis):
    key, title = "resultql", "ResultQL"
    backend, django_app = "resultql", "resultql.django_integration"
    result_ttl = 3650 * DAY  # so that saved data does not expire

    def load(self, rows: Iterator[Row]) -> None:
        """With deadlines, which take memory and which results have by default."""
        history.load(Store(replace(get_store().config, result_ttl=self.result_ttl)).tasks, rows)

    def rebuild(self) -> None:
        from resultql.storage.rebuild import rebuild

        rebuild(get_store().tasks)


class RedisPeer(OnRedis):
    key, title = "redis", "Redis peer"
    backend = "django_celery_results_redis.backends:RedisResultBackend"
    django_app = "django_celery_results_redis"

    def load(self, rows: Iterator[Row]) -> None:
        self.model.objects.all().store.write_many(
            (row["task_id"], {name: row[name] for name in SHARED}) for row in rows
        )

    def rebuild(self) -> None:
        self.model.objects.all().store.rebuild()


class Stock(OnRedis):
    key, title, backend = "stock", "Stock", "{}"

    def load(self, rows: Iterator[Row]) -> None:
        for batch in batched(rows, PIPELINE):
            pipeline = self.redis.pipeline(transaction=False)
            for row in batch:
                pipeline.set(f"celery-task-meta-{row['task_id']}", _stock_meta(row), ex=7 * DAY)
            pipeline.execute()


def _stock_meta(row: Row) -> str:
    same = ("task_id", "status", "traceback", "worker", "retries", "queue")
    return json.dumps(
        {name: row[name] for name in same}
        | {
            "result": json.loads(row["result"] or "null"),
            "children": [],
            "date_done": row["date_done"].isoformat(),
            "name": row["task_name"],
            "args": row["task_args"][1:-1],
            "kwargs": row["task_kwargs"][1:-1],
        }
    )


class SQL(Subject):
    key, title = "sql", "SQL"
    backend, django_app = "django-db", "django_celery_results"
    table = "django_celery_results_taskresult"
    columns = f"{table} ({', '.join(SHARED)})"
    prewarm = (
        "SELECT pg_prewarm(oid) FROM pg_class"
        " WHERE relname LIKE 'django_cele%' AND relkind IN ('r', 'i')"
    )

    @contextmanager
    def serve(self, kept: Path | None) -> Iterator[None]:
        with postgres(
            shared_buffers="2GB",
            work_mem="64MB",
            maintenance_work_mem="512MB",
            max_wal_size="8GB",
            random_page_cost=1.1,
            synchronous_commit="off",  # Redis does not wait for the disk either
        ) as self.address:
            yield

    def django_settings(self) -> dict[str, Any]:
        return {"DATABASES": {"default": {**self.address, "CONN_MAX_AGE": None}}}

    def load(self, rows: Iterator[Row]) -> None:
        """Indexes are built afterwards, which is faster and leaves them compact."""
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT indexname, indexdef FROM pg_indexes"
                " WHERE tablename = %s AND indexdef NOT LIKE 'CREATE UNIQUE%%'",
                [self.table],
            )
            indexes = dict(cursor.fetchall())
            cursor.execute(f"DROP INDEX {', '.join(indexes)}")
            with cursor.copy(f"COPY {self.columns} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row([row[name] for name in SHARED])
            for statement in (
                *indexes.values(),
                "VACUUM (FREEZE, ANALYZE)",
                "CHECKPOINT",
                "CREATE EXTENSION pg_prewarm",
                self.prewarm,
            ):
                cursor.execute(statement)

    def save(self, file: Path) -> None:
        """As a copy of the data directory, with its indexes and statistics."""
        shutil.rmtree(file, ignore_errors=True)
        server = "host={HOST} port={PORT} user={USER}".format_map(self.address)
        backup = [programs() / "pg_basebackup", "--dbname", server, "--checkpoint=fast"]
        subprocess.run([*backup, "--no-sync", "--no-manifest", "--pgdata", file], check=True)

    def restore(self, file: Path) -> None:
        """Restart the server on a copy of the saved directory, which so stays as it was."""
        with connection.cursor() as cursor:
            data = Path(cursor.execute("SHOW data_directory").fetchone()[0])
        connection.close()
        owner, configuration = data.owner(), (data / "postgresql.conf").read_text()

        def control(action: str) -> None:
            command = [programs() / "pg_ctl", action, "--silent", "--pgdata", data, "--log", "log"]
            subprocess.run(command, user=owner, cwd=data.parent, check=True)

        control("stop")
        shutil.rmtree(data)
        shutil.copytree(file, data)
        (data / "postgresql.conf").write_text(configuration)
        for path in (data, *data.rglob("*")):
            shutil.chown(path, owner)
        control("start")
        with connection.cursor() as cursor:
            cursor.execute(self.prewarm)

    def settle(self) -> None:
        if connection.connection.info.transaction_status:  # cut off inside a query or transaction
            connection.close()
        with connection.cursor() as cursor:
            busy = "SELECT 1 FROM pg_stat_activity WHERE state = 'active'"
            while cursor.execute(busy).rowcount > 1:
                time.sleep(0.02)

    def rebuild(self) -> None:
        with connection.cursor() as cursor:
            cursor.execute(f"REINDEX TABLE {self.table}")


SUBJECTS = {subject.key: subject for subject in (ResultQL, SQL, RedisPeer, Stock)}
