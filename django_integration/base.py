"""How an instance is saved and deleted: Django's rules and signals, with no SQL transaction."""

from typing import Any, ClassVar

from django.db import DEFAULT_DB_ALIAS, DatabaseError, models
from django.db.models import signals

from resultql.compiler import ir

from .writes import Writer


class StoredModel(models.Model):
    _table_name: ClassVar[str]

    class Meta:
        abstract = True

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
