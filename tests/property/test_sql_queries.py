"""Random queries give the same answers as on a twin model in a real SQL database."""

import operator

import pytest
from django.db.models import Count, F
from hypothesis import given
from hypothesis import strategies as st

from tests.property import sql_grammar as grammar
from tests.property.sql_grammar import conditions, slices, sort_keys, tables
from tests.property.sql_twin import CLOCKS, FIELDS, assert_same, clock, fill, postgres, sqlite  # noqa: F401

clocks = st.sampled_from(list(CLOCKS))
aware_clocks = clocks.filter(lambda name: name != "naive")
field_keys = grammar.columns.map(F)
names = st.lists(grammar.columns, min_size=1, max_size=2, unique=True)


@pytest.fixture
def same(orm, postgres):  # noqa: F811
    def check(rows, zone, question, ordered=True, writes=False):
        fill(orm, postgres, rows)
        with clock(zone):
            assert_same(
                postgres, question, ordered, restore=lambda: writes and fill(orm, postgres, rows)
            )

    return check


def numbered(expressions, prefix):
    return {f"{prefix}{number}": each for number, each in enumerate(expressions)}


@given(tables(), clocks, conditions, conditions, sort_keys(field_keys), slices, st.booleans())
def test_lists(same, rows, zone, wanted, unwanted, keys, part, backwards):
    def question(tasks):
        lists = tasks.filter(wanted), tasks.exclude(unwanted), tasks.filter(wanted | unwanted)
        lists = [each.order_by(*keys, "pk") for each in lists]
        pages = [(each.reverse() if backwards else each)[part] for each in lists]
        return [(page.count(), page.exists(), page) for page in pages]

    same(rows, zone, question)


@given(tables(), aware_clocks, st.lists(grammar.values, min_size=1, max_size=3), st.booleans())
def test_expressions(same, rows, zone, expressions, descending):
    def question(tasks):
        tasks = tasks.annotate(**(named := numbered(expressions, "value")))
        return tasks.order_by("-value0" if descending else "value0", "pk").values("pk", *named)

    same(rows, zone, question)


@given(
    tables(),
    clocks,
    conditions,
    st.lists(grammar.group_keys, min_size=1, max_size=2),
    st.lists(grammar.aggregates() | grammar.percentiles, min_size=1, max_size=3),
    st.integers(0, 3),
)
def test_groups(same, rows, zone, wanted, keys, measures, least):
    def question(tasks):
        groups = tasks.filter(wanted).values(**(named := numbered(keys, "key")))
        groups = groups.annotate(size=Count("pk"), **numbered(measures, "measure"))
        groups = groups.filter(size__gte=least).order_by("-size", *named)
        return groups.count(), groups

    same(rows, zone, question)


@given(
    tables(),
    clocks,
    conditions,
    st.lists(grammar.aggregates() | grammar.percentiles, min_size=1, max_size=4),
    slices,
    st.none() | names,
)
def test_aggregates(same, rows, zone, wanted, measures, part, distinct):
    def question(tasks):
        tasks = tasks.filter(wanted)
        tasks = tasks.values(*distinct).distinct() if distinct else tasks.order_by("pk")[part]
        return tasks.aggregate(**numbered(measures, "measure"))

    same(rows, zone, question)


@given(tables(), conditions, names, st.none() | sort_keys(field_keys))
def test_distinct(same, rows, wanted, fields, keys):
    def question(tasks):
        tasks = tasks.filter(wanted) if keys is None else tasks.filter(wanted).order_by(*keys)
        values = tasks.values_list(*fields).distinct()
        firsts = tasks.order_by(*fields, "pk").distinct(*fields)
        return values.count(), firsts.count(), list(firsts), *values

    same(rows, "utc", question, ordered=False)


@given(tables(), conditions, conditions, names, slices)
def test_combinations(same, rows, first, second, fields, part):
    def question(tasks):
        left, right = tasks.filter(first), tasks.exclude(second)
        merged = [op(left, right) for op in (operator.and_, operator.or_, operator.xor)]
        left, right = left.values(*fields).order_by(), right.values(*fields).order_by()
        sets = left.union(right), left.union(right, all=True), left.intersection(right)
        sets = [each.order_by(*fields)[part] for each in (*sets, left.difference(right))]
        return [(each.count(), each) for each in (*sets, *[x.order_by("pk") for x in merged])]

    same(rows, "utc", question)


@given(tables(), conditions, grammar.texts(1), grammar.integers(1), grammar.moments(1), conditions)
def test_writes(same, rows, changed, text, number, moment, removed):
    def question(tasks):
        updated = tasks.filter(changed).update(task_args=text, retries=number, date_started=moment)
        # The twin's `duration` is a plain column, which the update has left behind.
        deleted = 0 if "duration" in str(removed) else tasks.filter(removed).delete()[0]
        return updated, deleted, tasks.order_by("pk").values(*FIELDS)

    same(rows, "berlin", question, writes=True)


@given(
    tables(),
    aware_clocks,
    grammar.portable_conditions,
    sort_keys(field_keys, explicit_nulls=True),
    slices,
    names,
    grammar.aggregates(grammar.portable_conditions),
)
def test_on_sqlite(orm, sqlite, rows, zone, wanted, keys, part, fields, measure):  # noqa: F811
    """Where SQLite agrees with PostgreSQL: no changes of case, and nulls placed by the query."""

    def question(tasks):
        tasks = tasks.filter(wanted)
        groups = tasks.values(*fields).annotate(measure=measure)
        groups = groups.order_by(*[F(name).asc(nulls_last=True) for name in fields])
        return tasks.count(), tasks.order_by(*keys, "pk")[part], groups

    fill(orm, sqlite, rows)
    with clock(zone):
        assert_same(sqlite, question)
