"""SEARCH = "redisearch" changes how a substring is found, and never what is found."""

import pytest

from resultql.compiler import engine, ir
from resultql.compiler.backends.redisearch import offers
from resultql.storage.changes import Change
from resultql.storage.rebuild import rebuild
from tests.asking import compare, contains, counting, ids, listing
from tests.property.checking import check
from tests.rows import load, task


@pytest.fixture
def searching(connect, monkeypatch):
    monkeypatch.setattr(offers, "PATIENCE", 60)  # the server may be emulated
    return lambda **settings: connect(**{"DRIVER": "raw", "SEARCH": "redisearch", **settings})


def fetched(store, query):
    """How many candidates the search gave."""
    plan = engine.explain(store, query, analyze=True)
    (line,) = (line for line in plan.splitlines() if "Search for" in line)
    return int(line.partition("actual: rows=")[2].split()[0])


def test_case_folds_as_it_does_without_the_index(searching):
    texts = ["ſıs", "SIS", "sis", "Straße", "STRASSE", "ΟΔΟΣ", "οδος", "ǅab", "İst", "\u212aey"]
    texts += ["key", "日本語の", "a\0b,c|d", "a b", "\ud800😀é", "µab", "Μab"]
    store, rows = searching(), [task(str(n), task_args=text) for n, text in enumerate(texts)]
    load(store, rows)
    for term in {case(text) for text in texts for case in (str, str.upper, str.lower)}:
        assert "SearchIds" in check(store, counting(contains("task_args", term)), rows)
    assert fetched(store, listing(contains("task_args", "日本語"))) == 1


def test_changes_in_bulk_go_one_to_a_call_as_each_has_its_record_indexed_again(
    searching, search_client
):
    def calls():
        return search_client.info("commandstats")["cmdstat_evalsha"]["calls"]

    store = searching()
    load(store, [task(f"t{n}", task_args="some text") for n in range(20)])
    before = calls()
    assert all(store.tasks.write_many([Change(f"t{n}", {"worker": "w"}) for n in range(20)]))
    assert calls() - before == 20


def test_candidates_are_narrowed_by_the_rest_of_the_filter_and_rechecked(searching):
    store, term = searching(), contains("task_kwargs", "abcd")
    texts = {"hit": "xABCDx", "apart": "abc bcd", "other": "xyz"}
    load(store, [task(id, task_kwargs=text, worker="w") for id, text in texts.items()])
    load(store, [task("elsewhere", task_kwargs="abcd")])
    where = ir.And((term, compare("worker", "=", "w")))
    assert ids(store, where) == ["hit"]
    assert fetched(store, listing(where)) == 2
    assert "@tri_k:{tABC} @tri_k:{tBCD}" in engine.explain(store, listing(where))

    store.tasks.write_many([Change(x, {"task_kwargs": None}) for x in ("hit", "apart")])
    assert fetched(store, listing(where)) == 0


@pytest.mark.parametrize("driver", ["raw", "indexed", "redis_om"])
def test_explain_says_why_another_path_is_taken(searching, driver):
    store = searching(DRIVER=driver, SEARCH_MAX_CANDIDATES=2)
    load(store, [task(str(n), n, task_args="common") for n in range(3)])
    for term, why in [("mm", "fewer than three characters"), ("common", "SEARCH_MAX_CANDIDATES")]:
        where = contains("task_args", term)
        assert ids(store, where) == ["2", "1", "0"]
        assert why in engine.explain(store, listing(where))
        assert why in engine.explain(store, counting(where))


def test_a_text_too_long_for_trigrams_is_still_found(searching):
    store, where = searching(), contains("task_args", "needle")
    longest = " ".join(map(str, range(2000)))[: 4096 - 6] + "needle"
    texts = {"at the limit": longest, "past it": "é" + longest, "miss": "é" * 4096}
    load(store, [task(id, task_args=text) for id, text in texts.items()])
    assert ids(store, where) == ["past it", "at the limit"]
    assert fetched(store, listing(where)) == 2
    assert "SEARCH_MAX_TEXT" in engine.explain(store, listing(where))


def test_the_index_follows_the_store_and_not_a_writer_s_settings(connect, searching):
    plain, store, where = connect(DRIVER="raw"), searching(), contains("task_id", "ORDER")
    load(plain, [task("order-1"), task("other")])
    assert ids(store, where) == ["order-1"]
    assert "celery_results_redis_rebuild_index" in engine.explain(store, listing(where))
    rebuild(store.tasks)
    load(plain, [task("order-2")])
    assert ids(store, where) == ["order-2", "order-1"]
    assert fetched(store, listing(where)) == 2


def test_groups_are_searched_by_id(searching):
    store, row = searching(), task("")
    values = {x: row[x] for x in ("content_type", "content_encoding", "date_created", "date_done")}
    store.groups.write_many([Change("first", values), Change("second", values)])
    scan = ir.Scan(store.groups.schema)
    query = ir.Filter(scan, contains("group_id", "IRS"))
    assert [row["group_id"] for row in engine.execute(store, query)] == ["first"]
    assert fetched(store, query) == 1
