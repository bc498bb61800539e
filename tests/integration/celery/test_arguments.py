"""Arguments are opt-in, masks are honoured, and only whole arguments run again."""

import contextvars
import json
from datetime import UTC, datetime

import pytest
from celery import chain, chord, group, signals
from celery.app.task import Context
from celery.exceptions import MaxRetriesExceededError, NotRegistered
from kombu import Exchange, Queue, binding
from kombu.common import Broadcast
from redis import Redis

from resultql.celery_integration.rerun import CannotRerun, rerun
from tests.workers import Worker, eventually

SECRET = "hunter2-marker"
MASKS = {"argsrepr": "(***)", "kwargsrepr": "{***}"}
DEEP = {"yes": True, "no": None, "quote": "'\"", "deep": [[[[["x" * 5000]]]]], "word": "日本"}


def everything_in(store):
    """The text of all the store's hashes and strings."""
    with Redis.from_url(store.config.url, protocol=2) as client:
        readers = {b"hash": client.hgetall, b"string": client.get}
        keys = client.scan_iter(f"{store.config.key_prefix}:*", count=1000)
        return repr([readers.get(client.type(key), str)(key) for key in keys])


def test_arguments_need_result_extended(new_app, store):
    result = new_app().send_task("send", [SECRET])
    assert SECRET not in everything_in(store)
    with pytest.raises(CannotRerun, match="not captured"):
        rerun(result.app, store, result.id)


def test_running_out_of_retries_does_not_store_them(worker):
    result = worker.task("exhaust").delay(SECRET)
    with pytest.raises(MaxRetriesExceededError, match="Can't retry tests"):
        result.get(timeout=30)
    assert "MaxRetriesExceededError: Can't retry" in result.traceback
    wrapped = worker.task("exhaust").delay(SECRET, wrap=True)
    wrapped.get(timeout=30, propagate=False)
    assert wrapped.traceback.endswith("ValueError: gave up\n")
    assert SECRET not in everything_in(worker.store)


def test_without_capture_they_are_spelt_as_upstream_does(new_app, store):
    app = new_app({"CAPTURE_ARGUMENTS": False}, result_extended=True)
    result = app.send_task("send", (1, "日本"), {"to": None})
    row = store.tasks.get(result.id)
    assert (row["task_args"], row["task_kwargs"]) == ("\"(1, '日本')\"", "\"{'to': None}\"")
    assert result.args == "(1, '日本')"
    with pytest.raises(CannotRerun, match="CAPTURE_ARGUMENTS was off"):
        rerun(result.app, store, result.id)


@pytest.mark.parametrize("protocol", [1, 2])
@pytest.mark.parametrize("track", [True, False])
def test_captured_arguments_decode_to_the_original(extended_worker, protocol, track):
    publisher = extended_worker.publisher({"TRACK_PENDING": track}, task_protocol=protocol)
    result = publisher.send_task("tests.tasks.echo", [(1, 2)], DEEP)
    result.get(timeout=30)
    row = extended_worker.store.tasks.get(result.id)
    assert (json.loads(row["task_args"]), json.loads(row["task_kwargs"])) == ([[1, 2]], DEEP)
    assert "日本" in row["task_kwargs"]


@pytest.mark.parametrize("protocol", [1, 2])
@pytest.mark.parametrize("track", [True, False])
def test_a_mask_holds_through_capture_and_retries(extended_worker, protocol, track):
    publisher = extended_worker.publisher({"TRACK_PENDING": track}, task_protocol=protocol)
    result = publisher.send_task("tests.tasks.flaky", [2], {"secret": SECRET}, **MASKS)
    assert result.get(timeout=30) == 2
    assert (result.args, result.kwargs) == ("(***)", "{***}")
    assert SECRET not in everything_in(extended_worker.store)
    with pytest.raises(CannotRerun, match="masked"):
        rerun(publisher, extended_worker.store, result.id)


@pytest.mark.parametrize("protocol", [1, 2])
def test_a_mask_holds_though_the_row_goes_between_attempts(extended_worker, protocol):
    publisher = extended_worker.publisher(task_protocol=protocol)
    result = publisher.send_task("tests.tasks.flaky", [1, 1], {"secret": SECRET}, **MASKS)
    eventually(lambda: result.state in ("RETRY", "SUCCESS"))
    extended_worker.store.tasks.remove([result.id])
    assert result.get(timeout=30) == 1
    assert SECRET not in everything_in(extended_worker.store)


def test_a_mask_holds_in_protocol_1_on_a_broker_that_drops_properties(extended_worker):
    def as_amqp(properties, **_):
        for name in MASKS:
            del properties[name]

    publisher = extended_worker.publisher(task_protocol=1)
    assert publisher.backend  # its receivers come first
    signals.before_task_publish.connect(as_amqp)
    try:
        result = publisher.send_task("tests.tasks.echo", [1], {"secret": SECRET}, **MASKS)
    finally:
        signals.before_task_publish.disconnect(as_amqp)
    result.get(timeout=30)
    assert SECRET not in everything_in(extended_worker.store)


def test_options_become_headers_though_the_result_is_ignored(new_app):
    app = new_app(task_protocol=1)
    assert app.backend
    options = {**MASKS, "periodic_task_name": "nightly"}
    contextvars.Context().run(app.send_task, "send", [SECRET], ignore_result=True, **options)
    with app.connection_for_read() as connection:
        message = connection.SimpleQueue(app.conf.task_default_queue).get_nowait()
    assert options.items() <= message.headers.items()


def test_a_mask_set_by_a_signal_holds(extended_worker):
    def mask(headers, **_):
        headers.update(MASKS)

    assert extended_worker.app.backend  # its receivers come first
    signals.before_task_publish.connect(mask)
    try:
        result = extended_worker.task("echo").delay(1, secret=SECRET)
    finally:
        signals.before_task_publish.disconnect(mask)
    result.get(timeout=30)
    assert SECRET not in everything_in(extended_worker.store)


def test_a_mask_holds_in_an_eager_run(new_app, store):
    eager = {"task_always_eager": True, "task_store_eager_result": True}
    flaky = new_app(result_extended=True, **eager).tasks["tests.tasks.flaky"]
    result = flaky.apply_async([1], {"secret": SECRET}, **MASKS)
    assert store.tasks.get(result.id)["task_kwargs"] == '"{***}"'
    assert SECRET not in everything_in(store)


@pytest.mark.parametrize("value", [{1, 2}, {1: 2}, (1, 2), "x" * 2**21], ids=type)
def test_arguments_that_json_cannot_hold_are_not_run_again(new_app, store, value):
    app = new_app(result_extended=True, task_serializer="pickle")
    with pytest.raises(CannotRerun, match="too large or not JSON"):
        rerun(app, store, app.send_task("send", [value]).id)


def test_running_again_sends_the_same_task_under_a_new_id(extended_worker):
    app, store = extended_worker.app, extended_worker.store
    value = {"at": datetime(2026, 1, 2, tzinfo=UTC), "bytes": b"\xff"}
    first = extended_worker.task("echo").apply_async([value], headers={"tenant": "acme"})
    first.get(timeout=30)
    elsewhere = extended_worker.publisher(task_default_queue="nobody")
    again = app.AsyncResult(rerun(elsewhere, store, first.id))
    assert again.id != first.id
    assert again.get(timeout=30) == value
    assert store.tasks.get(again.id)["tenant"] == "acme"


@pytest.mark.parametrize(
    ("route", "queue"),
    [
        ({"exchange": "media", "routing_key": "media.image"}, "images"),
        ({"exchange": "media", "routing_key": "media.video"}, "videos"),
        ({"queue": "feeds", "routing_key": "feed.rss.import"}, "feeds"),
        ({"queue": "images"}, "images"),
        ({"queue": "undeclared"}, "undeclared"),
    ],
)
def test_running_again_reaches_the_same_queue(new_app, store, server, client, route, queue):
    media = Exchange("media")
    queues = [
        Queue("images", media, "media.image"),
        Queue("videos", bindings=[binding(media, "media.video")]),
        Queue("feeds", Exchange("feeds", "topic"), "feed.#"),
    ]
    app = new_app(result_extended=True, task_queues=queues)
    app.conf.broker_url = server.url
    with app.connection_for_write() as connection:
        for each in queues:
            each(connection).declare()
    rerun(app, store, app.send_task("send", **route).id)
    assert client.llen(queue) == 2


def test_an_exchange_that_ignores_keys_stands_for_the_queue(new_app, store):
    queues = [
        Queue("fan", Exchange("everyone", "fanout")),
        Queue("pdf", Exchange("documents", "headers")),
        Broadcast("news"),
    ]
    app, exchanges = new_app(result_extended=True, task_queues=queues), []

    def note(exchange, **_):
        exchanges.append(getattr(exchange, "name", exchange))

    first = [app.send_task("send", queue=queue) for queue in ("fan", "news")]
    assert [result.queue for result in first] == ["everyone", "news"]
    signals.after_task_publish.connect(note)
    try:
        for result in first:
            rerun(app, store, result.id)
    finally:
        signals.after_task_publish.disconnect(note)
    assert exchanges == ["everyone", "news"]

    request = Context(task="send", args=[], kwargs={})
    request.delivery_info = {"exchange": "documents", "routing_key": "celery"}
    app.backend.mark_as_done("t", 1, request)
    assert app.AsyncResult("t").queue == "documents"
    with pytest.raises(CannotRerun, match="routed by its headers"):
        rerun(app, store, "t")


def test_a_task_whose_parameters_have_changed_is_not_run_again(new_app, store):
    app = new_app(result_extended=True)
    assert app.tasks["tests.tasks.add"]
    with pytest.raises(CannotRerun, match="no longer takes its arguments"):
        rerun(app, store, app.send_task("tests.tasks.add", [1, 2, 3]).id)


def test_the_rest_of_a_failed_chain_is_not_run_again(extended_worker):
    last = (extended_worker.task("fail").s() | extended_worker.task("add").s(1)).delay()
    last.get(timeout=30, propagate=False)
    with pytest.raises(CannotRerun, match="not captured"):
        rerun(extended_worker.app, extended_worker.store, last.id)


def test_a_missing_row_is_not_run_again(app, store):
    with pytest.raises(CannotRerun, match="no longer exists"):
        rerun(app, store, "t")


def test_celerys_template_in_a_traceback_is_left_alone(app):
    source = """    "Can't retry {}[{}] args:{} kwargs:{}".format(\nError: Can't retry send[t]"""
    app.backend.mark_as_failure("t", KeyError(), f"{source} args:('a\nb',) kwargs:{{}}\n")
    assert app.AsyncResult("t").traceback == f"{source}\n"


def test_result_extended_gives_the_arguments_as_celerys_backend_does(extended_worker):
    result = extended_worker.task("add").delay(2, y=3)
    result.get(timeout=30)
    assert (result.args, result.kwargs) == ([2], {"y": 3})


def test_a_worker_that_lacks_the_task_leaves_its_arguments(extended_worker):
    app, store = extended_worker.app, extended_worker.store
    result = app.send_task("later", (1, 2), {"dry_run": True})
    with pytest.raises(NotRegistered):
        result.get(timeout=30)
    again = app.AsyncResult(rerun(app, store, result.id))
    assert (result.args, result.kwargs) == (again.args, again.kwargs) == ([1, 2], {"dry_run": True})


BEYOND_THE_REPR = {
    "cut": lambda secret: {"filler": "x" * 2000, "secret": secret},
    "depth": lambda secret: {"deep": [[[[secret]]]]},
}


@pytest.mark.parametrize("beyond", BEYOND_THE_REPR)
@pytest.mark.parametrize("how", ["option", "header", "signal"])
@pytest.mark.parametrize("extended", [True, False])
def test_a_mask_holds_though_it_equals_celerys_repr(extended_worker, beyond, how, extended):
    publisher = extended_worker.publisher(result_extended=extended)
    kwargs, redacted = BEYOND_THE_REPR[beyond](SECRET), BEYOND_THE_REPR[beyond]("***")
    mask = {"kwargsrepr": publisher.amqp.as_task_v2("", "", (), redacted).headers["kwargsrepr"]}
    options = {"option": mask, "header": {"headers": mask}, "signal": {}}[how]

    def receiver(headers, **_):
        headers.update(mask)

    assert publisher.backend  # its receivers come first
    if how == "signal":
        signals.before_task_publish.connect(receiver)
    try:
        result = publisher.send_task("tests.tasks.flaky", [1], {"secret": kwargs}, **options)
        plain = publisher.send_task("tests.tasks.echo", (), kwargs, **options)
    finally:
        signals.before_task_publish.disconnect(receiver)
    result.get(timeout=30)
    plain.get(timeout=30)
    assert result.kwargs == plain.kwargs == mask["kwargsrepr"]
    assert SECRET not in everything_in(extended_worker.store)


def replacements(task, secret):
    echo = task("echo")
    holder = echo.si(1, secret=secret)
    return {
        "task": holder,
        "retrying task": task("flaky").si(1, secret=secret),
        "chain": echo.si(0) | holder | holder.clone(),
        "chord": chord([holder, echo.si(0) | holder.clone()], holder.clone()),
        "group": group(holder, holder.clone()),
        "another replacement": task("become").si(holder),
    }


@pytest.mark.parametrize(
    "shape", ["task", "retrying task", "chain", "chord", "group", "another replacement"]
)
def test_a_mask_holds_for_whatever_replaces_the_task(extended_worker, shape):
    become = extended_worker.task("become")
    masked = become.apply_async([replacements(extended_worker.task, SECRET)[shape]], **MASKS)
    masked.get(timeout=30)
    assert masked.args == "(...)"
    assert SECRET not in everything_in(extended_worker.store)
    plain = become.delay(replacements(extended_worker.task, "public")[shape])
    plain.get(timeout=30)
    assert isinstance(plain.args, list)


@pytest.mark.parametrize("how", ["call", "set", "headers"])
@pytest.mark.parametrize("shape", ["tasks", "group", "chord", "chord first", "in a group"])
def test_a_mask_on_a_chain_holds_for_each_step(extended_worker, shape, how):
    echo = extended_worker.task("echo")

    def holder():
        return echo.si(1, secret=SECRET)

    canvas = {
        "tasks": lambda: holder() | holder() | holder(),
        "group": lambda: holder() | group(holder(), holder()),
        "chord": lambda: holder() | group(holder(), holder()) | holder(),
        "chord first": lambda: chain(chord([holder(), holder()], holder()), holder()),
        "in a group": lambda: group(holder() | holder(), holder() | holder()),
    }[shape]()
    if how == "set":
        result = canvas.set(**MASKS).delay()
    else:
        result = canvas.apply_async(**(MASKS if how == "call" else {"headers": {**MASKS}}))
    result.get(timeout=30)
    assert SECRET not in everything_in(extended_worker.store)


@pytest.mark.parametrize(
    ("conf", "first"),
    [({"result_extended": False}, {}), ({"task_protocol": 1}, {}), ({}, {"ignore_result": True})],
)
def test_a_mask_on_a_chain_holds_from_any_publisher(extended_worker, conf, first):
    echo = extended_worker.publisher(**conf).tasks["tests.tasks.echo"]
    assert echo.backend
    canvas = echo.si(1).set(**first) | echo.si(2, secret=SECRET)
    assert canvas.apply_async(**MASKS).get(timeout=30) == 2
    assert SECRET not in everything_in(extended_worker.store)


def test_a_mask_on_one_step_leaves_the_next_as_it_is(extended_worker):
    echo = extended_worker.task("echo")
    last = (echo.si(1, secret=SECRET).set(**MASKS) | echo.si(2)).delay()
    last.get(timeout=30)
    assert (last.parent.args, last.args) == ("(***)", [2])


def test_a_mask_holds_from_a_worker_that_stores_no_arguments(extended_worker, lasting_server):
    options = {"URL": lasting_server.url, "KEY_PREFIX": "extended"}
    with Worker(lasting_server.url, options, pool="solo", task_default_queue="terse") as terse:
        result = terse.task("move").apply_async(["extended"], {"secret": SECRET}, **MASKS)
        assert result.get(timeout=30) == 1
    assert (result.args, result.kwargs) == ("(***)", "{***}")
    assert SECRET not in everything_in(extended_worker.store)


@pytest.mark.parametrize("resent", [{"retries": 1}, {"replaced_task_nesting": 1}, {"lang": None}])
def test_a_message_that_may_have_lost_its_mask_stores_no_arguments(new_app, store, resent):
    reprs = {"argsrepr": repr((SECRET,)), "kwargsrepr": "{}"}
    request = Context(id="t", args=[SECRET], kwargs={}, **reprs, **resent)
    new_app(result_extended=True).backend.mark_as_done("t", 1, request)
    assert store.tasks.get("t")["status"] == "SUCCESS"
    assert SECRET not in everything_in(store)


@pytest.mark.parametrize("how", ["call", "set", "members", "replacement"])
def test_a_mask_holds_in_an_eager_canvas(new_app, store, how):
    eager = {"task_always_eager": True, "task_store_eager_result": True}
    tasks = new_app(result_extended=True, **eager).tasks
    holder = tasks["tests.tasks.echo"].si(1, secret=SECRET)
    if how == "members":
        holder.set(**MASKS)
    canvas = chord([holder.clone(), holder.clone()], holder.clone())
    if how == "replacement":
        result = tasks["tests.tasks.become"].apply([canvas], **MASKS)
    elif how == "call":
        result = canvas.apply_async(**MASKS)
    else:
        result = (canvas.set(**MASKS) if how == "set" else canvas).delay()
    assert store.tasks.get(result.id)["task_kwargs"] in ('"{***}"', '"{...}"')
    assert SECRET not in everything_in(store)
