"""Django's `post_save` for the rows that Celery writes, at no cost while nothing listens."""

import sys
from functools import cache
from typing import Any

from resultql.storage.changes import Change, Outcome

# Another write may come between ours and the reading of the row.
_OF_THIS_WRITE = ("status", "result", "content_type", "content_encoding", "traceback")


def saved(model_name: str, change: Change, outcome: Outcome) -> None:
    signals = sys.modules.get("django.db.models.signals")
    if not (outcome and signals and signals.post_save.receivers):
        return
    model = _model(model_name) if sys.modules["django.apps"].apps.ready else None
    if not (model and signals.post_save.has_listeners(model)):
        return
    if (instance := model._base_manager.filter(pk=change.id).first()) is None:
        return
    for name in change.values.keys() & _OF_THIS_WRITE:
        setattr(instance, name, change.values[name])
    # The state is stored already, so a receiver's error is logged and does not fail the task.
    signals.post_save.send_robust(
        sender=model,
        instance=instance,
        created=outcome is Outcome.CREATED,
        update_fields=None,
        raw=False,
        using=instance._state.db,
    )


@cache
def _model(name: str) -> Any:
    from django.apps import apps

    return apps.all_models.get("resultql", {}).get(name.lower())
