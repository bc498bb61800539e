"""A model like TaskResult on real SQL, and the means to ask both the same question."""

from contextlib import contextmanager
from datetime import datetime, timedelta
from decimal import Decimal
from functools import partial
from unittest.mock import patch

import pytest
from django.apps.registry import Apps
from django.db import connections, models
from django.db.models import F
from django.test import override_settings
from django.utils import timezone

from resultql.compiler import engine
from resultql.compiler.planner import Planner
from resultql.django_integration.models import TaskResult
from resultql.storage.schema import READY_STATES
from tests import postgres as server
from tests.needs import lacking
from tests.rows import load

TEXTS = ("status", "task_name", "worker", "queue", "task_args", "result")
DATES = ("date_created", "date_started", "date_done")
FIELDS = ("task_id", *TEXTS, *DATES, "retries")

# USE_TZ, TIME_ZONE and the active zone.
CLOCKS = {
    "utc": (True, "UTC", "UTC"),
    "berlin": (True, "America/Chicago", "Europe/Berlin"),
    "lord_howe": (True, "UTC", "Australia/Lord_Howe"),
    "naive": (False, "Europe/Berlin", "Europe/Berlin"),
}


class Twin(models.Model):
    task_id = models.CharField(max_length=255, primary_key=True)
    status = models.CharField(max_length=255)
    task_name = models.CharField(max_length=255, null=True)
    worker = models.CharField(max_length=255, null=True)
    queue = models.CharField(max_length=255, null=True)
    task_args = models.TextField(null=True)
    result = models.TextField(null=True)
    date_created = models.DateTimeField()
    date_started = models.DateTimeField(null=True)
    date_done = models.DateTimeField()
    retries = models.IntegerField(null=True)
    duration = models.DurationField(null=True)

    class Meta:
        apps = Apps()
        app_label = "twin"
        ordering = ["-date_done"]


class Router:
    def __init__(self, alias):
        self.alias = alias

    def db_for_read(self, model, **hints):
        return self.alias if model is Twin else None

    db_for_write = db_for_read


@contextmanager
def database(alias, settings):
    connections.settings[alias] = connections.configure_settings({"default": settings})["default"]
    try:
        with connections[alias].schema_editor() as editor:
            editor.create_model(Twin)
        with override_settings(DATABASE_ROUTERS=[Router(alias)]):
            yield Twin.objects.all()
    finally:
        connections[alias].close()
        del connections[alias], connections.settings[alias]


@pytest.fixture(scope="module")
def postgres():
    """The twin's rows on PostgreSQL."""
    if not server.programs():
        lacking("PostgreSQL is not installed, so answers are not compared with its own.")
    with server.postgres(fsync="off") as settings, database("postgres", settings) as twins:
        yield twins


@pytest.fixture
def sqlite():
    with database("sqlite", {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}) as twins:
        yield twins


@contextmanager
def clock(name):
    use_tz, default, active = CLOCKS[name]
    with override_settings(USE_TZ=use_tz, TIME_ZONE=default), timezone.override(active):
        yield


def fill(store, twins, rows):
    """Leaves both sides with exactly these rows."""
    store.tasks.remove(twins.values_list("pk", flat=True))
    twins.all().delete()
    load(store, rows)
    twins.bulk_create(Twin(**{name: row[name] for name in FIELDS}) for row in rows)
    twins.filter(status__in=READY_STATES).update(duration=F("date_done") - F("date_started"))


def comparable(answer):
    """Plain data, with its types. Means may differ in their last digits."""
    match answer:
        case models.Model():
            return answer.pk
        case models.QuerySet() | list() | tuple():
            return [comparable(each) for each in answer]
        case dict():
            return {name: comparable(value) for name, value in sorted(answer.items())}
        case float() | Decimal():
            return f"{type(answer).__name__} {float(answer) + 0:.11g}"
        case datetime():
            return answer.isoformat()
        case timedelta() | bool():
            return repr(answer)
    return answer


def preferring(place, ranked):
    """So few rows would never be given to DuckDB, or read from the cells, by cost."""
    return max(ranked, key=lambda plan: sum(map(place, plan.walk())))


PLANNERS = {
    "the cheapest plan": Planner,
    "DuckDB": partial(Planner, choose=partial(preferring, lambda x: x.place == "DuckDB")),
    "cells": partial(Planner, choose=partial(preferring, lambda x: "Cell" in type(x).__name__)),
}


def assert_same(twins, question, ordered=True, restore=lambda: None):
    """`restore` puts our rows back after a question that writes."""
    expected = comparable(question(twins.all()))
    for name, planner in PLANNERS.items():
        with patch.object(engine, "Planner", planner):
            actual = comparable(question(TaskResult.objects.all()))
        restore()
        if not ordered:
            expected, actual = sorted(expected, key=repr), sorted(actual, key=repr)
        zone = timezone.get_current_timezone()
        assert actual == expected, f"In {zone}, with {name}:\n{actual}\n{expected}"
