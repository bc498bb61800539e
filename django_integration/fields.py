"""Fields that can be queried like any other, but have no value of their own in a record."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from django.db import models
from django.db.models.expressions import Col

from resultql.compiler.ir import Scan
from resultql.compiler.semantics.scalars import meaning
from resultql.storage.schema import TASKS

from .zones import to_instant

if TYPE_CHECKING:
    Field = models.Field[Any, Any]
else:
    Field = models.Field


class Virtual(Field):
    """Has no column, so it is neither loaded nor saved. It is its own attribute's descriptor."""

    generated = True  # which keeps validation from assigning to it
    plain: type[Field]

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **{**options, "editable": False, "serialize": False})

    def get_attname_column(self) -> tuple[str, None]:
        return self.name, None

    def get_col(self, alias: str, output_field: Any = None) -> Col:
        """Django will not mix a field's subclass with the field itself in an expression."""
        return Col(alias, self, self.plain(null=self.null))

    def contribute_to_class(self, cls: Any, name: str, private_only: bool = False) -> None:
        super().contribute_to_class(cls, name, private_only=private_only)
        setattr(cls, name, self)


class KeyAlias(Virtual, models.CharField):
    """`id`: the primary key, except that ordering by it means order of creation."""

    plain = models.CharField

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else instance.pk

    def __set__(self, instance: Any, value: Any) -> None:
        """In code for django-celery-results, an integer is a row number and no new name."""
        if not (isinstance(value, int) and instance.pk):
            instance.pk = value


class Duration(Virtual, models.DurationField):
    """On an instance it follows the attributes that it is computed from."""

    ANNOTATED = "_annotated_duration"  # where an instance has an annotation of the same name

    plain = models.DurationField
    _definition = Scan(TASKS).column("duration")
    _compute = staticmethod(meaning(_definition))
    sources = tuple(sorted(column.name for column in _definition.columns))

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        if self.ANNOTATED in vars(instance):
            return vars(instance)[self.ANNOTATED]
        return self._of({name: getattr(instance, name) for name in self.sources})

    def _of(self, row: Mapping[str, Any]) -> timedelta | None:
        length: timedelta | None = self._compute(
            {name: to_instant(v) if isinstance(v, datetime) else v for name, v in row.items()}
        )
        return length

    def __set__(self, instance: Any, value: Any) -> None:
        raise AttributeError("duration is read-only. Set date_started or date_done.")
