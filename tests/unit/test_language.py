"""What queries select, and what is said of those that are wrong."""

import pickle
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from resultql.celery_integration.search import is_plain, predicate
from resultql.compiler import ir
from resultql.compiler.language import SearchError
from resultql.compiler.language.parser import MAX_LENGTH, MAX_NESTING
from resultql.compiler.semantics.scalars import meaning
from resultql.storage.schema import GROUPS, TASKS
from tests.rows import NOON, task

SCHEMA = TASKS.with_tags(("tenant",))
PARIS = ZoneInfo("Europe/Paris")
HOUR = 3600


def row(id, seconds, ran=None, **values):
    started = None if ran is None else NOON + timedelta(seconds=seconds - ran)
    return {"tenant": None, **task(id, seconds, date_started=started, **values)}


ROWS = [
    row("a", -HOUR, 9, status="FAILURE", task_name="billing.charge", worker="celery@b", retries=2,
        traceback="PaymentError: Card declined", exception="PaymentError", tenant="acme"),
    row("b", -HOUR, 1, status="FAILURE", task_name="billing.refund", worker="celery@a",
        queue="high", traceback="card declined", task_args="(1, 2)", retries=0),
    row("c", -30 * HOUR, 5400, task_name="mail.send", worker="celery@a", queue="low:1",
        periodic_task_name="Nightly mail", task_kwargs="{'to': 'O\"Neil'}", result='"2*3"'),
    row("d", 0, 60, status="progress", task_name="star*", task_args="('https://x.test/?id=5',)"),
    row("e", 11 * HOUR + 1800, status="PENDING"),
]  # fmt: skip


def lowered(text, zone=UTC, schema=SCHEMA):
    return predicate(text, ir.Scan(schema), zone=zone, now=NOON)


def found(text, zone=UTC, rows=ROWS):
    return "".join(each["task_id"] for each in filter(meaning(lowered(text, zone)), rows))


SELECTIONS = {
    "status:FAILURE name:billing.* -worker:celery@a (queue:high OR duration>5s) age<2h "
    'traceback:"card declined"': "a",
    "id:a OR id:b id:c": "a",
    "(id:a OR id:b) AND id:b": "b",
    "id:a or id:b and not id:c": "ab",
    "id:a,c,nothing": "ac",
    "-worker:celery@a": "ade",
    "NOT (worker:celery@a OR queue:high)": "ade",
    "worker!=celery@a": "ade",
    "NOT -worker:celery@a": "bc",
    "-duration>5s": "bde",
    "-mail id:c,e": "e",
    "worker:*": "abc",
    "-started:*": "e",
    "  STATE : failure ,  Pending ": "abe",
    "status:PROGRESS": "d",
    "status:p*": "de",
    "Task_Name=mail.send": "c",
    "name:Mail.send": "",
    "name:billing": "",
    "name:*.send,*fund": "bc",
    "name:*ing.*": "ab",
    "name:b*.*r*e": "a",
    "name:mail?send,mail[.]send": "",
    r"name:*\*": "d",
    "queue:low:1": "c",
    'periodic:"Nightly *"': "c",
    "tenant:acme exception:Payment*": "a",
    "traceback:“CARD declined”": "ab",
    'traceback:"card declined”': "ab",
    "traceback:‘card declined’ –id:a": "b",
    "args:'(1, 2)'": "b",
    r'kwargs:"o\"neil"': "c",
    "result:2*3": "c",
    "result:2*4,'\"*3'": "",
    "args:https://x.test/?id=5": "d",
    "age<1d https://x.test/": "d",
    "status:failure REFUND": "b",
    "retries:0": "b",
    "retries>=1": "a",
    "duration>=1h30m": "c",
    "duration > 1 hour 30 min": "",
    "duration:<=1000ms": "b",
    "duration>0": "abc",
    "duration≥1.5H": "c",
    "age>1h": "c",
    "age>=1h": "abc",
    "done:2026-03-02": "abde",
    "date_done:yesterday": "c",
    "done:2026-03 done:2026": "abcde",
    "done<2026-03-02": "c",
    "done<=2026-03-01": "c",
    "done>2026-03-01": "abde",
    "done>=2026/3/2": "abde",
    "done:11:00": "ab",
    "done>2026-03-02 11:00 done<=now": "d",
    "done:2026-03-02T13:00+01:00": "d",
    "created>=2026-03-02T12:00:00.000001Z": "e",
    "started:10:59:51": "a",
    "": "abcde",
    "billing REFUND": "b",
    "'1, 2'": "b",
}


@pytest.mark.parametrize(("text", "expected"), SELECTIONS.items())
def test_selects(text, expected):
    assert found(text) == expected


def test_dates_are_read_in_the_given_zone():
    assert found("done:2026-03-03", PARIS) == "e"
    assert found("done:today", PARIS) == "abd"
    assert found("done:13:00", PARIS) == "d"


def test_a_day_on_which_the_clocks_change_is_whole():
    start = (datetime(2026, 10, 24, 22, tzinfo=UTC) - NOON).total_seconds()
    edges = (-1, 0, 25 * HOUR - 1, 25 * HOUR)
    rows = [row(id, start + edge) for id, edge in zip("wxyz", edges, strict=True)]
    assert found("done:2026-10-25", PARIS, rows) == "xy"


@pytest.mark.parametrize("time", ["2026-10-25 02:30", "2026-03-29 02:30"])
def test_a_repeated_or_skipped_time_needs_its_offset(time):
    with pytest.raises(SearchError, match="Add the offset"):
        lowered(f"done>{time}", PARIS)
    assert found(f"done<{time}+02:00", PARIS) == "abcde"


MISTAKES = [
    ("age<2h staus:FAILURE", "staus", "Did you mean 'status'?"),
    ("age<2h colour:red", "colour", "The fields are age, args,"),
    ("status:", ":", "'status' needs a value"),
    ("status: age<2h", ":", "'status' needs a value"),
    ("status: OR id:a", ":", "'status' needs a value"),
    ("status:a, -name:b", ",", "No value follows this comma"),
    ("status:a,name:b", ",", "No value follows this comma"),
    ("status:(a OR b)", "(", "write status:a,b"),
    ("args:f(1)", "(", "put the whole text in double quotes"),
    ('args:"card', '"card', "Add the closing quote"),
    ("(id:a (id:b)", "(", "never closed"),
    ("id:a)", ")", "cannot stand here"),
    ("id:a ()", "(", "empty"),
    ("id:a OR", "OR", "No condition follows"),
    ("OR id:a", "OR", "cannot stand here"),
    ("name>a", "name", "is text"),
    ("age:2h", "age", "age<5m"),
    ("duration>5", "5", "Write 5s"),
    ("duration>5parsecs", "5parsecs", "not a length of time"),
    ("age<99999999999d", "99999999999d", "out of range"),
    ("done:9999", "9999", "out of range"),
    ("done:2026-02-30", "2026-02-30", "not a date or time"),
    ("done>25:00", "25:00", "not a date or time"),
    ("retries>1.5", "1.5", "not a whole number"),
]


@pytest.mark.parametrize(("text", "place", "advice"), MISTAKES)
def test_a_mistake_is_pointed_at(text, place, advice):
    with pytest.raises(ValueError, match=r"\(column \d+\)") as caught:
        lowered(text)
    assert text[caught.value.start : caught.value.end] == place
    assert advice in str(caught.value)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize("start", ["", "id:"])
def test_length_is_limited(start):
    assert found(start.ljust(MAX_LENGTH, "x")) == ""
    assert not is_plain(start.ljust(MAX_LENGTH + 1, "x"), SCHEMA)
    with pytest.raises(SearchError, match="longer than 4,096"):
        lowered(start.ljust(MAX_LENGTH + 1, "x"))


@pytest.mark.parametrize(("before", "after"), [("(", ")"), ("NOT ", ""), ("(id:z OR id:a ", ")")])
def test_nesting_is_limited(before, after):
    assert found(before * MAX_NESTING + "id:a" + after * MAX_NESTING) == "a"
    with pytest.raises(SearchError, match="more than 20 levels"):
        lowered(before * (MAX_NESTING + 1) + "id:a" + after * (MAX_NESTING + 1))


def test_negations_side_by_side_are_not_nesting():
    assert found("-(id:a) -id:b " * 100) == "cde"


def test_wildcards_do_not_backtrack():
    assert found("name:" + "*a" * 200 + "*b", rows=[row("x", 0, task_name="a" * 20_000)]) == ""


@pytest.mark.parametrize(
    ("pattern", "how"), [("a.*", "STARTS"), ("*.a", "ENDS"), ("**a**", "CONTAINS")]
)
def test_simple_wildcards_are_not_regular_expressions(pattern, how):
    assert lowered(f"name:{pattern}").how is ir.Pattern[how]


@pytest.mark.parametrize(
    "text",
    [
        "0870e15c-2fcd-41b5-924b-ace4307bf326",
        "https://x.test/a?id=5&status:1",
        "result://x",
        "x-id:5 f(id=5)",
        '"see status:FAILURE" x',
        "{'id': 5}",
        "a OR (b",
        '"staus:FAILURE"',
        "ValueError: bad input",
        "error: connection refused",
        "user:5 zone:eu game:1 page=2 etc: ids:1 date:today data:x",
        "payment_id=5 task_type:a user_id:7",
        "-word",
        "it's",
    ],
)
def test_text_without_a_known_field_is_plain(text):
    assert is_plain(text, SCHEMA)


@pytest.mark.parametrize(
    ("text", "typed", "meant"),
    [
        ("tracebak:declined", "tracebak", "traceback"),
        ("duraton>5s", "duraton", "duration"),
        ("tracbak:declined", "tracbak", "traceback"),
        ("-Staus:FAILURE", "Staus", "status"),
        ("refund (nmae:a.*)", "nmae", "name"),
        ("aeg < 2h", "aeg", "age"),
        ("wirker:a OR wirker:b", "wirker", "worker"),
        ("tenantt=acme", "tenantt", "tenant"),
        ("results: (3 of", "results", "result"),
    ],
)
def test_a_near_miss_of_a_field_is_an_error(text, typed, meant):
    assert not is_plain(text, SCHEMA)
    with pytest.raises(SearchError, match=f"Did you mean '{meant}'") as raised:
        lowered(text)
    assert text[raised.value.start : raised.value.end] == typed


def test_text_that_looks_like_a_near_miss_is_found_in_quotes():
    rows = [row("x", 0, task_args="stage:prod"), row("y", 0, task_args="stage:test")]
    assert found('"stage:prod"', rows=rows) == "x"


def test_each_table_has_its_own_fields():
    assert is_plain("tenant:acme", TASKS)
    assert is_plain("status:FAILURE", GROUPS)
    group = {"group_id": "Batch-1", "date_done": NOON}
    assert meaning(lowered("id:Batch-* age<1h batch", schema=GROUPS))(group)
    assert not meaning(lowered("other", schema=GROUPS))(group)
