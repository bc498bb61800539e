"""Running a script in a Django project of its own."""

import subprocess
import sys
from textwrap import dedent


def run(options, script, *, first="", cwd=None, **settings):
    """The lines that it prints. `first` is a statement to run before anything is imported."""
    settings = {
        "INSTALLED_APPS": ["resultql.django_integration"],
        "DJANGO_CELERY_RESULTS_REDIS": options,
        **settings,
    }
    start = f"""
        {first}
        import sys, django
        from django.conf import settings
        settings.configure(**{settings!r})
        django.setup()
        from resultql.django_integration.models import TaskResult
    """
    command = [sys.executable, "-c", dedent(start) + dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()
