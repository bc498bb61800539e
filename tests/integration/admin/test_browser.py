"""The admin in Chromium."""

import os
import shutil
from contextlib import contextmanager
from datetime import timedelta

import pytest
from django.contrib.staticfiles.handlers import StaticFilesHandler
from django.test.testcases import LiveServerThread
from playwright.sync_api import expect, sync_playwright

from resultql.django_integration.models import TaskResult
from tests.integration.admin.pages import TASKS
from tests.rows import NOON, load, task

CHROMIUM = shutil.which("chromium")
MARKUP = "<img src=x onerror=alert(1)>\r\n\0"

pytestmark = pytest.mark.skipif(
    not CHROMIUM and os.environ.get("CI") != "true", reason="chromium is not on PATH"
)


@pytest.fixture
def site():
    server = LiveServerThread("127.0.0.1", StaticFilesHandler)
    server.start()
    server.is_ready.wait()
    yield f"http://127.0.0.1:{server.port}"
    server.terminate()


@pytest.fixture
def browse(admin, site):
    """Opens the list. Playwright runs an event loop, so the ORM is used only outside the block."""
    assert CHROMIUM, "chromium must be on PATH when CI=true"

    @contextmanager
    def session(**options):
        trouble = []
        with sync_playwright() as playwright:
            context = playwright.chromium.launch(executable_path=CHROMIUM).new_context(**options)
            cookie = {"name": "sessionid", "value": admin.cookies["sessionid"].value, "url": site}
            context.add_cookies([cookie])
            page = context.new_page()
            page.on("pageerror", trouble.append)
            page.on("dialog", lambda dialog: (trouble.append(dialog), dialog.dismiss()))
            page.on("request", lambda sent: sent.url.startswith(site) or trouble.append(sent))
            page.on("response", lambda got: got.status < 400 or trouble.append(got))
            page.goto(site + TASKS)
            yield page
        assert not trouble

    return session


def test_from_the_dashboard_to_a_failure_and_its_export(browse, orm):
    started = NOON - timedelta(seconds=3)
    failure = task(
        MARKUP, status="FAILURE", task_name=MARKUP, traceback=MARKUP, exception="KeyError"
    )
    load(orm, [failure, *(task(f"t{n}", n * 60, date_started=started) for n in range(30))])
    with browse() as page:
        rows = page.locator("#result_list tbody tr")
        page.get_by_role("link", name="Dashboard").click()
        page.locator(".rql-bars rect.rql-failure").last.click()
        expect(rows).to_have_count(1)
        page.get_by_role("link", name="Explain this page").click()
        expect(page.locator("#rql-explain")).to_contain_text("status:'FAILURE'")
        rows.get_by_role("link").click()
        expect(page.locator(".field-traceback pre")).to_contain_text("<img src=x")
        page.get_by_role("button", name="Run again").click()
        page.get_by_role("link", name="No, take me back").click()

        page.locator("#searchbar").fill("status:failure OR duration>20m")
        page.keyboard.press("Enter")
        expect(rows).to_have_count(11)
        rows.last.get_by_role("checkbox").check()
        page.locator("select[name=action]").select_option("export_csv")
        page.locator("button[name=index]").click()
        with page.expect_download() as download:
            page.get_by_role("button", name="Yes, I’m sure").click()
        assert download.value.path().read_text().count("KeyError") == 1


def test_narrowing_a_filter_and_deleting_all_that_match(browse, orm):
    load(orm, [task(f"t{n}", worker=f"{'web' if n < 150 else 'batch'}-{n}") for n in range(200)])
    with browse() as page:
        page.get_by_role("searchbox", name="Worker").fill("web")
        page.keyboard.press("Enter")
        expect(page.locator("#changelist-search")).to_contain_text("150 results")
        page.wait_for_load_state()
        page.locator("#action-toggle").check()
        page.get_by_text("Select all 150").click()
        page.locator("select[name=action]").select_option("delete_selected")
        page.locator("button[name=index]").click()
        page.get_by_role("button", name="Yes, I’m sure").click()
        expect(page.locator(".messagelist")).to_contain_text("deleted 150")
    assert TaskResult.objects.count() == 50


def test_badges_follow_the_theme(browse, orm):
    load(orm, [task("a")])
    with browse(color_scheme="light") as page:
        badge = page.locator(".rql-badge")
        light = badge.evaluate("badge => getComputedStyle(badge).color")
        page.emulate_media(color_scheme="dark")
        expect(badge).not_to_have_css("color", light)
        expect(badge).to_have_css("border-radius", "9px")
