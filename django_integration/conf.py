"""The project's store."""

from functools import cache
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver

from resultql.celery_integration.settings import SETTING, django_config
from resultql.storage.errors import ConfigError
from resultql.storage.store import Store, open_store


@cache
def get_store() -> Store:
    try:
        return open_store(django_config())
    except ConfigError as error:
        raise ImproperlyConfigured(f"{SETTING}: {error}") from None


@receiver(setting_changed)
def _follow_override_settings(setting: str, **kwargs: Any) -> None:
    if setting == SETTING:
        get_store.cache_clear()
