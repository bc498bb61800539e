"""The admin. To change it, unregister a model and register a subclass of its admin."""

from django.contrib import admin

from resultql.django_integration.models import GroupResult, TaskResult

from .filters import SlowFilter, StuckFilter, TagFilter
from .groups import GroupResultAdmin
from .tasks import TaskResultAdmin

__all__ = ["GroupResultAdmin", "SlowFilter", "StuckFilter", "TagFilter", "TaskResultAdmin"]

admin.site.register(TaskResult, TaskResultAdmin)
admin.site.register(GroupResult, GroupResultAdmin)
