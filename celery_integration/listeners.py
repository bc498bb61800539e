"""Django's `post_save` for the rows that Celery writes, at no cost while nothing listens."""

import logging
import sys
from typing import Any

from resultql.storage.changes import Change, Outcome
from resultql.storage.table import Table

from .settings import django_config

logger = logging.getLogger("resultql.backend")

# Another write may come between ours and the reading of the row.
_OF_THIS_WRITE = ("status", "result", "content_type", "content_encoding", "traceback")


def saved(table: Table, change: Change, outcome: Outcome) -> None:
    """The write has happened, so an error here is logged and does not fail the task."""
    signal = getattr(sys.modules.get("django.db.models.signals"), "post_save", None)
    if not (signal and signal.receivers and outcome):
        return
    models = sys.modules["django.apps"].apps.all_models.get("resultql", {})
    model = models.get(f"{table.schema.name}result")
    if model and signal.has_listeners(model):
        try:
            _send(signal, model, table, change, outcome)
        except Exception:
            logger.exception("post_save was not sent for %s.", change.id)


def _send(signal: Any, model: Any, table: Table, change: Change, outcome: Outcome) -> None:
    written, shown = table.config, django_config()
    if (written.url, written.key_prefix) != (shown.url, shown.key_prefix):
        return  # a `resultql+redis://` backend on a store that the models do not show
    if (instance := model._base_manager.filter(pk=change.id).first()) is None:
        return
    for name in change.values.keys() & _OF_THIS_WRITE:
        setattr(instance, name, change.values[name])
    signal.send_robust(
        sender=model,
        instance=instance,
        created=outcome is Outcome.CREATED,
        update_fields=None,
        raw=False,
        using=instance._state.db,
    )
