"""The manual's Python examples run, and its links lead somewhere."""

import ast
import doctest
import re
from datetime import timedelta
from textwrap import dedent, indent

import pytest
from celery import Celery, _state
from django.core.management import call_command
from django.test import Client, override_settings
from django.urls import include, path
from django.utils import timezone

from resultql.django_integration.models import GroupResult, TaskResult
from resultql.storage.config import Config
from resultql.storage.store import open_store
from resultql.storage.topology import validate
from tests import settings as base
from tests.integration.orm.test_projects import run as run_project
from tests.rows import load, task
from tests.workers import ROOT

PAGES = {page.stem: page for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
EXAMPLES = [
    (name, dedent(code))
    for name, page in PAGES.items()
    for _, language, code in FENCE.findall(page.read_text())
    if language in ("python", "pycon")
]
TESTED = set()


def examples(*places):
    """Gives a test each example as `code`. A place is a page and some of one example's text."""
    codes = []
    for page, text in places:
        (code,) = (code for name, code in EXAMPLES if name == page and text in code)
        TESTED.add((page, code))
        codes.append(pytest.param(code, id=page))
    return pytest.mark.parametrize("code", codes)


@pytest.fixture
def run(server, client):
    """Returns an example's names, with the values of its expressions under `_`."""

    def run(code, **names):
        values = []
        code = code.replace("localhost:6379", f"127.0.0.1:{server.port}")
        for statement in ast.parse(code).body:
            if isinstance(statement, ast.Expr):
                values.append(eval(ast.unparse(statement), names))
            else:
                exec(ast.unparse(statement), names)
        return {**names, "_": values}

    yield run
    client.flushall()


@pytest.fixture
def results(orm):
    now = timezone.now()

    def row(id, status, seconds, queue):
        dates = {"date_done": now, "date_started": now - timedelta(seconds=seconds)}
        texts = {"task_name": "billing.charge", "traceback": "Error: card declined", "result": "7"}
        return task(id, status=status, queue=queue, **dates, **texts)

    rows = ("a", "FAILURE", 2, "low"), ("b", "FAILURE", 9, "high"), ("c", "SUCCESS", 1, "high")
    load(orm, [row(*each) for each in rows])
    return now


@pytest.fixture
def app(server, options):
    conf = {"backend": f"resultql+{server.url}", "set_as_current": False, "fixups": []}
    with Celery(broker=server.url, **conf) as made:
        made.conf.result_extended = True
        extras = {"TAGS": ["tenant"], "CAPTURE_ARGUMENTS": True}
        made.conf.result_backend_transport_options = options | extras
        yield made


def ids(rows):
    return [row.pk for row in rows]


@examples(
    ("README", "INSTALLED_APPS"),
    ("backend", "INSTALLED_APPS"),
    ("migrating", "CELERY_RESULT_BACKEND"),
    ("drivers", '"keyed"'),
)
def test_settings_join_celery_to_the_models(run, code):
    names = run(code, INSTALLED_APPS=[], CELERY_RESULT_BACKEND="resultql")
    assert set(names["INSTALLED_APPS"]) <= set(base.INSTALLED_APPS)
    with (
        override_settings(DJANGO_CELERY_RESULTS_REDIS=names["DJANGO_CELERY_RESULTS_REDIS"]),
        Celery(backend=names["CELERY_RESULT_BACKEND"], set_as_current=False) as app,
    ):
        call_command("check", tags=["resultql"], fail_level="WARNING")
        app.backend.mark_as_done("a", 3)
        assert TaskResult.objects.get(status="SUCCESS").result == "3"


@examples(("operations", "sentinel://"))
def test_sentinel_settings_are_valid(run, code):
    config = Config.parse(run(code)["DJANGO_CELERY_RESULTS_REDIS"])
    validate(config)
    assert config.options["master_name"] == "mymaster"


@examples(("README", "Avg"))
def test_the_first_queries(run, code, results):
    count, means, found = run(code)["_"]
    assert count == 2
    assert list(means) == [{"task_name": "billing.charge", "duration__avg": timedelta(seconds=4)}]
    assert sorted(ids(found)) == ["a", "b"]


@examples(("orm", "Percentile"))
def test_the_queries_of_the_orm_page(run, code, results):
    slowest, plan, (summary,) = run(code, today=results.date())["_"]
    assert ids(slowest) == ["b", "a"]
    assert "[actual: rows=1 " in plan.splitlines()[0]
    assert list(summary.values()) == ["billing.charge", 3, 2, timedelta(seconds=9)]


@examples(("search", ".search("))
def test_a_search_and_a_filter(run, code, results):
    assert ids(*run(code, TaskResult=TaskResult)["_"]) == ["b"]


@examples(("README", ">>>"), ("architecture", ">>>"))
def test_plans(run, code, results, capsys):
    """Only the top step is compared. The rest depends on the data."""
    steps = doctest.DocTestParser().get_examples(code)
    run("".join(step.source for step in steps), TaskResult=TaskResult)
    plan = capsys.readouterr().out
    assert plan.startswith(steps[-1].want.partition("[")[0])
    assert "result CONTAINS '7'" in plan


@examples(("backend", "app.conf.result_backend"))
def test_a_process_without_django(run, code, server):
    with Celery(set_as_current=False, fixups=[]) as app:
        run(code, app=app)
        app.backend.mark_as_done("a", 3)
    store = open_store(Config.parse({"URL": server.url, "TAGS": ["tenant"]}))
    assert app.backend.store.config.tags == ("tenant",)
    assert store.tasks.get("a")["result"] == "3"


@examples(("backend", "rerun("))
def test_a_rerun(run, code, app):
    old_id = app.send_task("add", (1, 2)).id
    new_id = run(code, app=app, task_id=old_id)["new_id"]
    assert new_id != old_id
    assert app.AsyncResult(new_id).args == [1, 2]


@examples(("backend", ".stamp("))
def test_tags(run, code, app):
    @app.task(shared=False)
    def send():
        pass

    by_header, _, by_stamp = run(code, send=send)["_"]
    for sent in by_header, by_stamp:
        assert app.backend.store.tasks.get(sent.id)["tenant"] == "acme"


@examples(("migrating", "import GroupResult"))
def test_the_one_import(run, code):
    names = run(code)
    assert (names["TaskResult"], names["GroupResult"]) == (TaskResult, GroupResult)


@examples(("migrating", "include("))
def test_the_status_views(run, code, results, app, monkeypatch):
    monkeypatch.setattr(_state._tls, "current_app", app)
    with override_settings(ROOT_URLCONF=tuple(run(code, path=path, include=include)["_"])):
        assert Client().get("/celery/task/done/c/").json()["task"]["executed"] is True


@examples(("admin", "DEBUG_TOOLBAR_PANELS"))
def test_the_toolbar_panel(options, code):
    script = """
        from django.utils.module_loading import import_string
        print([import_string(name).__name__ for name in DEBUG_TOOLBAR_PANELS][-1])
    """
    settings = {"INSTALLED_APPS": [*base.INSTALLED_APPS, "debug_toolbar"], "STATIC_URL": "/static/"}
    assert run_project(options, code + dedent(script), **settings) == ["ResultQLPanel"]


@examples(("admin", "TenantAdmin"))
def test_an_admin_for_each_tenant(options, code):
    script = """
        from django.contrib.auth.models import User
        from django.test import RequestFactory

        TaskResult.objects.bulk_create(TaskResult(task_id=x, tenant=x) for x in ("acme", "other"))
        request = RequestFactory().get("/")
        request.user = User(is_superuser=True)
        request.user.tenant = "acme"
        page = admin.site.get_model_admin(TaskResult).get_changelist_instance(request)
        print(admin.site.get_model_admin(TaskResult).check(), *page.result_list)
    """
    options = {**options, "TAGS": ["tenant"]}
    printed = run_project(options, code + dedent(script), INSTALLED_APPS=base.INSTALLED_APPS)
    assert printed == ["[] <Task: acme (PENDING)>"]


@examples(("migrating", "def fill("))
@pytest.mark.parametrize("key", examples(("migrating", "ForeignKey(")).args[1])
def test_moving_a_foreign_key(options, key, code, tmp_path, monkeypatch):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/models.py").write_text(
        "from django.db import models\n"
        "class Job(models.Model):\n"
        "    old_result = models.ForeignKey('django_celery_results.TaskResult', models.CASCADE)\n"
        + indent(key, "    ")
    )
    monkeypatch.chdir(tmp_path)
    script = """
        from django.apps import apps
        from django.core.management import call_command
        from django_celery_results.models import TaskResult as Old
        from shop.models import Job

        call_command("makemigrations", "shop", verbosity=0)
        call_command("migrate", verbosity=0)
        Job.objects.create(old_result=Old.objects.create(task_id="a", status="SUCCESS"))
        call_command("celery_results_redis_import")
        fill(apps, None)
        print(Job.objects.get().result)
    """
    printed = run_project(
        options,
        code + dedent(script),
        INSTALLED_APPS=["django_celery_results", "resultql.django_integration", "shop"],
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    )
    assert printed[-1] == "<Task: a (SUCCESS)>"


def test_every_example_has_a_test():
    assert [example for example in EXAMPLES if example not in TESTED] == []


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", sorted(PAGES))
def test_relative_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(PAGES[page])):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists()
        assert not anchor or anchor in anchors(target)
