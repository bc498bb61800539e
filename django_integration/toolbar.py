"""A django-debug-toolbar panel with the request's queries and their plans."""

from typing import Any

from debug_toolbar.panels import Panel
from django.http import HttpRequest, HttpResponseBase
from django.utils.translation import ngettext

from resultql.compiler import engine

from .traces import described


class ResultQLPanel(Panel):  # type: ignore[misc]
    title = "ResultQL"
    template = "resultql/traces.html"

    @property
    def nav_subtitle(self) -> str:
        times = [trace["ms"] for trace in self.get_stats().get("traces", ())]
        text = ngettext(
            "%(count)d query in %(ms).2fms", "%(count)d queries in %(ms).2fms", len(times)
        )
        return text % {"count": len(times), "ms": sum(times)}

    def process_request(self, request: HttpRequest) -> Any:
        with engine.recording() as self._traces:
            return super().process_request(request)

    def generate_stats(self, request: HttpRequest, response: HttpResponseBase) -> None:
        self.record_stats({"traces": described(self._traces)})
