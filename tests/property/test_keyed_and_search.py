"""Key patterns, FT.SEARCH and trigrams return what the reference evaluator returns."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from resultql.compiler import ir
from resultql.compiler.backends.redisearch import paging
from resultql.storage import markers
from resultql.storage.config import Config
from resultql.storage.store import Store
from tests.asking import counting
from tests.property import strategies
from tests.property.checking import check, take_small_steps
from tests.rows import load
from tests.search_server import empty, search_client, search_options, search_url  # noqa: F401


class Searches(strategies.Queries):
    """Mostly for pieces of stored text, in any case."""

    def term(self, name):
        texts = [row[name][-12:] for row in self.stored if row[name]] or ["abc"]
        piece = st.builds(
            lambda text, start, length, case: case(text[start : start + length] or text),
            st.sampled_from(texts),
            st.integers(0, 2),
            st.integers(2, 12),
            st.sampled_from([str, str.upper, str.lower]),
        )
        column = st.just(self.scan.column(name))
        hows = st.sampled_from([ir.Pattern.CONTAINS] * 3 + [*ir.Pattern][:-1])
        return st.builds(ir.Match, hows, column, piece.map(ir.Literal), st.booleans())

    def predicates(self):
        names = st.sampled_from(["task_id", "task_name", "status", "task_args", "task_kwargs"])
        terms = st.lists(names.flatmap(self.term), min_size=1, max_size=3).map(tuple).map(ir.Or)
        mixed = st.tuples(terms, super().predicates())
        return terms | mixed.map(ir.And) | mixed.map(ir.Or)


class KeyedQueries(strategies.Queries):
    """Mostly over the fields that a key's name spells."""

    def columns(self, *names):
        spelt = [x for x in names if x in ("queue", "task_name", "date_done", "task_id")]
        return super().columns(*names, *spelt * 4)


def tried_on(options, client, kind, share):
    store, tried = Store(Config.parse({**options, "TAGS": ["tenant"]})), set()

    @settings(max_examples=int(settings().max_examples * share))
    @given(strategies.tables, st.data())
    def holds(rows, data):
        empty(client, options["KEY_PREFIX"])
        load(store, rows)
        queries = kind(store.tasks.schema, rows).queries()
        for _ in range(8):
            tried.update(check(store, data.draw(queries), rows))
        tag = data.draw(st.sampled_from(["queue", "task_name", "status"]))
        tried.update(check(store, counting(ir.TRUE, tag), rows))

    holds()
    return tried


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    take_small_steps(monkeypatch)
    monkeypatch.setattr(paging, "STEP", 4)
    monkeypatch.setattr(markers, "CONFIRM_STEP", 3)


@pytest.mark.parametrize("partitions", [1, 3])
def test_key_patterns(options, client, partitions):
    options = {**options, "DRIVER": "keyed", "PARTITIONS": partitions}
    assert {"MatchKeys", "CatchUp"} <= tried_on(options, client, KeyedQueries, 0.25)


@pytest.mark.parametrize("partitions", [1, 2])
def test_redis_om(search_options, search_client, partitions):  # noqa: F811
    options = {**search_options, "DRIVER": "redis_om", "PARTITIONS": partitions}
    tried = tried_on(options, search_client, strategies.Queries, 0.15)
    assert {"SearchIds", "SearchCounts", "TagCounts"} <= tried


@pytest.mark.parametrize("driver", ["raw", "keyed", "indexed", "redis_om"])
def test_trigrams(search_options, search_client, driver):  # noqa: F811
    options = {**search_options, "DRIVER": driver, "SEARCH": "redisearch", "SEARCH_MAX_TEXT": 9}
    assert {"SearchIds", "Search index passed over"} <= tried_on(
        options, search_client, Searches, 0.06
    )
