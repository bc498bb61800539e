"""A django-debug-toolbar panel with the request's queries and their plans."""

from typing import Any

from debug_toolbar.panels import Panel
from django.http import HttpRequest, HttpResponseBase
from django.utils.translation import ngettext

from resultql.compiler import engine


class ResultQLPanel(Panel):  # type: ignore[misc]
    title = "ResultQL"
    template = "resultql/traces.html"

    @property
    def nav_subtitle(self) -> str:
        traces = self.get_stats().get("traces", ())
        total = {"count": len(traces), "time": sum(trace["seconds"] for trace in traces) * 1000}
        return (
            ngettext(
                "%(count)d query in %(time).2fms", "%(count)d queries in %(time).2fms", len(traces)
            )
            % total
        )

    def process_request(self, request: HttpRequest) -> Any:
        with engine.recording() as self._traces:
            return super().process_request(request)

    def generate_stats(self, request: HttpRequest, response: HttpResponseBase) -> None:
        kept = ("seconds", "rows", "summary", "plan")  # the toolbar stores them as JSON
        traces = [{name: getattr(trace, name) for name in kept} for trace in self._traces]
        self.record_stats({"traces": traces})
