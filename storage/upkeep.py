"""The scripts that keep up the indexes, each made for one layout. See `lua/upkeep.lua`."""

from functools import lru_cache
from struct import calcsize

from msgspec import to_builtins

from . import layout
from .scripts import Script


@lru_cache(maxsize=128)
def script_for(name: str, text: bytes, ttl: int = 0, complete_too: bool = True) -> Script:
    """`text` is the layout as it is stored, and `ttl` is RESULT_TTL in milliseconds, or 0."""
    stored = layout.decode(text)
    kinds: dict[str, list[dict[str, object]]] = {
        kind.__name__.lower(): [] for kind in layout.Index.__subclasses__()
    }
    for index in stored.indexes:
        if complete_too or not index.complete:
            spelt = to_builtins(index)
            unrolled = _unrolled(index) if isinstance(index, layout.Ledger) else {}
            kinds[spelt["kind"]].append({"index": spelt, **unrolled})
    return Script(
        name,
        __package__,
        text=text,
        ttl=ttl,
        journal=f"i:{stored.indexes[0].name}:journal" if stored.indexes else None,
        journal_length=str(layout.JOURNAL_LENGTH),
        room=[None] * 48,
        names={index.name: True for index in stored.indexes},
        aliases=stored.watched,
        watched=[{"alias": x, "number": n} for n, x in enumerate(stored.watched, start=1)],
        **kinds,
    )


def _unrolled(ledger: layout.Ledger) -> dict[str, object]:
    """The constants of `lua/ledger.lua`. A row's first two cells are its slot and its deadline."""
    cell = {alias: n for n, alias in enumerate(ledger.tags + ledger.numbers, start=3)}
    return {
        "stem": f"i:{ledger.name}:",
        "date": ledger.date,
        "sets": ledger.sets,
        "cells": ledger.cells,
        "width": calcsize(ledger.cells),
        "blank": [0] * (2 + len(cell)),
        "columns": ["c:", *(f"x:{alias}:" for alias in ("id", *ledger.texts))],
        "tags": [
            {
                "alias": alias,
                "cell": cell[alias],
                "counts": f"counts:{alias}",
                "common": ledger.common.get(alias, False),
            }
            for alias in ledger.tags
        ],
        "numbers": [{"alias": alias, "cell": cell[alias]} for alias in ledger.numbers],
        "texts": [{"alias": alias} for alias in ledger.texts],
    }
