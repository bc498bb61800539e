"""Reading and using admin pages as a visitor does, through their HTML."""

import re
from contextlib import contextmanager
from html import unescape

from django.conf import settings
from django.test import override_settings

TASKS = "/admin/resultql/taskresult/"
GROUPS = "/admin/resultql/groupresult/"


@contextmanager
def configured(**changes):
    options = {**settings.DJANGO_CELERY_RESULTS_REDIS, **changes}
    with override_settings(DJANGO_CELERY_RESULTS_REDIS=options):
        yield


def html(response, status=200):
    assert response.status_code == status
    return response.content.decode()


def words(markup):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def text(response, status=200):
    return words(html(response, status))


def links(markup):
    """Pairs of text and URL."""
    found = re.findall(r'<a [^>]*?href="([^"]*)"[^>]*>(.*?)</a>', markup, re.DOTALL)
    return [(words(label), unescape(url)) for url, label in found]


def cells(response, field):
    return re.findall(rf'<t[dh] class="field-{field}[ "][^>]*>(.*?)</t[dh]>', html(response))


def listed(response, field="task_id"):
    return [words(cell) for cell in cells(response, field)]


def filters(response):
    """By title, each filter's links."""
    found = re.findall(r'data-filter-title="([^"]*)"(.*?)</details>', html(response), re.DOTALL)
    return {title: dict(links(body)) for title, body in found}


def hidden(response):
    fields = {}
    pattern = r'<input type="hidden" name="([^"]*)" value="([^"]*)"'
    for name, value in re.findall(pattern, html(response)):
        fields.setdefault(name, []).append(unescape(value))
    return fields


def choose(browser, action, ids, url=TASKS, everything=False):
    """Tick rows, pick an action and press Go."""
    form = {"action": action, "_selected_action": ids, "index": 0, "select_across": int(everything)}
    return browser.post(url, form)


def confirm(browser, question, url=TASKS, **more):
    return browser.post(url, hidden(question) | more, follow=True)
