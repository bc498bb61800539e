import csv
import io
import json
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from resultql.celery_integration.export import csv_lines, json_lines
from tests.rows import NOON


def through_csv(value, delimiter=","):
    text = "".join(csv_lines([{"id": "x", "value": value}], ["id", "value"])).encode().decode()
    return list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))[1:]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    "formula", ["=1+1", "+1+1", "-1+1", "@SUM(A1)", "  =1", "\t=1", "\r=1", "＝1", "a;=1", 'a;"=1']
)
def test_no_cell_is_a_formula_whatever_the_delimiter(formula, delimiter):
    cells = [cell for line in through_csv(formula, delimiter) for cell in line]
    assert cells
    assert not any(cell.lstrip().startswith(tuple("=+-@＝")) for cell in cells)


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        ('a, "b"\n  c=d 日本', 'a, "b"\n  c=d 日本'),
        ("-1.5", "-1.5"),
        ("\0\x1b\ud800", r"\u0000\u001b\ud800"),
        (None, ""),
        (NOON, "2026-03-02T12:00:00+00:00"),
        (timedelta(milliseconds=1500), "1.5"),
    ],
)
def test_csv_values(value, cell):
    assert through_csv(value) == [["x", cell]]


@given(st.text(st.characters() | st.sampled_from("\0\x1b\x85\x9b\u2028\ud800\\\n")))
def test_json_gives_text_back_from_one_line(text):
    [line] = json_lines([{"text": text, "other": 1}], ["text"])
    assert len(line.splitlines()) == 1
    assert json.loads(line.encode()) == json.loads(json.dumps({"text": text}))


def test_rows_are_taken_one_at_a_time():
    rows = iter([{"n": 1}, {"n": 2}, {"n": 3}])
    assert next(json_lines(rows, ["n"])) == '{"n": 1}\n'
    lines = csv_lines(rows, ["n"])
    assert [next(lines), next(lines)] == ["n\r\n", "2\r\n"]
    assert list(rows) == [{"n": 3}]
