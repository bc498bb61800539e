"""The body runs once, after all members, with their results in header order."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from celery import chord, group
from celery.app.task import Context
from celery.exceptions import ChordError

from resultql.celery_integration import chords
from resultql.celery_integration.payloads import Payload
from resultql.storage.table import Table
from tests.workers import eventually


class Header:
    """Plays a chord's members by hand, and reads the bodies off the broker."""

    def __init__(self, app, size=2):
        self.app, self.body, self.size = app, app.signature("body"), size
        self.body.freeze()
        self.apply()

    def apply(self):
        members = [self.app.AsyncResult(f"m{n}") for n in range(self.size)]
        self.app.backend.apply_chord(("g", members), self.body)
        self.app.backend.set_chord_size("g", self.size)

    def report(self, index, value, state="SUCCESS"):
        request = Context(id=f"m{index}", group="g", group_index=index, chord=self.body)
        self.app.backend.on_chord_part_return(request, state, value)

    def sent(self):
        with self.app.connection_for_read() as connection:
            queue = connection.SimpleQueue(self.app.conf.task_default_queue, no_ack=True)
            return [queue.get_nowait().payload[0][0] for _ in range(queue.qsize())]


def test_a_failed_body_has_its_name_in_the_write_that_wakes_its_waiter(app, monkeypatch):
    header, write, seen = Header(app, size=1), Table.write, []

    def watched(table, change):
        outcome = write(table, change)
        seen.append(table.get(change.id))
        return outcome

    monkeypatch.setattr(Table, "write", watched)
    header.report(0, KeyError(), "FAILURE")
    assert [(row["status"], row["task_name"]) for row in seen] == [("FAILURE", "body")]


@pytest.mark.parametrize("order", [(0, 0, 1), (0, 1, 1), (1, 0, 0, 1)])
def test_a_member_delivered_twice_counts_once(app, order):
    header = Header(app)
    for run, index in enumerate(order):
        header.report(index, run)
    assert header.sent() == [[order.index(0), order.index(1)]]


def test_members_that_report_together_send_one_body(app):
    header = Header(app, 40)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: header.report(n // 3, n // 3), range(120)))
    assert header.sent() == [list(range(40))]


def test_a_large_chord_is_read_in_steps(app):
    header, values = Header(app, 600), ["x" * 5000 + str(n) for n in range(600)]
    for index in reversed(range(600)):
        header.report(index, values[index])
    assert header.sent() == [values]


def test_registering_twice_loses_nothing_and_applying_again_starts_anew(app):
    header = Header(app)
    header.report(0, "a")
    header.apply()
    header.report(1, "b")
    assert header.sent() == [["a", "b"]]
    header.apply()
    header.report(1, "d")
    assert header.sent() == []
    header.report(0, "c")
    assert header.sent() == [["c", "d"]]


def test_a_failure_waits_for_the_rest_and_keeps_its_cause(app):
    header = Header(app)
    header.report(0, KeyError("k"), "FAILURE")
    assert app.backend.get_state(header.body.id) == "PENDING"
    header.report(1, 1)
    error = app.backend.get_result(header.body.id)
    assert repr(error) == repr(ChordError("Dependency m0 raised KeyError('k')"))
    assert header.sent() == []


def test_a_redelivery_takes_over_from_a_worker_that_died_with_the_claim(app, store, monkeypatch):
    monkeypatch.setattr(chords, "LEASE", 0.2)
    header = Header(app)
    header.report(0, "a")
    last = chords.Part("m1", 1, "SUCCESS", Payload('"b"', "application/json", "utf-8"))
    assert chords.Chord(store, "g", 60).report(last)
    header.report(1, "again")
    assert header.sent() == [["a", "b"]]


def test_a_slow_worker_keeps_its_claim(app, store, monkeypatch):
    monkeypatch.setattr(chords, "LEASE", 1.0)
    header, slow = Header(app, 1), chords.Chord(store, "g", 60)
    assert slow.report(chords.Part("m0", 0, "SUCCESS", Payload("1", "application/json", "utf-8")))
    with slow.claimed():
        header.report(0, 1)
    assert header.sent() == []


@pytest.mark.parametrize("finished", [False, True])
def test_no_state_outlives_the_expiry(new_app, client, finished):
    header = Header(new_app(result_chord_expires=100))
    for index in range(1 + finished):
        header.report(index, index)
    lifetimes = [client.ttl(key) for key in client.keys("*:chord:*")]
    assert lifetimes and all(0 < seconds <= 100 for seconds in lifetimes)


def lifetimes_in_days(client):
    return {round(client.ttl(key) / 86400) for key in client.keys("*:chord:*")}


@pytest.mark.parametrize(("expires", "days"), [(3, 7), (30 * 86400, 30)])
def test_by_default_it_lasts_as_long_as_an_unfinished_task(new_app, client, expires, days):
    Header(new_app(result_expires=expires)).report(0, "a")
    assert lifetimes_in_days(client) == {days}


@pytest.mark.parametrize("in_chain", [False, True])
def test_it_lasts_from_the_eta_of_its_last_member(app, client, in_chain):
    echo = app.tasks["tests.tasks.echo"]
    late = echo.si().set(countdown=30 * 86400)
    result = chord([late | echo.si() if in_chain else late, echo.si()])(echo.s())
    request = Context(id="other", group=result.parent.id, group_index=1, chord=echo.s())
    app.backend.on_chord_part_return(request, "SUCCESS", 1)
    assert lifetimes_in_days(client) == {37}


def test_a_slow_member_outlasts_result_expires(worker):
    publisher = worker.publisher(result_expires=0.1)
    echo = publisher.tasks["tests.tasks.echo"]
    assert chord([echo.s(1).set(countdown=0.5)], app=publisher)(echo.s()).get(timeout=30) == [1]


@pytest.mark.parametrize("gone", ["*", "state:*", "parts:*"])
def test_the_body_fails_once_if_the_state_is_gone(app, store, client, gone):
    header = Header(app, 3)
    header.report(0, "a")
    client.delete(*client.keys(f"*:chord:{gone}"))
    header.report(1, "b")
    with pytest.raises(ChordError, match=r"state of chord g is gone.*result_chord_expires"):
        app.AsyncResult(header.body.id).get(timeout=5)
    failed = store.tasks.get(header.body.id)
    header.report(2, "c")
    assert (header.sent(), store.tasks.get(header.body.id)) == ([], failed)


def test_a_late_duplicate_does_not_fail_a_body_that_has_run(app, client):
    header = Header(app, 1)
    header.report(0, "a")
    app.backend.store_result(header.body.id, None, "STARTED")
    client.delete(*client.keys("*:chord:*"))
    header.report(0, "a")
    assert (app.backend.get_state(header.body.id), header.sent()) == ("STARTED", [["a"]])


@pytest.mark.parametrize("never", [None, 0])
def test_a_chord_works_when_nothing_expires(new_app, never):
    header = Header(new_app(result_expires=never))
    header.report(0, "a")
    header.report(1, "b")
    assert header.sent() == [["a", "b"]]


def canvases(task, folder):
    echo, add, become = task("echo"), task("add"), task("become")
    ending_in_group = lambda n: echo.si(n) | group(add.s(1), add.s(2))  # noqa: E731
    return {
        "slow first": ([task("nap").s(0.1, 1), echo.s(2)], [1, 2]),
        "generator": ((echo.s(n) for n in itertools.islice(itertools.count(), 3)), [0, 1, 2]),
        "retries": ([task("flaky").s(2), echo.s(1)], [2, 1]),
        "ignored results": ([task("unheard").s(1), task("unheard").s(2)], [1, 2]),
        "chain ending in a group": ([echo.s(0), ending_in_group(10)], [0, [11, 12]]),
        "that before slow ones": (
            [ending_in_group(10), task("nap").s(0.3, 1), task("nap").s(0.3, 2)],
            [[11, 12], 1, 2],
        ),
        "two of those": ([ending_in_group(10), ending_in_group(20)], [[11, 12], [21, 22]]),
        "nested chord": ([chord([echo.s(1), echo.s(2)], echo.s()), echo.s(3)], [[1, 2], 3]),
        "replaced": ([become.s(chord([echo.s(1), echo.s(2)], echo.s())), echo.s(3)], [[1, 2], 3]),
        "add_to_chord": ([task("enlist").s(1), echo.s(5)], [1, 2, 5]),
        "lost worker": ([task("die_once").s(str(folder / "died"), 1), echo.s(2)], [1, 2]),
    }


@pytest.mark.parametrize(
    "name",
    [
        *("slow first", "generator", "retries", "ignored results", "chain ending in a group"),
        "that before slow ones",
        *("two of those", "nested chord", "replaced", "add_to_chord", "lost worker"),
    ],
)
def test_on_a_worker(worker, tmp_path, name):
    (header, expected), notes = canvases(worker.task, tmp_path)[name], tmp_path / "notes"
    values = chord(header, worker.task("note").s(str(notes))).delay().get(timeout=60)
    if name == "add_to_chord":  # the added member shares its position with the one that added it
        values[:2] = sorted(values[:2])
    assert values == expected
    assert len(notes.read_text().splitlines()) == 1


def test_a_failure_reaches_the_errback_once(worker, tmp_path):
    notes, fail = tmp_path / "notes", worker.task("fail")
    body = worker.task("echo").s().on_error(worker.task("note_error").s(str(notes)))
    result = chord([fail.s("first"), fail.s("second")], body).delay()
    with pytest.raises(ValueError, match=r"first|second"):
        result.get(timeout=30)
    assert isinstance(result.get(timeout=30, propagate=False), ChordError)
    [line] = eventually(lambda: notes.read_text().splitlines())
    assert line.endswith("\"ValueError('first')\")")


@pytest.mark.parametrize("shape", ["task", "chain", "group"])
def test_a_body_that_never_ran_fails_under_its_name(worker, shape):
    echo = worker.task("echo").s
    body = {"task": echo(), "chain": echo() | echo(), "group": group(echo(), echo())}[shape]
    result = chord([worker.task("fail").s(), echo(1)])(body)
    for id in [each.id for each in getattr(result, "results", [result])]:
        eventually(lambda id=id: worker.app.AsyncResult(id).name == "tests.tasks.echo")


@pytest.mark.filterwarnings("ignore:task_allow_error_cb_on_chord_header")
def test_an_inner_chords_failure_fails_the_outer_and_calls_each_errback_once(worker, tmp_path):
    echo, notes = worker.task("echo").si, tmp_path / "notes"
    errback = lambda name: worker.task("note").si(name, str(notes))  # noqa: E731
    inner = chord([worker.task("fail").si(), echo(1)], echo(2).on_error(errback("inner")))
    outer = chord([echo(3), inner], echo(4))
    outer.link_error(errback("outer"))
    assert isinstance(outer.delay().get(timeout=30, propagate=False), ChordError)
    eventually(lambda: notes.exists() and len(notes.read_text().split()) >= 2)
    time.sleep(0.3)  # for a second call to show
    assert sorted(notes.read_text().split()) == ["'inner'", "'outer'"]
