import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from resultql.django_integration.models import TaskResult
from resultql.storage import topology
from resultql.storage.config import Config
from resultql.storage.errors import Refused, Unavailable
from resultql.storage.store import Store
from tests.integration.operations.deployments import frozen
from tests.integration.operations.probes import Repeating, assert_sound, many, using, writer
from tests.rows import load
from tests.workers import Worker, eventually


def replicated(sentinels):
    """Replication is asynchronous, so only what the replica has is sure to survive."""
    client = sentinels.client(sentinels.primary)
    client.set("probe", 1)
    assert client.wait(1, 0) == 1


def test_a_crash_of_the_primary_under_load(server, sentinels, tmp_path):
    options, gate = {**sentinels.options, "RETRY_FOR": 60}, tmp_path / "gate"
    stable = TaskResult.objects.filter(task_id__startswith="t", status="FAILURE")
    with (
        using(options) as store,
        Worker(server.url, options, task_default_queue=tmp_path.name) as worker,
        ThreadPoolExecutor() as pool,
    ):
        load(store, many(200))
        result = worker.task("gated").delay(str(gate), "through")
        eventually(lambda: result.state == "WAITING")
        waiting = pool.submit(result.get, timeout=90)
        with writer(store) as writing, Repeating(lambda _: stable.count(), 0.02) as reading:
            writing.advance()
            before = list(writing.results)
            replicated(sentinels)
            (old := sentinels.primary).kill()
            crash = len(writing.results) + 1
            gate.touch()
            assert waiting.result() == "through"
            old.start()  # it takes itself for the primary until Sentinel tells it otherwise
            writing.advance(50)
            reading.advance(2)
        assert sentinels.primary is not old
        assert set(reading.results) == {50}
        assert_sound([*before, *writing.results[crash:], result.id])


def test_a_planned_failover_is_followed_before_the_old_primary_is_demoted(sentinels):
    with using(sentinels.options) as store:
        load(store, many(10))
        replicated(sentinels)
        old = sentinels.primary
        sentinels.client(sentinels.sentinels[0]).execute_command("SENTINEL", "FAILOVER", "results")
        eventually(lambda: sentinels.primary is not old)
        time.sleep(max(store.server._topology.good_until - time.monotonic(), 0))
        load(store, many(10, "after"))
        assert sentinels.client(sentinels.primary).info()["db1"]["keys"] > 20
        assert_sound(row["task_id"] for row in many(10) + many(10, "after"))


def test_sentinels_that_fail_or_refuse(sentinels, monkeypatch):
    monkeypatch.setattr(topology, "SENTINEL_LEASE", 0)

    def fresh(**changed):
        options = {**sentinels.options["OPTIONS"], "socket_connect_timeout": 0.5, **changed}
        return Store(Config.parse({**sentinels.options, "OPTIONS": options, "RETRY_FOR": 0}))

    load(running := fresh(min_other_sentinels=2), many(1))
    with pytest.raises(Refused, match="knows no master 'reslts'"):
        fresh(master_name="reslts").tasks.get("t0")
    with pytest.raises(Refused, match="refused to log us in"):
        fresh(sentinel_kwargs={}).tasks.get("t0")
    with pytest.raises(Unavailable, match="too few peers"):
        fresh(min_other_sentinels=3).tasks.get("t0")
    first, second, third = sentinels.sentinels
    second.kill()
    with frozen(first):
        assert fresh().tasks.get("t0")
    first.kill()
    third.kill()
    running.server._topology.doubt()
    assert running.tasks.get("t0")
    with pytest.raises(Unavailable):
        fresh().tasks.get("t0")
