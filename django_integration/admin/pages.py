"""What surrounds every view: little patience with Redis, plain failures, and the page's plans."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial, wraps
from typing import Any

from django.contrib.admin import AdminSite
from django.db import DatabaseError, DataError, NotSupportedError
from django.http import HttpRequest, HttpResponseBase
from django.template.response import SimpleTemplateResponse, TemplateResponse
from django.utils.encoding import force_bytes
from django.utils.translation import gettext as _

from resultql.compiler import engine
from resultql.compiler.errors import QueryError
from resultql.django_integration.conf import get_store
from resultql.django_integration.traces import described
from resultql.storage.errors import BadValue, StoreError, Unavailable
from resultql.storage.server import patience

type View = Callable[..., HttpResponseBase]

EXPLAIN = "_explain"
PATIENCE = 1.0  # seconds


def page(view: View, site: AdminSite) -> View:
    @wraps(view)
    def serve(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        explaining = _take_explain(request)
        recording: Any = engine.recording() if explaining else nullcontext([])
        try:
            with _impatient(), recording as traces:
                response = view(request, *args, **kwargs)
                so_far = partial(described, traces)
                return _rendered(response, explaining=explaining, traces_so_far=so_far)
        except (DatabaseError, StoreError, QueryError) as error:
            if not (failure := _failure(error)):
                raise
            status, title, advice = failure
            request.current_app = site.name
            context = {**site.each_context(request), "title": title, "advice": advice}
            response = TemplateResponse(request, "resultql/failure.html", context, status=status)
            return _rendered(response, error=error)

    return serve


@contextmanager
def _impatient() -> Iterator[None]:
    token = patience.set(min(PATIENCE, get_store().config.retry_for))
    try:
        yield
    finally:
        patience.reset(token)


def _take_explain(request: HttpRequest) -> bool:
    """Remove the parameter, which the list would take for a filter and repeat in its links."""
    if EXPLAIN not in request.GET:
        return False
    parameters = request.GET.copy()
    del parameters[EXPLAIN]
    request.GET = parameters  # type: ignore[assignment]
    return True


def _rendered(response: HttpResponseBase, **context: Any) -> HttpResponseBase:
    """Templates run queries too, so they cannot wait until the view has returned."""
    if not isinstance(response, SimpleTemplateResponse):
        return response
    response.context_data = {**(response.context_data or {}), **context}
    # Stored text can hold lone surrogates, which no charset has.
    response.make_bytes = partial(  # type: ignore[method-assign]
        force_bytes, encoding=response.charset, errors="backslashreplace"
    )
    return response.render()


def _failure(error: Exception) -> tuple[int, str, str] | None:
    """A status, a title and advice. None for a fault of the SQL database, which is not ours."""
    cause = error.__cause__ if isinstance(error, DatabaseError) else error
    if isinstance(cause, Unavailable):
        return 503, _("Redis is unavailable"), _("Reload this page when it is back.")
    if isinstance(cause, StoreError) and not isinstance(cause, BadValue):
        return 503, _("Redis refused the request"), _("Reload this page when that is put right.")
    if isinstance(error, NotSupportedError | DataError | QueryError | BadValue):
        return 400, _("This query cannot be answered"), _("Go back and change it.")
    return None
