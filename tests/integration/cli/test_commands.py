import csv
import io
import json
import os
import pty
import subprocess
import sys
from base64 import b64encode
from contextlib import suppress
from datetime import timedelta

import pytest
from click.testing import CliRunner

from resultql.cli.main import main
from resultql.storage.config import Config
from resultql.storage.store import Store
from tests.rows import NOON, load, task

TRACEBACK = 'Traceback:\n  File "pay.py", line 1\nPaymentError: card declined\n'
HOSTILE = "[red]x[/red] :smile: \x1b]0;title\x07\x9b2J\r\u202e\ud800\0"


def ran(id, seconds, duration, **values):
    return task(id, seconds, date_started=NOON + timedelta(seconds=seconds - duration), **values)


@pytest.fixture(autouse=True)
def rows(options):
    """Written with a custom tag that the commands are not told of."""
    load(
        Store(Config.parse({**options, "TAGS": ["tenant"]})),
        [
            ran("a", 1, 2, task_name="pay", worker="w1", tenant="acme", result='{"paid": "日本"}'),
            ran("b", 2, 8, task_name="pay", worker="w2", status="FAILURE", traceback=TRACEBACK),
            ran("c", 3600, 0.25, task_name="mail", worker="w1", task_args="=1+1"),
            task("d", 3601, status="PENDING"),
        ],
    )


def objects(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], "dcba"),
        (["name:pay"], "ba"),
        (["-worker:w1", "name:pay"], "b"),
        (["-name:pay"], "dc"),
        (["tenant:acme"], "a"),
        (["name:pay", 'traceback:"Error: card"'], "b"),
        (["name:pay", "traceback:card declined"], "b"),
        (["MAIL"], "c"),
        (["--sort", "-duration"], "bacd"),
        (["--sort", "name,done", "--limit", "3"], "cab"),
        (["done:2026-03-02T13:00", "--timezone", "europe/paris"], "ba"),
    ],
)
def test_query(cli, arguments, expected):
    result = cli("query", *arguments, "--format", "jsonl")
    assert "".join(row["task_id"] for row in objects(result)) == expected
    assert result.exit_code == 0


def test_a_table_is_the_default(cli):
    assert cli("query", "name:pay", "--columns", "id, State,done,duration").stdout == (
        "task_id  status   date_done (UTC)      duration\n"
        "b        FAILURE  2026-03-02 12:00:02     8.00s\n"
        "a        SUCCESS  2026-03-02 12:00:01     2.00s\n"
    )


def test_a_table_says_when_there_is_more_and_an_export_has_it_all(cli, store):
    load(store, [task(f"many-{n}") for n in range(1200)])
    table = cli("query")
    assert len(table.stdout.splitlines()) == 1 + 50
    assert "first 50" in table.stderr
    assert len(cli("query", "--limit", "0").stdout.splitlines()) == 1 + 1204
    assert len(list(csv.DictReader(io.StringIO(cli("query", "--format", "csv").stdout)))) == 1204


def test_csv(cli):
    result = cli("query", "id:c", "--format", "csv", "--columns", "args,duration")
    assert result.stdout_bytes == b"task_args,duration\r\n'=1+1,0.25\r\n"


def test_count(cli):
    assert [cli("count", text).stdout for text in ("", "name:pay", "id:z")] == ["4\n", "2\n", "0\n"]
    assert cli("count", "--groups").stdout == "0\n"
    assert "Did you mean 'name'?" in cli("count", "nmae:pay").stderr


def test_stats(cli):
    pay, mail, unnamed = objects(cli("stats", "--format", "jsonl"))
    assert pay == {"task_name": "pay", "count": 2, "failures": 1} | {
        "mean": 5.0, "p50": 2.0, "p95": 8.0, "p99": 8.0, "max": 8.0,
    }  # fmt: skip
    assert (mail["max"], unnamed["task_name"], unnamed["max"]) == (0.25, None, None)
    hours = objects(cli("stats", "name:*", "--by", "hour", "--format", "jsonl"))
    assert [(row["hour"][11:16], row["count"]) for row in hours] == [("12:00", 2), ("13:00", 1)]
    assert cli("stats", "--by", "tenant,day").stdout.splitlines()[2].startswith("acme")


def test_explain(cli):
    assert "FAILURE" in cli("explain", "state:failure", "--analyze", "--verbose").stdout
    plan = json.loads(cli("explain", "state:failure", "--count", "--format", "json").stdout)
    assert "FAILURE" in str(plan)


def test_show(cli):
    shown = cli("show", " b\n").stdout
    assert "status              FAILURE\n" in shown
    assert '\ntraceback\n  Traceback:\n    File "pay.py"' in shown
    assert 'result              {"paid": "日本"}\n' in cli("show", "a").stdout
    assert objects(cli("show", "a", "--format", "jsonl"))[0]["tenant"] == "acme"


def test_show_never_unpickles(cli, store, tmp_path):
    payload = b"cos\nmkdir\n(V%s\ntR." % bytes(tmp_path / "ran")
    pickled = {"content_type": "application/x-python-serialize", "content_encoding": "binary"}
    load(store, [task("p", result=b64encode(payload).decode(), **pickled)])
    assert cli("show", "p").exit_code == 0
    assert not (tmp_path / "ran").exists()


def on_a_terminal(arguments, columns):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "resultql.cli", *arguments]
    environment = {**os.environ, "COLUMNS": str(columns), "TERM": "dumb", "PYTHONUTF8": "1"}
    printed = b""
    with subprocess.Popen(command, stdout=theirs, env=environment), open(ours, "rb", 0) as screen:
        os.close(theirs)
        with suppress(OSError):  # how Linux says that the other end has closed
            while data := screen.read(4096):
                printed += data
    return printed.decode().replace("\r\n", "\n").replace("\r\n", "\n")


def test_a_narrow_terminal_keeps_ids_whole_and_folds_the_rest(store, where):
    load(store, [task("i" * 36, 9999, task_name="n" * 70 + "\x1b[31m")])
    lines = on_a_terminal(["query", "--limit", "1", *where], 80).splitlines()
    assert max(map(len, lines)) <= 80
    assert lines[1].startswith("i" * 36 + "  SUCCESS")
    assert "".join(line.split()[-1] for line in lines[1:]) == "n" * 70 + "\\u001b[31m"


@pytest.mark.parametrize("format", ["table", "csv", "jsonl"])
@pytest.mark.parametrize("command", [["query", "--columns", "name"], ["show", "h"], ["stats"]])
def test_stored_text_cannot_command_the_terminal(store, where, command, format):
    load(store, [task("h", task_name=HOSTILE, traceback=f"x\n{HOSTILE}")])
    printed = on_a_terminal([*command, "--format", format, *where], 200)
    assert "[red]x[/red]" in printed
    assert ":smile:" in printed
    assert printed.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["query", "name:zzz"], 1, "No results match name:zzz"),
        (["query", "staus:FAILURE"], 2, "Did you mean 'status'?"),
        (["show", "zzz"], 1, "no task with the id 'zzz'"),
        (["count", "id:a staus:x"], 2, "  id:a staus:x\n       ^^^^^\n"),
        (["tail", "age<"], 2, "'age' needs a value"),
        (["query", "--limt", "5"], 2, "--limit"),
        (["query", "--columns", "wroker"], 2, "Did you mean 'worker'?"),
        (["stats", "--by", "zzz"], 2, "Choose from"),
        (["count", "--timezone", "../Mars"], 2, "not a time zone"),
        (["count", "--driver", "indxed"], 2, "Did you mean 'indexed'?"),
    ],
)
def test_failures(cli, arguments, code, message):
    result = cli(*arguments)
    assert (result.exit_code, result.stdout) == (code, "")
    assert message in result.stderr


def test_an_unreachable_redis_is_named_without_its_password(tmp_path):
    result = CliRunner().invoke(main, ["count", "--url", f"unix://:secret@{tmp_path}/none"])
    assert result.exit_code == 3
    assert "unavailable" in result.stderr
    assert "secret" not in result.stderr


def test_the_store_must_be_named():
    result = CliRunner().invoke(main, ["count"])
    assert result.exit_code == 2
    assert "--url" in result.stderr


def test_a_wrong_prefix_is_mentioned(options):
    result = CliRunner().invoke(main, ["count"], env={"RESULTQL_URL": f"resultql+{options['URL']}"})
    assert result.stdout == "0\n"
    assert "under the prefix 'resultql'" in result.stderr


def test_store_options_can_come_first(where):
    assert CliRunner().invoke(main, [*where, "count"]).stdout == "4\n"


def test_django_settings(start, options, tmp_path):
    settings = f"TIME_ZONE = 'Asia/Tokyo'\nDJANGO_CELERY_RESULTS_REDIS = {options!r}"
    (tmp_path / "shop_settings.py").write_text(settings)
    counting = start("count", "done:2026-03-02T21:00", DJANGO_SETTINGS_MODULE="shop_settings")
    assert (counting.finish(), counting.printed) == (0, "2\n")
    missing = start("count", "--settings", "nowhere")
    assert missing.finish() == 2
    assert "Cannot load the settings 'nowhere'" in missing.printed


def test_help_imports_nothing_heavy(start):
    helping = start("query", "--help", PYTHONPROFILEIMPORTTIME="1")
    assert helping.finish() == 0
    imported = {line.split("|")[-1].strip() for line in helping.printed.splitlines()}
    assert "click" in imported
    assert not imported & {"django", "celery", "redis", "numpy", "lark", "rich"}
