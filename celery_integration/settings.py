"""Where the settings come from: Django's, or else the result backend's URL and options."""

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from math import inf
from typing import Any

from celery.app.defaults import DEFAULTS
from celery.backends.base import Backend
from kombu.utils.imports import symbol_by_name

from resultql.storage.config import PARSERS, Config
from resultql.storage.errors import ConfigError
from resultql.storage.store import Store, open_store
from resultql.storage.topology import masked

SETTING = "DJANGO_CELERY_RESULTS_REDIS"
DJANGO_FIXUP = "celery.fixups.django:fixup"

type Items = tuple[tuple[str, Any], ...]  # of a dict, in a form that can key a cache

# Settings of Celery's own Redis backend, by the redis-py argument that each one sets.
TUNING = {
    "socket_timeout": "redis_socket_timeout",
    "socket_connect_timeout": "redis_socket_connect_timeout",
    "socket_keepalive": "redis_socket_keepalive",
    "client_name": "redis_client_name",
    "max_connections": "redis_max_connections",
}
ACCESS = {
    "username": "redis_username",
    "password": "redis_password",
    "credential_provider": "redis_backend_credential_provider",
}
ADDRESS = {"host": "redis_host", "port": "redis_port", "db": "redis_db"}
SENTINEL_OPTIONS = ("master_name", "sentinel_kwargs", "min_other_sentinels")


def django_config(**fallbacks: Any) -> Config:
    """Tests get a store of their own, as they do a database, so that none deletes real results."""
    config = _project_config(**fallbacks)
    return replace(config, key_prefix=f"{config.key_prefix}:test") if _in_tests() else config


def _project_config(**fallbacks: Any) -> Config:
    from django.conf import settings  # a worker without Django never gets here

    given = getattr(settings, SETTING, None)
    if isinstance(given, Mapping | None) and not (given or {}).get("URL"):
        given = {**(given or {}), "URL": project_backend_url()}
    return Config.parse(given, **fallbacks)


def project_backend_url() -> str | None:
    """The address in a Django project's `CELERY_RESULT_BACKEND`, if that is a URL of ours."""
    from django.conf import settings

    name = "CELERY_RESULT_BACKEND"
    backend = str(os.environ.get(name) or getattr(settings, name, None))
    if not backend.startswith("resultql+"):
        return None
    return backend.removeprefix("resultql+").replace(";resultql+", ";")


def check_one_store(url: str, transport: Mapping[str, Any] | None) -> None:
    """Raise if a backend's URL or options ask for something other than the store of the models."""
    given = _given(url, transport or {})
    asked, project = Config.parse(given), _project_config()
    problems = []
    if _without_database_0(asked.url) != _without_database_0(project.url):
        problems.append(
            f"The result backend is at {masked(asked.url)}, but the models read "
            f"{masked(project.url)}. Give the address once, as URL in {SETTING}, and set the "
            'result backend to "resultql".'
        )
    problems += (
        f"The result backend's transport options set {key}, but the models follow {SETTING}. "
        f"Set {key} there."
        for key, value in given.items()
        if key != "URL" and value is not None
        if getattr(asked, key.lower()) != getattr(project, key.lower())
    )
    if problems:
        raise ConfigError(*problems)


def _check_one_login(asked: Config) -> None:
    """The models cannot see Celery's settings for passwords, TLS and sentinels."""
    if unknown := asked.options.keys() - TUNING.keys() - _project_config().options.keys():
        raise ConfigError(
            f"Celery's settings give the result backend {', '.join(sorted(unknown))}, but the "
            f"models follow {SETTING}. Give the same in its OPTIONS."
        )


def _without_database_0(url: str) -> str:
    return url.removesuffix("/0").removesuffix("/")


def django_store(tuning: Items = (), fallbacks: Items = ()) -> Store:
    return _django_store(tuning, fallbacks, _in_tests())


def _in_tests() -> bool:
    """Whether `setup_test_environment` is in force, as under Django's runner and pytest-django."""
    utils = sys.modules.get("django.test.utils")
    return hasattr(getattr(utils, "_TestState", None), "saved_data")


def _given(url: str | None, transport: Mapping[str, Any]) -> dict[str, Any]:
    """Our settings in a URL and the transport options, where other backends' keys may be too."""
    given = {
        key.upper(): value
        for key, value in transport.items()
        if key.isupper() or key.upper() in PARSERS
    }
    if url:
        given["URL"] = url.replace(";resultql+", ";")
    if (prefix := transport.get("global_keyprefix")) and not given.get("KEY_PREFIX"):
        given["KEY_PREFIX"] = prefix + ("" if prefix[-1] in ":_-." else "_") + Config.key_prefix
    return given


def celery_config(conf: Any, url: str | None) -> Config:
    """The settings of an app without Django."""
    transport = conf.result_backend_transport_options or {}
    given = _given(url, transport)
    config = Config.parse(given, **_retrying(conf))

    stock = _chosen(conf, {**TUNING, **ACCESS}) | (conf.get("redis_backend_use_ssl") or {})
    if (address := _chosen(conf, ADDRESS)) and given.get("URL") in (None, "redis://"):
        stock |= address
        config = replace(config, url="redis://")
    if config.url.startswith("sentinel://"):
        stock |= {key: transport[key] for key in SENTINEL_OPTIONS if key in transport}
    if isinstance(provider := stock.get("credential_provider"), str):
        stock["credential_provider"] = _credential_provider(provider)
    return _with_defaults(config, stock)


def locator(app: Any, url: str | None) -> Callable[[], Store]:
    """What gives an app its store. Under Django that is the store of the models."""
    conf = app.conf
    if not _under_django() or (url and not _shares_the_models_store(app)):
        store = open_store(celery_config(conf, url))
        return lambda: store
    if url:
        check_one_store(url, conf.result_backend_transport_options)
        _check_one_login(celery_config(conf, url))
    return partial(
        django_store, tuple(_chosen(conf, TUNING).items()), tuple(_retrying(conf).items())
    )


def _under_django() -> bool:
    loaded = sys.modules.get("django.conf")
    return bool(os.environ.get("DJANGO_SETTINGS_MODULE") or (loaded and loaded.settings.configured))


def _shares_the_models_store(app: Any) -> bool:
    """Not in a project that has no such models, nor for an app that has opted out of Django."""
    from django.conf import settings

    installed = any(name.startswith("resultql.") for name in settings.INSTALLED_APPS)
    return DJANGO_FIXUP in app.fixups and (installed or hasattr(settings, SETTING))


@cache
def _django_store(tuning: Items, fallbacks: Items, in_tests: bool) -> Store:
    from django.core.signals import setting_changed

    setting_changed.connect(_follow_override_settings)
    return open_store(_with_defaults(django_config(**dict(fallbacks)), dict(tuning)))


def _follow_override_settings(**kwargs: Any) -> None:
    _django_store.cache_clear()


@cache
def _credential_provider(path: str) -> Any:
    """One instance, so that the backends of all threads have equal settings and share a store."""
    return symbol_by_name(path)()


def _chosen(conf: Any, names: Mapping[str, str]) -> dict[str, Any]:
    """The settings that differ from Celery's defaults. Times may come from the environment."""
    return {
        argument: float(value) if argument.endswith("_timeout") else value
        for argument, name in names.items()
        if (value := conf.get(name)) and value != DEFAULTS.get(name)
    }


def _retrying(conf: Any) -> dict[str, float]:
    """The transport option `retry_policy`, as the longest time for which it would retry."""
    if not (given := (conf.result_backend_transport_options or {}).get("retry_policy")):
        return {}
    try:
        policy = {**Backend.retry_policy, **given}
        retries, pause = policy["max_retries"], policy["interval_max"]
        pauses = inf if retries is None else float(retries) * float(pause)
        return {"retry_for": min(pauses, float(policy.get("timeout") or inf))}
    except TypeError, ValueError:
        raise ConfigError(f"retry_policy must be a dict of numbers, not {given!r}.") from None


def _with_defaults(config: Config, options: dict[str, Any]) -> Config:
    if not config.url.startswith(("redis:", "rediss:", "sentinel:")):
        options.pop("socket_keepalive", None)  # Unix sockets have none
    return replace(config, options={**options, **config.options})
