"""Django's `loaddata`, for fixtures that hold results, as a plain `dumpdata` does."""

from typing import Any

from django.core.management.commands import loaddata

from ... import deadlines
from ...base import StoredModel


class Command(loaddata.Command):
    def save_obj(self, obj: Any) -> bool:
        if not isinstance(obj.object, StoredModel):
            return super().save_obj(obj)
        saved = not deadlines.has_passed(obj.object) and super().save_obj(obj)
        # Django ends by checking the tables of `models`, and fails if one is not there.
        self.models.discard(type(obj.object))
        return saved
