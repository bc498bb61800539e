"""A throw-away PostgreSQL on a free loopback port, for the tests and the benchmark."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from resultql.cli.local_server import free_port

DEBIAN = Path("/usr/lib/postgresql")


def programs():
    """The folder of the server's programs, or None if there is none."""
    on_path = [Path(found).resolve() for found in [shutil.which("pg_ctl")] if found]
    return next((each.parent for each in [*on_path, *DEBIAN.glob("*/bin/pg_ctl")]), None)


@contextmanager
def postgres(**settings):
    """Yields an entry for DATABASES. `settings` are the server's, such as shared_buffers="2GB"."""
    owner = "nobody" if os.geteuid() == 0 else None  # PostgreSQL will not run as root
    port = free_port()
    settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": "", **settings}
    with tempfile.TemporaryDirectory(prefix="resultql-postgres-") as folder:
        data, log = Path(folder, "data"), Path(folder, "log")
        if owner:
            shutil.chown(folder, owner)

        def run(program, *arguments):
            command = [programs() / program, "--pgdata", data, *arguments]
            done = subprocess.run(command, user=owner, cwd=folder, capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(done.stderr + (log.read_text() if log.exists() else ""))

        run(
            "initdb",
            *("--username=postgres", "--auth=trust", "--no-sync", "--encoding=UTF8"),
            *("--locale=C", "--lc-ctype=C.UTF-8"),
        )
        with (data / "postgresql.conf").open("a") as conf:
            conf.writelines(f"{k} = '{v}'\n" for k, v in {**settings, "port": port}.items())
        run("pg_ctl", "start", "--wait", "--log", log)
        try:
            yield {
                "ENGINE": "django.db.backends.postgresql",
                "HOST": "127.0.0.1",
                "PORT": port,
                "NAME": "postgres",
                "USER": "postgres",
            }
        finally:
            run("pg_ctl", "stop", "--wait", "--mode=immediate")
