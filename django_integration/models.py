"""Task and group results. They have no SQL table: every read and write goes to Redis."""

from typing import Any, ClassVar

from django.db import models
from django.utils.translation import gettext_lazy as _

from resultql.celery_integration.settings import django_config
from resultql.storage.errors import ConfigError
from resultql.storage.schema import GROUPS, TASKS

from .base import StoredModel
from .deadlines import Deadline
from .fields import Duration, KeyAlias
from .managers import BASE_MANAGER, GroupResultManager, ResultManager, TaskResultManager

OPTIONAL: dict[str, Any] = {"null": True, "blank": True, "default": None}


class Result(StoredModel):
    id = KeyAlias(_("ID"), max_length=255)
    _deadline = Deadline(null=True)

    _stored: ClassVar[ResultManager] = ResultManager()

    class Meta:
        abstract = True
        managed = False
        base_manager_name = BASE_MANAGER
        ordering = ["-date_done"]


class TaskResult(Result):
    _table_name = TASKS.name

    task_id = models.CharField(_("Task ID"), max_length=255, primary_key=True)
    periodic_task_name = models.CharField(_("Periodic Task Name"), max_length=255, **OPTIONAL)
    task_name = models.CharField(_("Task Name"), max_length=255, **OPTIONAL)
    task_args = models.TextField(_("Task Positional Arguments"), **OPTIONAL)
    task_kwargs = models.TextField(_("Task Named Arguments"), **OPTIONAL)
    status = models.CharField(_("Task State"), max_length=50, default="PENDING")
    worker = models.CharField(_("Worker"), max_length=100, **OPTIONAL)
    content_type = models.CharField(_("Result Content Type"), max_length=128)
    content_encoding = models.CharField(_("Result Encoding"), max_length=64)
    result = models.TextField(_("Result Data"), editable=False, **OPTIONAL)
    date_created = models.DateTimeField(_("Created DateTime"), auto_now_add=True)
    date_started = models.DateTimeField(_("Started DateTime"), **OPTIONAL)
    date_done = models.DateTimeField(_("Completed DateTime"), auto_now=True)
    traceback = models.TextField(_("Traceback"), **OPTIONAL)
    meta = models.TextField(_("Task Meta Information"), editable=False, **OPTIONAL)
    queue = models.CharField(_("Queue"), max_length=255, **OPTIONAL)
    retries = models.IntegerField(_("Retries"), **OPTIONAL)
    parent_id = models.CharField(_("Parent ID"), max_length=255, **OPTIONAL)
    root_id = models.CharField(_("Root ID"), max_length=255, **OPTIONAL)
    group_id = models.CharField(_("Group ID"), max_length=255, **OPTIONAL)
    eta = models.DateTimeField(_("ETA"), **OPTIONAL)
    exception = models.CharField(_("Exception"), max_length=255, editable=False, **OPTIONAL)
    duration = Duration(_("Duration"), null=True)

    objects: ClassVar[TaskResultManager] = TaskResultManager()

    class Meta(Result.Meta):
        verbose_name = _("task result")
        verbose_name_plural = _("task results")
        permissions = [
            ("revoke_taskresult", "Can revoke task"),
            ("rerun_taskresult", "Can rerun task"),
            ("export_taskresult", "Can export task result"),
        ]

    def __str__(self) -> str:
        return f"<Task: {self.task_id} ({self.status})>"

    def as_dict(self) -> dict[str, Any]:
        names = (
            "task_id task_name task_args task_kwargs status result date_done traceback meta worker"
        )
        return {name: getattr(self, name) for name in names.split()}


class GroupResult(Result):
    _table_name = GROUPS.name

    group_id = models.CharField(_("Group ID"), max_length=255, primary_key=True)
    date_created = models.DateTimeField(_("Created DateTime"), auto_now_add=True)
    date_done = models.DateTimeField(_("Completed DateTime"), auto_now=True)
    content_type = models.CharField(_("Result Content Type"), max_length=128)
    content_encoding = models.CharField(_("Result Encoding"), max_length=64)
    result = models.TextField(_("Result Data"), editable=False, **OPTIONAL)

    objects: ClassVar[GroupResultManager] = GroupResultManager()

    class Meta(Result.Meta):
        verbose_name = _("group result")
        verbose_name_plural = _("group results")

    def __str__(self) -> str:
        return f"<Group: {self.group_id}>"

    def as_dict(self) -> dict[str, Any]:
        return {"group_id": self.group_id, "result": self.result, "date_done": self.date_done}


def _custom_tags() -> tuple[str, ...]:
    try:
        return django_config().tags
    except ConfigError:
        return ()  # a system check reports it, which it can only do if the models load


for _name in _custom_tags():
    models.CharField(max_length=255, **OPTIONAL).contribute_to_class(TaskResult, _name)
