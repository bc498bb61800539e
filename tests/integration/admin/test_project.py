import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from django.http import HttpResponse

from resultql.storage.config import Config
from resultql.storage.store import open_store
from tests.integration.admin.pages import TASKS, filters, html, listed, text
from tests.rows import load, task

PROXY = "/admin/sessions/failure/"
URLS = {
    "list": f"{TASKS}?_facets=1&_explain=1",
    "filter": f"{TASKS}?tenant=acme",
    "search": f"{TASKS}?q=tenant:gl*",
    "detail": f"{TASKS}a/change/",
    "proxy list": PROXY,
    "proxy detail": f"{PROXY}b/change/",
    "proxy dashboard": f"{PROXY}dashboard/",
}


@pytest.fixture(scope="module")
def pages(server):
    options = {"URL": server.url, "KEY_PREFIX": "tagged", "TAGS": ["tenant"]}
    failure = task("b", status="FAILURE", tenant="globex", traceback="boom", parent_id="a")
    store = open_store(Config.parse(options))
    load(store, [task("a", tenant="acme"), failure, task("c")])
    command = ["-m", "tests.integration.admin.project", json.dumps(options), *URLS.values()]
    printed = subprocess.check_output([sys.executable, *command], cwd=Path(__file__).parents[3])
    store.tasks.remove("abc")
    return {
        name: HttpResponse(content, status=status)
        for name, (status, content) in zip(URLS, json.loads(printed), strict=True)
    }


def test_a_custom_tag_is_a_column_a_filter_and_a_search_field(pages):
    assert listed(pages["list"], "tenant") == ["-", "globex", "acme"]
    assert list(filters(pages["list"])["tenant"]) == ["All", "acme (1)", "globex (1)", "- (1)"]
    assert listed(pages["filter"]) == ["a"]
    assert listed(pages["search"]) == ["b"]
    assert "Tenant: acme" in text(pages["detail"])


def test_the_toolbar_panel_has_the_same_queries_as_the_page(pages):
    count = int(re.search(r"This page ran (\d+) queries", text(pages["list"]))[1])
    assert f"ResultQL {count} queries in" in text(pages["list"])
    assert html(pages["list"]).count('class="rql-trace"') == 2 * count


def test_a_subclass_for_a_proxy_model_shows_only_its_own_rows(pages):
    assert listed(pages["proxy list"], "traceback") == ["boom"]
    assert list(filters(pages["proxy list"])["tenant"]) == ["All", "globex"]
    assert "Parent a no result" in text(pages["proxy detail"])
    assert "1 Results" in text(pages["proxy dashboard"])
