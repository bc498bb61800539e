"""The admin of group results."""

from typing import Any

from django.http import HttpRequest
from django.urls import reverse
from django.utils.http import urlencode

from resultql.django_integration.models import TaskResult

from .base import ResultAdmin


class GroupResultAdmin(ResultAdmin):
    list_display = ("group_id", "date_done")
    list_filter = ("date_done",)
    search_fields = ("group_id",)
    fields = ("group_id", "content_type", "content_encoding", "date_created", "date_done", "result")
    readonly_fields = ("date_created", "date_done", "result")

    def render_change_form(self, request: HttpRequest, context: Any, *args: Any, **kw: Any) -> Any:
        if (group := context["original"]) and self.admin_site.is_registered(TaskResult):
            tasks = reverse(
                "admin:resultql_taskresult_changelist", current_app=self.admin_site.name
            )
            context["tasks_url"] = f"{tasks}?{urlencode({'group_id': group.pk})}"
        return super().render_change_form(request, context, *args, **kw)
