"""A row's deadline in fixtures, so that a row that is dumped and loaded still expires on time."""

from datetime import UTC, datetime
from typing import Any

from django.db import models

from resultql.storage.changes import Lifetime
from resultql.storage.table import Table

from .conf import get_store
from .errors import database_errors
from .fields import Virtual
from .zones import to_instant

NAME = "_deadline"


class Deadline(Virtual, models.DateTimeField):  # type: ignore[misc]
    """Only Django's serializers see this field. Reading it asks Redis when the row will expire.

    Like a generic foreign key, it is a relation to no model. Django leaves those out of
    `_meta.fields`, from which forms, filter sets and API serializers are made.
    """

    plain = models.DateTimeField
    many_to_one, related_model = True, None

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.serialize = self.is_relation = True

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        if instance._state.adding or instance.pk is None:
            return None
        with database_errors:
            return get_store().tables[instance._table_name].deadline(str(instance.pk))


def has_passed(instance: Any) -> bool:
    """Whether an instance was loaded from a fixture after its deadline."""
    deadline = vars(instance).get(NAME)
    return deadline is not None and to_instant(deadline) <= datetime.now(UTC)


def lifetime_of(instance: Any, table: Table) -> float | Lifetime:
    """What is left of the lifetime that an instance's fixture gives it, if it gives one."""
    if NAME not in vars(instance):
        return Lifetime.UNCHANGED
    if (deadline := vars(instance)[NAME]) is None:
        return Lifetime.FOREVER
    with database_errors:
        return (to_instant(deadline) - table.now(str(instance.pk))).total_seconds()
