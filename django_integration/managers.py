"""The managers, with the methods that django-celery-results' have."""

from datetime import timedelta
from typing import Any

from django.db import models
from django.db.models.signals import class_prepared
from django.dispatch import receiver
from django.utils import timezone

from .queryset import ResultQuerySet, adopted

BASE_MANAGER = "_stored"  # its own, so that a proxy may give `objects` a filter


class ResultManager(models.Manager.from_queryset(ResultQuerySet)):  # type: ignore[misc]
    def get_all_expired(self, expires: timedelta | float) -> Any:
        """The results last changed more than `expires` (a timedelta, or seconds) ago."""
        age = expires if isinstance(expires, timedelta) else timedelta(seconds=expires)
        return self.filter(date_done__lt=timezone.now() - age)

    def delete_expired(self, expires: timedelta | float) -> None:
        self.get_all_expired(expires).delete()

    def _stored_or_new(self, id: str) -> Any:
        try:
            return self.get(pk=id)
        except self.model.DoesNotExist:
            return self.model(pk=id)

    def _store(self, id: str, **values: Any) -> Any:
        return self.update_or_create(values, pk=id)[0]


@receiver(class_prepared)
def _adopt_managers(sender: Any, **details: Any) -> None:
    """Managers that were written for a SQL model work on a proxy of ours, unchanged."""
    if sender._meta.proxy and isinstance(
        sender._meta.managers_map.get(BASE_MANAGER), ResultManager
    ):
        for manager in sender._meta.managers:  # copies, so a shared abstract base keeps its own
            manager._queryset_class = adopted(manager._queryset_class)
            manager._set_creation_counter()  # keeps their order, and so which is the default
        sender._meta.local_managers = list(sender._meta.managers)


class TaskResultManager(ResultManager):
    def get_task(self, task_id: str) -> Any:
        """The task's result, or an unsaved pending one."""
        return self._stored_or_new(task_id)

    def store_result(
        self,
        content_type: str,
        content_encoding: str,
        task_id: str,
        result: str | None,
        status: str,
        traceback: str | None = None,
        meta: str | None = None,
        periodic_task_name: str | None = None,
        task_name: str | None = None,
        task_args: str | None = None,
        task_kwargs: str | None = None,
        worker: str | None = None,
        using: str | None = None,
        **others: Any,
    ) -> Any:
        """Create or overwrite a result. `others` may name any further field, as `date_started`."""
        fields = {field.name for field in self.model._meta.concrete_fields}
        return self._store(
            task_id,
            content_type=content_type,
            content_encoding=content_encoding,
            result=result,
            status=status,
            traceback=traceback,
            meta=meta,
            periodic_task_name=periodic_task_name,
            task_name=task_name,
            task_args=task_args,
            task_kwargs=task_kwargs,
            worker=worker,
            **{name: value for name, value in others.items() if name in fields},
        )


class GroupResultManager(ResultManager):
    def get_group(self, group_id: str) -> Any:
        """The group's result, or an unsaved empty one."""
        return self._stored_or_new(group_id)

    def store_group_result(
        self,
        content_type: str,
        content_encoding: str,
        group_id: str,
        result: str | None,
        using: str | None = None,
    ) -> Any:
        return self._store(
            group_id, content_type=content_type, content_encoding=content_encoding, result=result
        )
