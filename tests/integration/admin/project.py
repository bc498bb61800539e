"""A project with a custom tag, the debug toolbar and a proxy model, which need their own process.

Its arguments are ResultQL's settings as JSON, then URLs. It prints the pages as JSON.
"""

import json
import sys

import django
from django.conf import settings

from tests import settings as base

settings.configure(
    **{name: getattr(base, name) for name in dir(base) if name.isupper()}
    | {
        "DEBUG": True,
        "ROOT_URLCONF": __name__,
        "INSTALLED_APPS": [*base.INSTALLED_APPS, "debug_toolbar"],
        "MIDDLEWARE": ["debug_toolbar.middleware.DebugToolbarMiddleware", *base.MIDDLEWARE],
        "INTERNAL_IPS": ["127.0.0.1"],
        "DEBUG_TOOLBAR_PANELS": ["resultql.django_integration.toolbar.ResultQLPanel"],
        "DEBUG_TOOLBAR_CONFIG": {"RENDER_PANELS": True},
        "DJANGO_CELERY_RESULTS_REDIS": json.loads(sys.argv[1]),
    }
)
django.setup()


def routes():
    from debug_toolbar.toolbar import debug_toolbar_urls
    from django.contrib import admin
    from django.urls import path

    from resultql.django_integration.admin import TaskResultAdmin
    from resultql.django_integration.models import TaskResult

    class Failure(TaskResult):
        class Meta:
            proxy = True
            app_label = "sessions"

    @admin.register(Failure)
    class FailureAdmin(TaskResultAdmin):
        list_display = ("task_id", "status", "traceback")
        list_filter = ("tenant",)

        def get_queryset(self, request):
            return super().get_queryset(request).filter(status="FAILURE")

    assert not admin.site.check(None)
    return [path("admin/", admin.site.urls), *debug_toolbar_urls()]


def visit(urls):
    from django.contrib.auth.models import User
    from django.core.management import call_command
    from django.test import Client

    call_command("migrate", verbosity=0)
    browser = Client()
    browser.force_login(User.objects.create_superuser("admin"))
    return [(page.status_code, page.content.decode()) for page in map(browser.get, urls)]


urlpatterns = routes()
print(json.dumps(visit(sys.argv[2:])))
