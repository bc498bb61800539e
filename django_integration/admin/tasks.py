"""The admin of task results."""

from typing import Any

from celery import current_app
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.utils import flatten_fieldsets
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from django.utils.translation import gettext_lazy as _

from resultql.celery_integration.search import is_plain
from resultql.compiler.language import SearchError
from resultql.django_integration.conf import get_store
from resultql.storage.schema import READY_STATES

from . import actions, dashboard, story
from .base import ResultAdmin
from .changelist import FilterOnly
from .filters import SlowFilter, StuckFilter, TagFilter


class TaskResultAdmin(ResultAdmin):
    # django-celery-results' columns come first, so that its links sort by the same ones.
    list_display = (
        *("task_id", "periodic_task_name", "task_name", "date_done", "status", "worker"),
        *("queue", "duration"),
    )
    list_filter = (
        ("status", TagFilter),
        "date_done",
        SlowFilter,
        StuckFilter,
        ("periodic_task_name", TagFilter),
        ("task_name", TagFilter),
        ("worker", TagFilter),
        ("queue", TagFilter),
        ("exception", TagFilter),
    )
    search_fields = ("task_name", "task_id", "status", "task_args", "task_kwargs")
    search_help_text = _("Any text, or a query such as status:FAILURE name:billing.* age<2h")
    actions = (
        actions.revoke_selected,
        actions.rerun_selected,
        actions.export_csv,
        actions.export_json_lines,
    )
    readonly_fields = (
        *("date_created", "date_started", "date_done", "duration"),
        *("result", "exception", "meta"),
    )
    fieldsets = (
        (
            None,
            {
                "fields": (
                    *("task_id", "task_name", "periodic_task_name", "status", "worker", "queue"),
                    *("retries", "duration"),
                )
            },
        ),
        (_("Parameters"), {"fields": ("task_args", "task_kwargs")}),
        (_("Result"), {"fields": ("result", "exception", "traceback", "meta")}),
        (_("Encoding"), {"fields": ("content_type", "content_encoding")}),
    )

    def get_celery_app(self, request: HttpRequest) -> Any:
        """The app that revokes tasks and sends them again."""
        return current_app

    def get_tags(self, request: HttpRequest) -> tuple[str, ...]:
        """The custom tags that get a column, a filter and a line on the detail page."""
        return get_store().config.tags

    def has_revoke_permission(self, request: HttpRequest) -> bool:
        return _may(request.user, "revoke")

    def has_rerun_permission(self, request: HttpRequest) -> bool:
        return _may(request.user, "rerun")

    def has_export_permission(self, request: HttpRequest) -> bool:
        return _may(request.user, "export")

    def get_list_display(self, request: HttpRequest) -> list[Any]:
        columns = super().get_list_display(request)
        return [*columns, *(tag for tag in self.get_tags(request) if tag not in columns)]

    def get_list_filter(self, request: HttpRequest) -> list[Any]:
        filters = super().get_list_filter(request)
        named = [each[0] if isinstance(each, tuple | list) else each for each in filters]
        return [*filters, *((tag, TagFilter) for tag in self.get_tags(request) if tag not in named)]

    def get_stored_fieldsets(self, request: HttpRequest, obj: Any) -> Any:
        (title, first), *rest = fieldsets = super().get_stored_fieldsets(request, obj)
        tags = (tag for tag in self.get_tags(request) if tag not in flatten_fieldsets(fieldsets))
        return [(title, {**first, "fields": (*first["fields"], *tags)}), *rest]

    def get_search_results(
        self, request: HttpRequest, queryset: Any, search_term: str
    ) -> tuple[QuerySet[Any], bool]:
        try:
            if not search_term or is_plain(search_term, get_store().tasks.schema):
                return super().get_search_results(request, queryset, search_term)
            return queryset.search(search_term), False
        except SearchError as error:
            request.search_error = error  # type: ignore[attr-defined]
            return queryset.none(), False

    def render_change_form(self, request: HttpRequest, context: Any, *args: Any, **kw: Any) -> Any:
        if task := context["original"]:
            finished = task.status in READY_STATES
            button = (
                ("rerun_selected", _("Run again")) if finished else ("revoke_selected", _("Revoke"))
            )
            context["button"] = button if button[0] in self.get_actions(request) else None
            context["list_url"] = self.url("changelist")
            context["timeline"] = story.timeline(task)
            context["relatives"] = story.relatives(self, request, task)
        return super().render_change_form(request, context, *args, **kw)

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        context = {"dashboard_url": self.url("dashboard"), **(extra_context or {})}
        return super().changelist_view(request, context)

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.dashboard_view)
        name = f"{self.opts.app_label}_{self.opts.model_name}_dashboard"
        return [path("dashboard/", view, name=name), *super().get_urls()]

    def dashboard_view(self, request: HttpRequest) -> HttpResponse:
        if not self.has_view_or_change_permission(request):
            raise PermissionDenied
        request.changelist_class = FilterOnly  # type: ignore[attr-defined]
        try:
            changelist = self.get_changelist_instance(request)
        except IncorrectLookupParameters:
            return HttpResponseRedirect(request.path)
        request.current_app = self.admin_site.name
        context = {
            **self.admin_site.each_context(request),
            "title": _("Dashboard"),
            "opts": self.opts,
            "media": self.media,
            "cl": changelist,
            "actions_on_top": True,  # or Django's template adds a style for the absent table
            "dashboard": dashboard.Dashboard(changelist, self.url("changelist")),
        }
        return TemplateResponse(request, "resultql/dashboard.html", context)


def _may(user: Any, verb: str) -> bool:
    return bool(user.has_perm(f"resultql.{verb}_taskresult"))
