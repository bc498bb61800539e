"""ResultQL's plans for the templates: what they did, and whether a better one was passed over."""

from collections.abc import Iterator

from resultql.compiler import engine, ir
from resultql.django_integration.conf import get_store

from .. import regret
from ..internals import captured_queries
from ..time_limit import CutOff, time_limit
from .queries import Query, Template
from .stores import Stores


def explain(stores: Stores, query: Query, timeout: float) -> str:
    """The plans with their actual rows and times. A subquery or a page's count has its own."""
    relations = _relations(stores, query, timeout)
    plans = (engine.explain(get_store(), each, analyze=True, verbose=True) for each in relations)
    return "\n".join(plans) or "There is no plan: the query was cut off, or needs none."


def comparisons(
    stores: Stores, templates: list[Template], timeout: float
) -> Iterator[regret.Comparison]:
    """For each template, the comparison of plans for the part of it that was planned worst."""
    for template in templates:
        query = template.query("warm 0", stores.samples)
        label = f"[{template.label}] {query}"
        relations = _relations(stores, query, timeout)
        if parts := [regret.compare(get_store(), relation, label) for relation in relations]:
            yield max(parts, key=lambda part: part.regret)


def _relations(stores: Stores, query: Query, timeout: float) -> list[ir.Relation]:
    """Run the query to see what it asks of the engine. One that is cut off gives nothing."""
    try:
        with captured_queries() as relations, time_limit(timeout):
            query.bind(stores.ours.model)()
    except CutOff:
        print(f"Left out, because it takes over {timeout:g} s: {query}")
        return []
    return relations
