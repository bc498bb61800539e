"""What the admins of task results and group results share."""

from typing import Any, ClassVar

from django import forms
from django.contrib import admin
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.db import models
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern, reverse
from django.utils.html import format_html

from resultql.celery_integration.export import escaped
from resultql.django_integration.conf import get_store

from . import actions, formats
from .changelist import ResultChangeList
from .pages import page
from .spelling import spelt_row, unspell


class VerbatimField(forms.CharField):
    """Sees no change in text that has only been through a browser, which sends lines with CRLF."""

    def to_python(self, value: Any) -> Any:
        text = super().to_python(value)
        return text and text.replace("\r\n", "\n")


class ResultAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    date_hierarchy = "date_done"
    # The total is shown, but is not counted a second time where nothing is filtered.
    show_full_result_count: ClassVar[Any] = None
    formfield_overrides = {
        models.CharField: {"form_class": VerbatimField, "strip": False},
        models.TextField: {"form_class": VerbatimField, "strip": False, "empty_value": None},
    }
    delete_selected = actions.delete_selected

    class Media:
        css = {"all": ["resultql/admin.css"]}

    def __init__(self, model: type[models.Model], admin_site: admin.AdminSite) -> None:
        super().__init__(model, admin_site)
        if self.actions is not None and "delete_selected" not in self.actions:
            self.actions = ["delete_selected", *self.actions]
        for name in ("change_list", "change_form"):
            overriding = f"admin/{self.opts.app_label}/{self.opts.model_name}/{name}.html"
            if not getattr(self, f"{name}_template"):
                setattr(self, f"{name}_template", [overriding, f"resultql/{name}.html"])

    @property
    def urls(self) -> list[URLPattern]:
        patterns = self.get_urls()
        for pattern in patterns:
            if isinstance(pattern, URLPattern):
                pattern.callback = page(pattern.callback, self.admin_site)
        return patterns

    def url(self, view: str, *args: str) -> str:
        name = f"admin:{self.opts.app_label}_{self.opts.model_name}_{view}"
        return reverse(name, args=args, current_app=self.admin_site.name)

    # Permissions

    def has_add_permission(self, request: HttpRequest) -> bool:
        return get_store().config.allow_edits and super().has_add_permission(request)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return get_store().config.allow_edits and super().has_change_permission(request, obj)

    def has_bulk_delete_permission(self, request: HttpRequest) -> bool:
        """Our action stands in for the site's, so it is off where that one is."""
        offered = [*(name for name, _ in self.admin_site.actions), *(type(self).actions or ())]
        return "delete_selected" in offered and self.has_delete_permission(request)

    # The list

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ResultChangeList]:
        return getattr(request, "changelist_class", ResultChangeList)

    def get_list_display(self, request: HttpRequest) -> list[Any]:
        by_name = (*self.list_editable, *(self.list_display_links or ()), *(self.sortable_by or ()))
        return [
            name if name in by_name else formats.COLUMNS.get(name, name)
            for name in super().get_list_display(request)
        ]

    def action_checkbox(self, obj: Any) -> str:  # type: ignore[override]
        """As Django's, which renders a template for every row."""
        return format_html(
            '<input type="checkbox" name="{}" value="{}" class="action-select" aria-label="{}">',
            ACTION_CHECKBOX_NAME,
            obj.pk,
            obj.pk,
        )

    def response_action(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        posted = request.POST.copy()
        posted.setlist(
            ACTION_CHECKBOX_NAME, list(map(unspell, posted.getlist(ACTION_CHECKBOX_NAME)))
        )
        request.POST = posted  # type: ignore[assignment]
        return super().response_action(request, *args, **kwargs)

    # One result

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Any:
        row = super().get_object(request, unspell(object_id), from_field)
        return row and spelt_row(row)

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        """Also the key, and any value that a form could not give back as it is."""
        names = [*super().get_readonly_fields(request, obj)]
        if obj is not None:
            unfit = (field.name for field in self.opts.fields if _unfit(getattr(obj, field.name)))
            names += [self.opts.pk.name, *unfit]
        return [*names, *(formats.DETAILS[name] for name in names if name in formats.DETAILS)]

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        """Read-only values are shown formatted. A new result has none to show."""
        fixed = self.get_readonly_fields(request, obj)
        editable = self.has_change_permission(request, obj)

        def shown(entry: Any) -> Any:
            if isinstance(entry, list | tuple):  # all fields, or those on one line
                return [shown(each) for each in entry if obj is not None or each not in fixed]
            as_input = obj is None or (editable and entry not in fixed)
            return entry if as_input else formats.DETAILS.get(entry, entry)

        return [
            (title, {**options, "fields": shown(options["fields"])})
            for title, options in self.get_stored_fieldsets(request, obj)
        ]

    def get_stored_fieldsets(self, request: HttpRequest, obj: Any) -> Any:
        return super().get_fieldsets(request, obj)

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        if db_field.null:
            kwargs["required"] = False
        return super().formfield_for_dbfield(db_field, request, **kwargs)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        """Only what was edited is written: a worker may have stored the rest since."""
        edited = None
        if change:
            obj.pk = unspell(obj.pk)
            edited = [*form.changed_data, *(["date_done"] if "status" in form.changed_data else [])]
        obj.save(update_fields=edited)
        spelt_row(obj)

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        obj.pk = unspell(obj.pk)
        super().delete_model(request, obj)

    def response_delete(self, request: HttpRequest, obj_display: str, obj_id: Any) -> HttpResponse:
        """Back to the list, which Django offers only to those who may edit."""
        response = super().response_delete(request, obj_display, obj_id)
        if isinstance(response, HttpResponseRedirect):
            return self.response_post_save_change(request, None)
        return response


def _unfit(value: object) -> bool:
    return isinstance(value, str) and (
        len(value) > formats.MAX_SHOWN or "\r" in value or escaped(value) != value
    )
