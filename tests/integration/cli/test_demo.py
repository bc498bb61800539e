import os
import re
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode, urljoin
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import pytest

from resultql.storage.config import Config
from resultql.storage.store import Store
from tests.workers import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def family(pid):
    """A process and its descendants."""
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [pid, *(each for child in children for each in family(int(child)))]


def alive(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def listening(pids):
    """The hosts on which these processes accept connections, in the kernel's spelling."""
    sockets = set()
    for descriptor in (each for pid in pids for each in Path(f"/proc/{pid}/fd").iterdir()):
        with suppress(FileNotFoundError):
            sockets.add(os.readlink(descriptor))
    tables = (table.read_text().splitlines()[1:] for table in Path("/proc/net").glob("tcp*"))
    rows = (line.split() for lines in tables for line in lines)
    return [row[1][:-5] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]


class Browser:
    def __init__(self, url):
        self.url, self._opener = url, build_opener(ProxyHandler({}), HTTPCookieProcessor())

    def open(self, path="", **form):
        if form:
            form["csrfmiddlewaretoken"] = re.search(r'middlewaretoken" value="(\w+)', self.page)[1]
        body = urlencode(form).encode() or None
        with self._opener.open(urljoin(self.url, path), body, timeout=60) as response:
            self.page = response.read().decode()
        return self.page

    def search(self, text):
        """The ids on the first page."""
        return re.findall(
            r'_selected_action" value="([^"]+)', self.open(f"?{urlencode({'q': text})}")
        )


def test_the_demo_from_start_to_ctrl_c(start, tmp_path, server, client):
    # Celery would prefer this to the demo's own broker.
    elsewhere = {"CELERY_BROKER_URL": server.url, "CELERY_RESULT_BACKEND": server.url}
    before = client.dbsize()
    demo = start("demo", "--port", "0", "--rows", "500", TMPDIR=str(tmp_path), **elsewhere)
    url, password, redis = (
        demo.until(label).split()[1] for label in ("Admin:", "Password:", "Redis:  ")
    )
    assert "[actual:" in demo.printed

    browser = Browser(url)
    assert "Log in" in browser.open()
    browser.open("/admin/login/", username="admin", password=password, next="/")
    assert "color" in browser.open("/static/admin/css/base.css")
    eventually(lambda: browser.search("worker:celery@demo status:SUCCESS tenant:acme"))
    eventually(lambda: "_selected_action" in browser.open("../groupresult/"))

    old = browser.search("status:FAILURE age>1d")[0]
    arguments = Store(Config(url=redis)).tasks.get(old)["task_args"]
    browser.open(action="rerun_selected", _selected_action=old, post="yes")
    eventually(lambda: browser.search(f"worker:celery@demo args:{arguments}"))

    waiting = eventually(lambda: browser.search("eta>now status:PENDING"))[0]
    browser.open(action="revoke_selected", _selected_action=waiting, post="yes")
    eventually(lambda: browser.search(f"id:{waiting} status:REVOKED"))

    processes = family(demo.process.pid)
    assert len(processes) >= 4
    assert listening(processes) == ["0100007F"] * 2
    demo.process.send_signal(signal.SIGINT)
    assert demo.finish() == 0
    assert "Traceback" not in demo.printed
    assert not any(map(alive, processes))
    assert not list(tmp_path.iterdir())
    assert client.dbsize() == before


@pytest.mark.parametrize(("rows", "moment"), [("10000000", "Loading"), ("0", "Ctrl-C")])
def test_sigterm_leaves_nothing(start, tmp_path, rows, moment):
    """Without a server on the PATH, so that this is also the embedded one's test."""
    demo = start("demo", "--port", "0", "--rows", rows, TMPDIR=str(tmp_path), PATH=str(tmp_path))
    demo.until(moment)
    processes = family(demo.process.pid)
    assert len(processes) >= 2
    demo.process.terminate()
    assert demo.finish() == 0
    assert not any(map(alive, processes))
    assert not list(tmp_path.iterdir())


def test_a_port_in_use_is_named(start):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        demo = start("demo", "--port", str(taken.getsockname()[1]))
        assert demo.finish() == 2
    assert "Choose another --port" in demo.printed
