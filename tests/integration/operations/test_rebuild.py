import os
import signal
from itertools import count
from multiprocessing import get_context

import pytest
from django.core.management import CommandError, call_command

from resultql.cli.local_server import LocalServer
from resultql.django_integration.management.commands import celery_results_redis_rebuild_index
from resultql.django_integration.models import TaskResult
from resultql.storage import backfill
from resultql.storage.audit import Drift, Finding, audit
from resultql.storage.config import Config
from resultql.storage.rebuild import rebuild
from resultql.storage.store import Store
from tests.integration.operations.deployments import connect
from tests.integration.operations.probes import (
    Repeating,
    answers,
    answers_from,
    assert_sound,
    many,
    rebuild_index,
    using,
    varied,
    writer,
)
from tests.rows import change, load


def index_names(client):
    return {key.split(b":")[4] for key in client.scan_iter("*:task:i:*")}


def snapshot(client):
    return {key: client.dump(key) for key in client.scan_iter()}


def test_a_driver_switch_and_back(options, client):
    rows = many(300)
    with using(options, DRIVER="raw") as store:
        load(store, rows)
    with using(options):
        assert answers() == answers_from(rows)
        assert "Scan every" in TaskResult.objects.filter(status="FAILURE").explain()
        with pytest.raises(CommandError, match="need a rebuild"):
            rebuild_index("--check")
        assert rebuild_index() == "Tasks: 300 indexed.\nGroups: 0 indexed.\n"
        assert "Scan every" not in TaskResult.objects.filter(status="FAILURE").explain()
        assert rebuild_index("--check") == "Tasks: no drift.\nGroups: no drift.\n"
        assert_sound()
        assert len(index_names(client)) == 1
    with using(options, DRIVER="raw"):
        rebuild_index()
        assert answers() == answers_from(rows)
    assert index_names(client) == set()


def test_progress_is_shown(orm, monkeypatch):
    monkeypatch.setattr(celery_results_redis_rebuild_index, "PROGRESS_EVERY", 0)
    load(orm, many(200))
    assert "Tasks: 200 so far\n" in rebuild_index()
    assert rebuild_index("--verbosity=0") == ""


@pytest.mark.parametrize("partitions", [1, 3])
def test_beside_readers_and_writers_that_have_the_old_driver(options, partitions):
    old = Store(Config.parse({**options, "DRIVER": "raw", "PARTITIONS": partitions}))
    load(old, many(1000))
    stable = TaskResult.objects.filter(task_id__startswith="t", status="FAILURE")

    def churn(number):
        old.tasks.write(change(varied(number % 50, "c")))
        old.tasks.remove([f"c{number * 7 % 50}"])

    with using(options):
        reading = Repeating(lambda _: (stable.count(), len(stable.all())))
        with writer(old) as writing, Repeating(churn), reading:
            for _ in range(3):
                rebuild_index()
                assert "Tasks: no drift" in rebuild_index("--check")
        assert set(reading.results) == {(250, 250)}
        assert_sound(writing.results)


def test_a_rebuild_that_is_killed(orm, client, capsys):
    load(orm, rows := many(500))
    seen = count()

    def die_half_way(_):
        if next(seen) == 4:
            os.kill(os.getpid(), signal.SIGKILL)

    process = get_context("fork").Process(target=rebuild, args=(orm.tasks, die_half_way))
    process.start()
    process.join()
    assert (process.exitcode, len(index_names(client))) == (-signal.SIGKILL, 2)
    assert answers() == answers_from(rows)
    with pytest.raises(CommandError):
        call_command("celery_results_redis_rebuild_index", "--check")
    assert "an index is incomplete" in capsys.readouterr().out
    assert_sound()
    assert len(index_names(client)) == 1


def test_a_step_of_a_rebuild_is_repeated_if_the_layout_changes_under_it(orm, client, monkeypatch):
    load(orm, rows := many(100))
    key, made, steps = orm.tasks.partitions[0].layout, backfill.upkeep_arguments, count()

    def overtaken(partition, text, **options):
        if next(steps) == 1:
            client.append(key, " ")
        return made(partition, text, **options)

    monkeypatch.setattr(backfill, "upkeep_arguments", overtaken)
    assert rebuild(orm.tasks) == 100
    assert list(audit(orm.tasks)) == []
    assert answers() == answers_from(rows)


def test_a_rebuild_whose_last_steps_are_lost_in_a_crash(server_program):
    """As in a failover to a replica that was behind."""
    with LocalServer(program=server_program) as server, using({"URL": server.url}) as store:
        load(store, many(500))
        steps = count()

        def crash(_):
            if (step := next(steps)) == 2:
                connect(server).save()
            elif step == 5:
                server.kill()
                server.start()

        rebuild(store.tasks, crash)
        assert TaskResult.objects.count() == 500
        assert_sound()


DAMAGE = [
    (("DEL", "{r}t7"), Finding(Drift.GHOST, "t7")),
    (("COPY", "{r}t7", "{r}new"), Finding(Drift.MISSING, "new")),
    (("HSET", "{r}t7", "s", "REVOKED"), Finding(Drift.WRONG, "t7")),
    (("HSET", "{r}t290", "a", "other"), Finding(Drift.WRONG, "t290")),
    (("HSET", "{r}t127", "c", 5), Finding(Drift.WRONG, "t127")),
    (("EXPIRE", "{r}t7", 1000), Finding(Drift.WRONG, "t7")),
    (("ZREM", "{i}all", "t7"), Finding(Drift.WRONG, "t7")),
    (("ZADD", "{i}all", 1, "stray"), Finding(Drift.GHOST, "stray")),
    (("ZADD", "{i}s:s:FAILURE", 1, "t0"), Finding(Drift.WRONG, "t0")),
    (("DEL", "{i}s:s:FAILURE"), Finding(Drift.WRONG, "t1")),
    (("DEL", "{i}c:1"), Finding(Drift.MISSING, "t128")),
    (("DEL", "{i}x:id:1"), Finding(Drift.MISSING, "t128")),
    (("DEL", "{i}x:a:1"), Finding(Drift.WRONG, "t128")),
    (("DEL", "{i}blocks"), Finding(Drift.MISSING, "t0")),
    (("HINCRBY", "{i}counts:s", "SUCCESS", 7 * 10**9), Finding(Drift.WRONG, "t0")),
    (("DEL", "{i}counts:w"), Finding(Drift.WRONG, "t0")),
    (("HSET", "{i}places", "stray", 9999), Finding(Drift.GHOST, "stray")),
    (("HINCRBY", "{i}counts:s", "SUCCESS", 1), Finding(Drift.MISCOUNTED, "status=SUCCESS")),
    (("HSET", "{i}counts:n", "other", 1), Finding(Drift.MISCOUNTED, "task_name=other")),
]


@pytest.mark.parametrize(("damage", "finding"), DAMAGE)
def test_the_check_finds_drift_and_changes_nothing(orm, client, capsys, damage, finding):
    load(orm, many(300))
    (home,), (name,) = orm.tasks.partitions, index_names(client)
    stems = {"r": home.records.decode(), "i": home.index(name.decode()).decode()}
    client.execute_command(*(str(part).format_map(stems) for part in damage))
    before = snapshot(client)
    assert finding in set(audit(orm.tasks))
    with pytest.raises(CommandError, match="need a rebuild"):
        call_command("celery_results_redis_rebuild_index", "--check")
    assert finding.drift.value in capsys.readouterr().out
    assert snapshot(client) == before
    rebuild_index()
    assert list(audit(orm.tasks)) == []


def test_rows_that_expire_during_the_check_are_no_drift(orm):
    load(orm, many(300))
    expiring = Repeating(lambda n: orm.tasks.write(change(varied(n, "e"), lifetime=0.005)))
    with expiring:
        assert [finding for _ in range(10) for finding in audit(orm.tasks)] == []


def test_a_fault_is_one_line(options):
    with using(options, URL="unix:///no/such/socket", RETRY_FOR=0):
        for arguments in (), ("--check",):
            with pytest.raises(CommandError, match="is unavailable"):
                rebuild_index(*arguments)
