"""Ids and values can be any text. It is never markup, and never a server error."""

import re
from html import unescape

import pytest
from django.contrib.admin.models import LogEntry
from hypothesis import given
from hypothesis import strategies as st

from resultql.django_integration.admin.spelling import spell, unspell
from resultql.django_integration.models import TaskResult
from tests.integration.admin.pages import (
    TASKS,
    cells,
    choose,
    configured,
    confirm,
    filters,
    html,
    links,
    listed,
    text,
)
from tests.rows import load, task

ODD = [
    *("<script>x</script>", "nul\0", "lone\ud800", "two\r\nlines\n", "", "..", '"quoted"', "%s{0}"),
    *("a/b?c#d_2F é", " padded ", "dashboard"),
]
FIELDS = (
    *("status", "task_name", "worker", "queue", "exception", "task_args", "result", "traceback"),
    *("group_id", "content_type"),
)


@given(st.text(st.sampled_from('"\\u0d8.a\0\n\ud83d\ude00')) | st.text())
def test_spelling_round_trips(original):
    spelt = spell(original)
    assert unspell(spelt) == original
    assert not re.search(r"[\x00-\x1f\ud800-\udfff]", spelt)


@pytest.fixture(params=ODD, ids=ascii)
def odd(request, orm):
    value = request.param
    load(orm, [task(value, 1, **dict.fromkeys(FIELDS, value)), task("plain", parent_id=value)])
    return value


def test_every_page_and_link_works(admin, odd):
    page = admin.get(TASKS, {"_facets": 1, "_explain": 1})
    [(_, url)] = links(cells(page, "task_id")[0])
    detail = admin.get(url)
    to = dict(links(html(detail)))
    assert "plain" in to
    assert url.partition("?")[0] in dict(links(html(admin.get(to["plain"])))).values()
    pages = [page, detail, admin.get(to["History"]), admin.get(f"{TASKS}dashboard/")]
    with configured(ALLOW_EDITS=True):
        pages.append(admin.get(url))
    _all, worker, _none = filters(page)["Worker"].values()
    pages.append(filtered := admin.get(f"{TASKS}{worker}&_explain=1"))
    assert listed(filtered) == listed(page)[:1]
    assert not any("<script>x" in html(each) for each in pages)

    assert "was deleted" in text(admin.post(to["Delete"], {"post": "yes"}, follow=True))
    assert TaskResult.objects.get().pk == "plain"
    assert LogEntry.objects.get().object_id == spell(odd)


def test_an_action_reaches_the_ticked_row(admin, odd):
    ticked = re.search(r'name="_selected_action" value="([^"]*)"', html(admin.get(TASKS)))[1]
    question = choose(admin, "delete_selected", [unescape(ticked)])
    assert "<script>x" not in html(question)
    assert listed(confirm(admin, question)) == ["plain"]
