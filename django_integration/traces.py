"""Queries that have run, as `resultql/traces.html` shows them."""

from collections.abc import Iterable
from typing import Any

from resultql.compiler.engine import Trace


def described(traces: Iterable[Trace]) -> list[dict[str, Any]]:
    """Plain data, since the debug toolbar stores it as JSON."""
    return [
        {"ms": each.seconds * 1000, "rows": each.rows, "summary": each.summary, "plan": each.plan}
        for each in traces
    ]
