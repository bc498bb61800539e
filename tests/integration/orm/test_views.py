import json
import warnings

import pytest
from celery import Celery, _state
from django.test import Client, RequestFactory, override_settings
from django.urls import resolve, reverse

from resultql.django_integration import urls

with warnings.catch_warnings(action="ignore"):
    from django_celery_results import urls as upstream


@pytest.fixture
def app(orm):
    before = _state._tls.current_app
    app = Celery(backend="resultql", broker="memory://", fixups=[])
    app.backend.mark_as_done("ok", {"sum": 4})
    app.backend.mark_as_failure("bad", KeyError("k"), traceback="Traceback")
    for name, members in {"good": ["ok", "unknown"], "mixed": ["ok", "bad"]}.items():
        app.GroupResult(name, [app.AsyncResult(id) for id in members]).save()
    with override_settings(ROOT_URLCONF=urls.__name__, MIDDLEWARE=[]):
        yield app
    _state._set_current_app(before)


@pytest.mark.parametrize("pattern", upstream.urlpatterns, ids=lambda each: str(each.pattern))
def test_same_urls_and_answers_as_upstream(app, pattern):
    for id in ["good"] if "group" in pattern.name else ["ok", "bad", "unknown"]:
        url = "/" + str(pattern.pattern).split("<")[0] + id + str(pattern.pattern).split(">")[1]
        expected = pattern.callback(RequestFactory().get(url), id)
        assert Client().get(url).json() == json.loads(expected.content)
        assert resolve(url).url_name == pattern.name
        assert reverse(pattern.name, args=[id]) == reverse(pattern.name, upstream, args=[id])


def test_groups_that_failed_or_are_unknown(app):
    failed = Client().get("/group/status/mixed/").json()["group"]["results"][1]
    assert failed == {"result": "KeyError('k')", "status": "FAILURE"}
    for view in ("status", "done"):
        assert Client().get(f"/group/{view}/none/").json() == {
            "group": {"id": "none", "results": []}
        }


@pytest.mark.parametrize("meta", [{"reason": "bad file"}, "bad file", ["bad file"]])
def test_a_failure_that_is_no_exception(app, meta):
    app.backend.store_result("odd", meta, "FAILURE")
    answer = Client().get("/task/status/odd/").json()["task"]
    assert (answer["status"], answer["result"]) == ("FAILURE", f"TaskError({meta!r})")
