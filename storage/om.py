"""The part of a search index that redis-om declares. Only this module needs the extra."""

from collections.abc import Sequence
from typing import Any

from redis_om import Field, HashModel


def declarations(tags: Sequence[str], numbers: Sequence[str]) -> list[str]:
    """What FT.CREATE is told of each attribute.

    The model is made here because custom tags are settings. It never saves or finds anything.
    """
    fields: dict[str, Any] = {
        **{name: Field(None, index=True, sortable=True, case_sensitive=True) for name in tags},
        **{name: Field(None, index=True, sortable=True) for name in numbers},
    }
    namespace = {
        "__module__": __name__,
        "__annotations__": dict.fromkeys(tags, str | None) | dict.fromkeys(numbers, int | None),
        **fields,
    }
    model: Any = type("Record", (HashModel,), namespace)
    return [
        part.replace("SORTABLE CASESENSITIVE", "CASESENSITIVE SORTABLE UNF")  # the server's order
        for part in model.schema_for_fields()
        if part.partition(" ")[0] in fields
    ]
