"""django-celery-results' tables as a source. The package itself need not be installed."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from celery import states
from django.apps.registry import Apps
from django.conf import settings
from django.db import DatabaseError, connections, models
from django.db.models.functions import Coalesce, Length

from resultql.celery_integration.payloads import from_json
from resultql.celery_integration.results import exception_name
from resultql.storage.batches import bounded
from resultql.storage.schema import TASKS, Kind, Schema

from ..zones import to_instant, to_naive
from .escapes import PAYLOADS
from .loader import BATCH, Found, SourceError, Unreadable

LARGE = (*PAYLOADS, "traceback")  # the columns whose lengths bound a batch


class SqlTables:
    def __init__(self, alias: str, since: datetime | None) -> None:
        self.alias, self.since = alias, since
        self.connection = connections[alias]
        self.tables = self.connection.introspection.table_names()
        if _table(TASKS) not in self.tables:
            raise SourceError(
                f"The database {alias!r} has no table {_table(TASKS)}. "
                "Name another with --database, or use --from-redis URL."
            )

    def count(self, schema: Schema) -> int:
        return self._queryset(schema).count() if _table(schema) in self.tables else 0

    def rows(self, schema: Schema) -> Iterator[Found | Unreadable]:
        """In pages by id, which needs neither a server-side cursor nor a long transaction."""
        if _table(schema) not in self.tables:
            return
        everything = page = self._queryset(schema).order_by("id")
        fields = everything.model._meta.fields
        names = [field.name for field in fields]
        texts = (field.name for field in fields if field.name in LARGE)
        size: Any = sum((Coalesce(Length(name), 0) for name in texts), start=models.Value(0))
        while sizes := dict(page.values_list("id", size)[:BATCH]):
            for ids in bounded(sizes, BATCH, sizes.__getitem__):
                for row in _fetched(everything.values_list(*names), ids):
                    if isinstance(row, Unreadable):
                        yield row
                    else:
                        values = {n: v for n, v in zip(names, row, strict=True) if v is not None}
                        yield _found(schema, values)
            page = everything.filter(id__gt=max(sizes))

    def _queryset(self, schema: Schema) -> Any:
        """On a model of the columns that are there: older releases have fewer."""
        with self.connection.cursor() as cursor:
            columns = self.connection.introspection.get_table_description(cursor, _table(schema))
        kinds = {Kind.TIMESTAMP: models.DateTimeField, Kind.INTEGER: models.IntegerField}
        fields = {
            column.name: kinds.get(schema.by_name[column.name].kind, models.TextField)(null=True)
            for column in columns
            if column.name in schema.by_name
        }
        meta = type("Meta", (), {"apps": Apps(), "app_label": "old", "db_table": _table(schema)})
        key: Any = models.BigIntegerField(primary_key=True)
        members = {"__module__": __name__, "Meta": meta, "id": key, **fields}
        model: Any = type("Old", (models.Model,), members)
        rows = model.objects.using(self.alias)
        if self.since is None:
            return rows
        return rows.filter(date_done__gte=self.since if settings.USE_TZ else to_naive(self.since))


def _fetched(rows: Any, ids: list[int]) -> Iterator[tuple[Any, ...] | Unreadable]:
    """The rows from the first of the ids to the last. If that fails, they are tried one by one."""
    try:
        yield from list(rows.filter(id__range=(ids[0], ids[-1])))
    except ValueError, DatabaseError:
        for id in ids:
            try:
                yield from list(rows.filter(id=id))
            except (ValueError, DatabaseError) as error:
                rows.exists()  # raises if the fault is not the row's
                yield Unreadable(f"id={id}", str(error))


def _table(schema: Schema) -> str:
    return f"django_celery_results_{schema.name}result"


def _found(schema: Schema, values: dict[str, Any]) -> Found | Unreadable:
    number = values.pop("id")
    if not (id := values.pop(schema.key, None)):
        return Unreadable(f"id={number}", f"It has no {schema.key}.")
    if "date_done" not in values:
        return Unreadable(id, "Its date_done is not a date.")
    values.setdefault("date_created", values["date_done"])
    for name in values.keys() & ("date_created", "date_started", "date_done"):
        values[name] = to_instant(values[name])
    # Without result_extended there is no traceback to derive the exception from.
    failed = values.get("status") in (states.FAILURE, states.RETRY)
    if failed and (exception := exception_name(from_json(values.get("result")))):
        values["exception"] = exception
    return Found(id, values)
