"""The demo's Django settings. `run.py` passes what it made up through the environment."""

import os

DJANGO_CELERY_RESULTS_REDIS = {
    "URL": os.environ["RESULTQL_DEMO_URL"],
    "TAGS": ["tenant"],
}
CELERY_RESULT_BACKEND = "resultql"
CELERY_RESULT_EXTENDED = True
CELERY_RESULT_EXPIRES = None
CELERY_TASK_TRACK_STARTED = True
CELERY_BROKER_URL = os.environ["RESULTQL_DEMO_URL"]

INSTALLED_APPS = [
    "resultql.django_integration",
    *(f"django.contrib.{app}" for app in ("admin", "auth", "contenttypes", "messages", "sessions")),
    "django.contrib.staticfiles",
]
MIDDLEWARE = [
    "django.middleware.common.CommonMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "django.template.context_processors.request",
            ]
        },
    }
]
# Only the admin's own user, sessions and log are kept in SQL.
DATABASES = {
    "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": os.environ["RESULTQL_DEMO_SQLITE"]}
}
SECRET_KEY = os.environ["RESULTQL_DEMO_SECRET"]
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
ROOT_URLCONF = "resultql.cli.demo.urls"
STATIC_URL = "/static/"
TIME_ZONE = "UTC"
# Cookies ignore ports, so the usual names would log you out of your own project on this host.
SESSION_COOKIE_NAME, CSRF_COOKIE_NAME = "resultql_demo_session", "resultql_demo_csrf"
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"errors": {"class": "logging.StreamHandler", "level": "ERROR"}},
    "loggers": {
        name: {"handlers": ["errors"], "propagate": False} for name in ("django", "django.server")
    },
}
