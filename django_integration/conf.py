"""The project's store."""

from django.core.exceptions import ImproperlyConfigured

from resultql.celery_integration.settings import SETTING, django_store
from resultql.storage.errors import ConfigError
from resultql.storage.store import Store


def get_store() -> Store:
    try:
        return django_store()
    except ConfigError as error:
        raise ImproperlyConfigured(f"{SETTING}: {error}") from None
