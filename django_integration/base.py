"""Loading, saving and deleting an instance: Django's rules and signals, and no SQL transaction."""

from typing import Any, ClassVar, Self

from django.db import DEFAULT_DB_ALIAS, DatabaseError, models
from django.db.models import signals
from django.db.models.base import ModelState

from resultql.compiler import ir

from . import claims
from .writes import Writer


def _is_watched(model: type) -> bool:
    before, after = signals.pre_init, signals.post_init
    return bool(before.receivers or after.receivers) and (
        before.has_listeners(model) or after.has_listeners(model)
    )


def _has_own_init(model: Any) -> bool:
    """From a proxy model, or from a mixin on either side of our classes."""
    inherited = super(StoredModel, model).__init__
    return model.__init__ is not StoredModel.__init__ or inherited is not models.Model.__init__


class StoredModel(models.Model):
    _table_name: ClassVar[str]

    class Meta:
        abstract = True

    def __init__(self, *args: Any, **values: Any) -> None:
        """The key's own name, such as `task_id`, wins over its other names."""
        if values.get(self._meta.pk.name) is not None:
            values.pop("id", None)
            values.pop("pk", None)
        super().__init__(*args, **values)

    @classmethod
    def from_db(cls, db: Any, field_names: Any, values: Any, *, fetch_mode: Any = None) -> Self:
        """Skips `__init__`, much of the cost of a list, unless anyone would notice."""
        if _has_own_init(cls) or _is_watched(cls):
            instance = super().from_db(db, field_names, values)
        else:
            instance = cls.__new__(cls)
            vars(instance).update(zip(field_names, values, strict=True), _state=ModelState())
            instance._state.adding, instance._state.db = False, db
        if fetch_mode is not None:  # from Django 6.1
            instance._state.fetch_mode = fetch_mode
        return instance

    def save_base(
        self,
        raw: bool = False,
        force_insert: Any = False,
        force_update: bool = False,
        using: str | None = None,
        update_fields: Any = None,
    ) -> None:
        """Unlike Django's, an error here does not doom the caller's open SQL transaction."""
        using = using or DEFAULT_DB_ALIAS
        details = {"instance": self, "raw": raw, "using": using, "update_fields": update_fields}
        signals.pre_save.send(type(self), **details)
        updated = self._save_table(raw, None, force_insert, force_update, using, update_fields)
        self._state.db, self._state.adding = using, False
        signals.post_save.send(type(self), created=not updated, **details)

    def _save_table(
        self,
        raw: bool = False,
        cls: Any = None,
        force_insert: Any = False,
        force_update: bool = False,
        using: str | None = None,
        update_fields: Any = None,
    ) -> bool:
        """Returns whether the row was there already. Deserializers call this, and not the above."""
        writer = Writer(type(self))
        must_update = force_update or update_fields
        # An instance that was never given a date of creation cannot be a whole stored row.
        is_new = vars(self).get("date_created", "deferred") is None
        must_insert = force_insert or (is_new and not must_update)
        if self._state.adding and claims.is_queued(vars(self)) and not (raw or must_update):
            must_insert = must_insert or writer.can_claim(self)
        fields = [each for each in writer.fields if not update_fields or each.name in update_fields]
        while must_insert or not writer.overwrite(self, fields, raw):
            if must_update:
                error = getattr(self, "NotUpdated", DatabaseError)  # Django 6 has the subclass
                raise error(f"The save did not affect any rows: {self} is not stored.")
            ((change, made),) = writer.insert([self], raw)
            if made:
                return False
            if must_insert:
                raise writer.duplicate(change.id)
        return True

    def delete(self, using: Any = None, keep_parents: bool = False) -> tuple[int, dict[str, int]]:
        if self.pk is None:
            raise ValueError(f"This {type(self).__name__} has no primary key to be deleted by.")
        count = Writer(type(self)).delete_instances([self], ir.TRUE, origin=self)
        return count, {self._meta.label: count}
