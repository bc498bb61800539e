"""Django's `loaddata`, for fixtures that hold results, as a plain `dumpdata` does."""

from typing import Any

from django.core.management.commands import loaddata

from ...base import StoredModel


class Command(loaddata.Command):
    def save_obj(self, obj: Any) -> bool:
        """Django ends by checking the tables of `models`, and fails if one is not there."""
        saved = super().save_obj(obj)
        if isinstance(obj.object, StoredModel):
            self.models.discard(type(obj.object))
        return saved
