import pytest
from celery import Celery
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Permission, User
from django.test import Client

from resultql.django_integration.admin import TaskResultAdmin


@pytest.fixture
def sign_in(sql, orm):
    """Makes a browser for a member of staff with the named permissions, or with all."""

    def make(*permissions, browser=None):
        name = f"user-{User.objects.count()}"
        user = User.objects.create_user(name, is_staff=True, is_superuser=not permissions)
        ours = Permission.objects.filter(content_type__app_label="resultql")
        user.user_permissions.set(ours.get(codename=codename) for codename in permissions)
        browser = browser or Client()
        browser.force_login(user)
        return browser

    yield make
    LogEntry.objects.all().delete()
    User.objects.all().delete()


@pytest.fixture
def admin(sign_in):
    return sign_in()


@pytest.fixture
def app(server, options, orm, monkeypatch):
    """The app that the actions use. Its broker is the test's server."""
    with Celery("admin", broker=server.url, backend="resultql", set_as_current=False) as made:
        made.conf.result_extended = True
        monkeypatch.setattr(TaskResultAdmin, "get_celery_app", lambda self, request: made)
        yield made
