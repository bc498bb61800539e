"""aggregate() and count(): one row about a whole query."""

from collections.abc import Mapping
from typing import Any

from django.db.models.expressions import Col

from resultql.compiler import ir

from .combination import lower_query
from .scope import Scope
from .select import Groups, filtered


class _Outer(Scope):
    """The rows of a query that groups, slices, combines or drops duplicates."""

    def __init__(self, query: Any) -> None:
        super().__init__(query.model)
        query.clear_ordering(force=False)
        self.inner = lower_query(query)
        self.inner.drop_columns()

    def reference(self, node: Any) -> ir.Expr:
        source, alias = (node, None) if isinstance(node, Col) else (node.source, node.refs)
        if getattr(source, "is_summary", False):
            return self.lower(source)  # an earlier aggregate of the same call
        return self.inner.expose(source, alias)

    def counts_rows(self, argument: ir.Expr) -> bool:
        return False


def summarize(query: Any, aggregates: Mapping[str, Any]) -> tuple[Scope, ir.Relation]:
    """The aggregates have been resolved. `query` may be changed."""
    scope = Scope(query.model) if keeps_its_rows(query) else _Outer(query)
    columns = tuple((alias, scope.lower(node)) for alias, node in aggregates.items())
    rows = scope.inner.relation() if isinstance(scope, _Outer) else filtered(scope, query.where)
    return scope, ir.Project(Groups(rows, (), scope).rows, columns)


def keeps_its_rows(query: Any) -> bool:
    grouped = query.group_by is not None or query.where.contains_aggregate
    distinct = query.distinct_fields or (query.distinct and not query.default_cols)
    return not (grouped or distinct or query.is_sliced or query.combinator)
