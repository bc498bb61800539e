r"""django-celery-results stores "Zo\u00eb" where the backend stores "Zoë", which a search finds."""

import json

from resultql.celery_integration.payloads import unescaped
from resultql.storage.record import Row

PAYLOADS = ("result", "meta", "task_args", "task_kwargs")


def without_escapes(values: Row) -> dict[str, str]:
    """Those payloads that are JSON with needless escapes, as the same JSON without them."""
    return {
        name: readable
        for name in PAYLOADS
        if isinstance(text := values.get(name), str)
        and (readable := unescaped(text)) != text
        and _is_json(text)
    }


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError, RecursionError:
        return False
    return True
