"""SQL gives the evaluator's value for each expression, or an error that hands the query back."""

import re
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
from itertools import product
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from resultql.compiler import ir
from resultql.compiler.backends.sql import dialect
from resultql.compiler.backends.sql.database import session
from resultql.compiler.backends.sql.statements import Select
from resultql.compiler.backends.sql.terms import Parameters, Term
from resultql.compiler.errors import EvaluationError, IllTyped
from resultql.compiler.execution.operators import Overrun
from resultql.compiler.semantics import evaluator, functions, text
from resultql.compiler.semantics.calendar import Part, Unit
from resultql.compiler.semantics.casts import cast
from resultql.compiler.semantics.scalars import meaning
from resultql.compiler.semantics.types import Function, Type
from resultql.storage.record import to_micros

READINGS = [
    datetime(1969, 12, 31, 23, 59, 59, 500_000),
    datetime(2024, 2, 29, 0, 0, 1),
    datetime(2024, 12, 30, 12),
    datetime(2026, 3, 1, 23, 59, 59, 999_999),
    datetime(2027, 1, 3),
]
SAMPLES = {
    Type.BOOLEAN: [True, False],
    Type.INTEGER: [0, 1, -1, 2, -2, 7, -7, 2**62],
    Type.REAL: [0.0, 0.5, -0.5, 1.0, 2.5, -2.5, 2.675, 0.49999999999999994, 1234.5678, 1e300],
    Type.TEXT: ["", "a", " aB ", "ßıİ", "e\u0301\r\n", "a\0b", "12", "-1.5", "1e3", "\xa0"],
    Type.TIMESTAMP: [each.replace(tzinfo=UTC) for each in READINGS],
    Type.LOCAL: READINGS,
    Type.DATE: [each.date() for each in READINGS],
    Type.TIME: [time(), time(23, 59, 59, 999_999)],
    Type.DURATION: [
        timedelta(microseconds=x) for x in (0, 1, 3, -3, 5, 93_784_000_005, -93_784_000_005)
    ],
}
DATES = (to_micros(datetime(2009, 6, 1, tzinfo=UTC)), to_micros(datetime(2026, 6, 1, tzinfo=UTC)))
COLUMNS = {kind: [ir.Column(f"x{n}", kind) for n in range(3)] for kind in Type}


class Rows(ir.Relation):
    def __init__(self, columns):
        vars(self).update(output={column.name: column for column in columns})


def in_duckdb(query, rows):
    """The rows of one operator, or None if it is handed back."""
    parameters, columns = Parameters(), query.input.output
    with suppress(Overrun), session() as connection:
        arrays = [
            f"unnest({parameters.array([row[name] for row in rows], column.type)}) AS {name}"
            for name, column in columns.items()
        ]
        source = f"(SELECT {', '.join(arrays) or 1})"
        select = Select({x: Term(x) for x in columns}, parameters, DATES, source).then(query)
        statement = select.statement(query.output)
        found = connection.execute(statement, parameters.of(statement)).fetchall()
        return [
            {
                name: select.columns[name].decoded(column.type, [value])[0]
                for (name, column), value in zip(query.output.items(), values, strict=True)
            }
            for values in found
        ]
    return None


def answered(expr, rows):
    """How many of the rows DuckDB answers. It may never answer wrongly, or in place of an error."""
    if not rows:
        return 0
    found = in_duckdb(ir.Project(Rows(expr.columns), (("value", expr),)), rows)
    if found is None:
        half = len(rows) // 2
        return half and answered(expr, rows[:half]) + answered(expr, rows[half:])
    for row, got in zip(rows, found, strict=True):
        expected = meaning(expr)(row)
        assert (got["value"], type(got["value"])) == (expected, type(expected)), (expr, row)
    return len(rows)


def every_row(columns):
    size = 4 if len(columns) > 2 else None
    values = product(*([None, *SAMPLES[column.type][:size]] for column in columns))
    return [dict(zip((column.name for column in columns), x, strict=True)) for x in values]


def calls():
    known = [each for each in vars(functions).values() if isinstance(each, Function)]
    known += map(functions.digest, ("md5", "sha1", "sha256"))
    for source, target in product(SAMPLES, repeat=2):
        with suppress(IllTyped):
            known.append(cast(source, target, UTC))
    for function, count in product(known, range(4)):
        for types in product(SAMPLES, repeat=count):
            arguments = tuple(COLUMNS[kind][n] for n, kind in enumerate(types))
            variadic = function.name in ("greatest", "least", "xor")
            if not (function.volatile or (variadic and (count != 2 or len({*types}) > 1))):
                with suppress(IllTyped):
                    yield ir.Call(function, arguments)


def arity_fits(call):
    try:
        call.function.apply(*(SAMPLES[each.type][1] for each in call.arguments))
    except TypeError:
        return False
    except ArithmeticError, ValueError:
        pass
    return True


def test_every_function_of_the_table():
    used = set()
    for call in filter(arity_fits, calls()):
        name = call.function.name
        signature = " ".join([name, *(str(each.type) for each in call.arguments)])
        timed = any(each.type is Type.TIME for each in call.arguments)
        entry = signature if signature in dialect.FUNCTIONS or timed else name
        if dialect.FUNCTIONS.get(entry):
            rows = every_row(call.arguments)
            if name in ("lpad", "rpad"):
                rows = [row for row in rows if row["x1"] != 2**62]
            answered(call, [row for row in rows if None in row.values()])
            if answered(call, [row for row in rows if None not in row.values()]):
                used.add(entry)
    assert used == {name for name, sql in dialect.FUNCTIONS.items() if sql} - {"random"}


def test_the_calendar():
    for part in (*Unit, *Part):
        for column in (COLUMNS[kind][0] for kind in part.operand_types):
            rows = every_row([column])
            node = ir.Trunc if isinstance(part, Unit) else ir.Extract
            assert answered(node(part, column), rows) == len(rows)


@pytest.mark.parametrize(
    "name",
    [
        "UTC",
        "America/St_Johns",
        "Asia/Kathmandu",
        "Australia/Lord_Howe",
        "Pacific/Apia",
        "Africa/Casablanca",
    ],
)
def test_time_zones_at_every_half_hour_and_just_before(name):
    start, step = datetime(2011, 1, 1, tzinfo=UTC), timedelta(minutes=30)
    instants = [start + n * step - timedelta(microseconds=x) for n in range(17_520) for x in (0, 1)]
    local = ir.Local(COLUMNS[Type.TIMESTAMP][0], ZoneInfo(name))
    assert answered(local, [{"x0": each} for each in (None, *instants)]) == len(instants) + 1
    assert answered(local, [{"x0": datetime(1990, 7, 1, tzinfo=UTC)}]) == (name == "UTC")


@pytest.mark.parametrize("function", [functions.UPPER, functions.LOWER], ids=str)
def test_the_case_of_every_letter(function):
    letters = [chr(code) for code in range(1, 0x20000) if not 0xD800 <= code < 0xE000]
    unlike = re.sub(r"\\x\{\{(\w+)\}\}", lambda x: chr(int(x[1], 16)), dialect.NEW_LETTERS)
    rows = [{"x0": each} for each in letters if not re.match(f"[ß{unlike}]", each)]
    assert answered(ir.Call(function, (COLUMNS[Type.TEXT][0],)), rows) == len(rows)


TEXTS = st.text("aAsSſiIıİéÉßẞᾳᾼ1٣_ .\n\0日", max_size=4)


@given(st.lists(st.none() | TEXTS, min_size=1, max_size=20), TEXTS, st.booleans())
def test_every_plain_match(values, sought, ignore_case):
    rows, column = [{"x0": each} for each in values], COLUMNS[Type.TEXT][0]
    for pattern in (sought[:2], text.upper(values[0] or "")[:2]):
        for how in dialect.MATCHES:
            test = ir.Match(how, column, ir.Literal(pattern), ignore_case)
            assert answered(test, rows) == len(rows)


PIECES = [*"asIéß1. ", r"\d", r"\w", r"\W", r"\s", r"\.", "[a-s]", "[^a1]", r"[\d_]", "\n"]
JOINTS = [
    *"^$|()*+?",
    "(?:",
    "{2}",
    "{1,2}",
    "{,2}",
    "*?",
    "++",
    r"\A",
    r"\Z",
    r"\b",
    "(?=a)",
    "(?i)",
    r"\1",
]


@settings(max_examples=4 * settings().max_examples)
@given(st.lists(st.sampled_from(PIECES) | st.sampled_from(JOINTS), max_size=5), st.booleans())
def test_any_regular_expression(parts, ignore_case):
    values = ["".join(x) for x in product(["", *"aSſıİÉẞ1٣_ \n"], repeat=2)] + [
        "aa\n",
        "a1a",
        "a\n\n",
    ]
    test = ir.Match(
        ir.Pattern.REGEX, COLUMNS[Type.TEXT][0], ir.Literal("".join(parts)), ignore_case
    )
    project, rows = ir.Project(Rows(test.columns), (("value", test),)), [{"x0": x} for x in values]
    try:
        expected = list(evaluator.apply(project, [rows]))
    except EvaluationError:
        with suppress(EvaluationError):
            assert in_duckdb(project, rows) is None
    else:
        assert in_duckdb(project, rows) in (None, expected)


@pytest.mark.parametrize("pattern", [r"^\(\d+,\)$", r"(time|conn).*error", r"a{2,}?\.b\Z", "a$|b$"])
def test_everyday_regular_expressions_have_a_translation(pattern):
    test = ir.Match(ir.Pattern.REGEX, COLUMNS[Type.TEXT][0], ir.Literal(pattern), True)
    assert answered(test, [{"x0": x} for x in ("(12,)\n", "TimeoutError", "aa.b", "b\n")]) == 4


def test_percentiles_take_the_same_rank():
    column = COLUMNS[Type.INTEGER][0]
    measures = tuple(
        (f"p{n}", ir.Measure(ir.Fold.PERCENTILE, column, fraction=n / 100)) for n in range(101)
    )
    query = ir.Aggregate(Rows([column]), (), measures)
    for size in (0, 1, 2, 3, 10, 20, 100, 300):
        rows = [{"x0": n * 7 % 301} for n in range(size)]
        assert in_duckdb(query, rows) == list(evaluator.apply(query, [rows]))


@pytest.mark.parametrize(
    "kind", [Type.INTEGER, Type.REAL, Type.DURATION, Type.TEXT, Type.DATE], ids=str
)
def test_every_aggregate(kind):
    column = COLUMNS[kind][0]
    for fold, distinct, size in product(ir.Fold, (False, True), (0, 1, 4, 7)):
        with suppress(IllTyped):
            query = ir.Aggregate(
                Rows([column]), (), (("value", ir.Measure(fold, column, distinct)),)
            )
            rows = [{"x0": each} for each in (None, *SAMPLES[kind][:size], *SAMPLES[kind][1:size])]
            ((expected,), (found,)) = evaluator.apply(query, [rows]), in_duckdb(query, rows)
            # The last digits of a sum of floats depend on the order of its terms.
            floats = isinstance(expected["value"], float)
            assert found == (pytest.approx(expected, rel=1e-12) if floats else expected)


def test_a_lone_surrogate_never_reaches_duckdb():
    column = COLUMNS[Type.TEXT][0]
    for test in (
        ir.Compare(ir.Op.EQ, column, ir.Literal("\ud800")),
        ir.In(column, frozenset({"a", "\ud800"})),
    ):
        assert answered(test, [{"x0": "a"}]) == 0


def test_no_value_is_written_into_the_statement():
    column, hostile = COLUMNS[Type.TEXT][0], "'); DROP TABLE x; -- $p9"
    tests = ir.Or(
        (
            ir.Compare(ir.Op.EQ, column, ir.Literal(hostile)),
            ir.Match(ir.Pattern.CONTAINS, column, ir.Literal(hostile), True),
        )
    )
    query = ir.Project(Rows([column]), ((hostile, tests),))
    select = Select({"x0": Term("x0")}, Parameters(), DATES, "t").then(query)
    assert "DROP" not in select.statement(query.output)
    assert in_duckdb(query, [{"x0": hostile}, {"x0": "a"}]) == [{hostile: True}, {hostile: False}]
