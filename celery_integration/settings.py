"""Where the settings come from in a Django project."""

from resultql.storage.config import Config

SETTING = "DJANGO_CELERY_RESULTS_REDIS"


def django_config() -> Config:
    from django.conf import settings  # a worker without Django never gets here

    return Config.parse(getattr(settings, SETTING, None))
