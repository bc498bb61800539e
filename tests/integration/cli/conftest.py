import os
import queue
import subprocess
import sys
import threading

import pytest
from click.testing import CliRunner

from resultql.cli.main import main


@pytest.fixture(autouse=True)
def no_store_from_the_environment(monkeypatch):
    monkeypatch.delenv("RESULTQL_URL", raising=False)
    monkeypatch.delenv("DJANGO_SETTINGS_MODULE", raising=False)


@pytest.fixture
def where(options):
    return ["--url", options["URL"], "--prefix", options["KEY_PREFIX"]]


@pytest.fixture
def cli(where):
    """Runs a command on this test's store, in this process."""
    return lambda *arguments: CliRunner().invoke(main, [*arguments, *where], catch_exceptions=False)


class Running:
    """The command in a process of its own, with its two outputs read as one."""

    def __init__(self, arguments, environment, folder):
        self.process = subprocess.Popen(
            [sys.executable, "-m", "resultql.cli", *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            cwd=folder,
            env={**os.environ, **environment},
        )
        self.printed, self._lines = "", queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with self.process.stdout as lines:
            for line in lines:
                self._lines.put(line)
        self._lines.put("")

    def until(self, text):
        """Reads up to the line that holds the text, and returns that line."""
        while line := self._lines.get(timeout=120):
            self.printed += line
            if text in line:
                return line
        pytest.fail(f"It ended without printing {text!r}:\n{self.printed}")

    def finish(self):
        self.printed += "".join(iter(lambda: self._lines.get(timeout=120), ""))
        return self.process.wait(60)


@pytest.fixture
def start(tmp_path):
    started = []

    def run(*arguments, **environment):
        started.append(Running(arguments, environment, tmp_path))
        return started[-1]

    yield run
    for each in started:
        each.process.terminate()
        each.process.wait(60)
