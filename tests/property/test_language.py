from datetime import UTC
from fnmatch import fnmatchcase
from zoneinfo import ZoneInfo

import pytest
from django.contrib import admin
from django_celery_results.models import TaskResult as SqlResult
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from resultql.celery_integration.search import SEARCHED, is_plain, predicate
from resultql.compiler import ir
from resultql.compiler.language import SearchError, syntax
from resultql.compiler.language.parser import parse
from resultql.compiler.language.printer import unparse
from resultql.compiler.semantics.scalars import meaning
from resultql.storage.schema import TASKS
from tests.rows import NOON, task

PARIS = ZoneInfo("Europe/Paris")
CHEAP = settings(max_examples=settings.default.max_examples * 5)
FRAGMENTS = [
    *"()-,:*\"'“”‘’\\<>= \n\0\ud800é٣²",
    *("OR", " or ", "AND", " NOT ", "!=", "<=", "://", "a", "5", "9" * 30, ".5", "2h", " days"),
    *("2026-03-29", "0001", "9999-12-31", "T02:30", " 23:59", "+23:59", "-99", "Z", "today"),
]
OPENINGS = ["status:", "name:", "args:", "done>", "done:", "age<", "duration>", "retries:", "x:"]


def joined(*fragments, most=6):
    return st.lists(st.sampled_from(fragments), max_size=most).map("".join)


def trees(leaves):
    @st.composite
    def tree(draw, depth):
        kind = depth and draw(st.sampled_from([None, syntax.Not, syntax.All, syntax.Either]))
        if not kind:
            return draw(leaves)
        if kind is syntax.Not:
            return kind(draw(tree(depth - 1)))
        return kind(tuple(draw(st.lists(tree(depth - 1), min_size=2, max_size=3))))

    return tree(3)


def comparisons(fields, ops, pieces):
    value = st.lists(pieces, min_size=1, max_size=3).map(tuple).map(syntax.Value)
    values = st.lists(value, min_size=1, max_size=3).map(tuple)
    return st.builds(syntax.Test, st.sampled_from(fields), st.sampled_from(ops), values)


def holds(text, row, zone=UTC):
    return bool(meaning(predicate(text, ir.Scan(TASKS), zone=zone, now=NOON))(row))


TEXTS = joined(*FRAGMENTS, most=3) | st.text(max_size=5)
OPS = [op for op in ir.Op if op is not ir.Op.NE]


@CHEAP
@given(trees(TEXTS.map(syntax.Word) | comparisons(["name", "x_1", "order", "or"], OPS, TEXTS)))
def test_printing_and_parsing_round_trip(query):
    assert parse(unparse(query)) == query


@CHEAP
@given(
    st.text() | joined(*FRAGMENTS, *OPENINGS, most=12),
    st.sampled_from(["", "id:a ", *OPENINGS]),
)
def test_any_text_is_answered_or_explained(rest, opening):
    text, row = opening + rest, task("a", task_name="a", retries=1)
    try:
        answer = holds(text, row, PARIS)
    except SearchError as error:
        assert 0 <= error.start <= error.end <= len(text)
        assert str(error).isprintable()
    else:
        assert is_plain(text, TASKS) or holds(f"({text})", row, PARIS) == answer


@CHEAP
@given(joined(*"ab.*\n", most=7), joined(*"ab.\n"))
def test_wildcards_match_as_in_a_shell(pattern, name):
    assert holds(f'name:"{pattern}"', task("x", task_name=name)) == fnmatchcase(name, pattern)


@given(
    trees(comparisons(["name", "worker", "args"], [ir.Op.EQ], joined(*"ab", most=1))),
    st.fixed_dictionaries(
        dict.fromkeys(["task_name", "worker", "task_args"], st.none() | joined(*"ab", most=2))
    ),
)
def test_a_row_matches_a_query_or_its_negation(query, values):
    row = task("x", **values)
    assert holds(unparse(query), row) != holds(unparse(syntax.Not(query)), row)


@pytest.fixture(scope="module")
def sql_rows(sql):
    texts = [None, "", "a b", "A", '"a"', "a\\b", "it's", "b OR a", "-a", "(a,b)", "a*", "x:b"]
    rows = [
        task(f"plain-{n}", task_name=text, task_kwargs=texts[n - 3]) for n, text in enumerate(texts)
    ]
    SqlResult.objects.bulk_create(
        SqlResult(**{name: row[name] for name in SEARCHED["task"]}) for row in rows
    )
    yield rows
    SqlResult.objects.filter(task_id__startswith="plain-").delete()


@CHEAP
@given(joined(*"ab \"'\\-(),*“", " OR ", "x:", "succ"))
def test_plain_text_is_djangos_admin_search(sql_rows, text):
    assume(is_plain(text, TASKS))
    ours = SqlResult.objects.filter(task_id__startswith="plain-")
    found, _ = admin.site.get_model_admin(SqlResult).get_search_results(None, ours, text)
    assert {row["task_id"] for row in sql_rows if holds(text, row)} == {r.task_id for r in found}
