"""What an expression is lowered against, and the table of rules that lower it."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache, cached_property
from typing import Any

from django.db.models.expressions import Col, Ref

from resultql.compiler import ir
from resultql.storage.schema import Schema

from ..conf import get_store
from ..errors import correlated, refusal
from ..fields import KeyAlias

type Rule = Callable[[Scope, Any], ir.Expr]

# By exact class: a subclass may write any SQL, so its parent's meaning cannot be assumed.
RULES: dict[type, Rule] = {}


def lowers[R: Rule](*classes: type) -> Callable[[R], R]:
    def register(rule: R) -> R:
        RULES.update(dict.fromkeys(classes, rule))
        return rule

    return register


@cache
def _scan(schema: Schema) -> ir.Scan:
    return ir.Scan(schema)


class Scope:
    """The rows of one model's table, for the length of one statement."""

    def __init__(self, model: Any) -> None:
        self.model = model._meta.concrete_model
        if self.model._meta.parents:
            raise refusal("multi-table inheritance", f"Make {model.__name__} a proxy model.")
        self.store = get_store()
        self.table = self.store.tables[model._table_name]
        self.scan = _scan(self.table.schema)
        self.measures: dict[ir.Measure, ir.Column] = {}
        self.subqueries: dict[object, tuple[Any, list[Any]]] = {}  # so that each runs once

    @cached_property
    def now(self) -> datetime:
        return datetime.now(UTC)

    @property
    def key(self) -> ir.Expr:
        return self.scan.output[self.table.schema.key]

    def lower(self, node: Any) -> ir.Expr:
        if (rule := RULES.get(type(node))) is None:
            raise refusal(
                f"{type(node).__name__} in a query",
                "Use Django's built-in lookups and functions, or compute it in Python.",
            )
        if (extra := getattr(node, "extra", None)) and extra.keys() & _SQL_OPTIONS:
            raise refusal(f"{type(node).__name__} with its own SQL", "Compute it in Python.")
        return rule(self, node)

    def arguments(self, node: Any) -> list[ir.Expr]:
        return [self.lower(source) for source in node.get_source_expressions()]

    def reference(self, node: Any) -> ir.Expr:
        """A field or an annotation."""
        if isinstance(node, Ref):
            return self.lower(node.get_source_expressions()[0])
        field = node.target
        if field.model is not self.model:
            raise correlated()
        return self.key if isinstance(field, KeyAlias) else self.scan.column(field.name)

    def counts_rows(self, argument: ir.Expr) -> bool:
        """Whether each row has a value of its own, so that the values need not be read."""
        return argument == self.key

    def measure(self, measure: ir.Measure) -> ir.Column:
        """The column in which the Aggregate beneath will give this measure."""
        name = f"{measure.fold.value}#{len(self.measures) + 1}"
        return self.measures.setdefault(measure, ir.Column(name, measure.type))


_SQL_OPTIONS = {"function", "template", "arg_joiner"}


@lowers(Col, Ref)
def _reference(scope: Scope, node: Any) -> ir.Expr:
    return scope.reference(node)


def is_id(node: Any) -> bool:
    if isinstance(node, Ref):
        return is_id(node.get_source_expressions()[0])
    return isinstance(node, Col) and isinstance(node.target, KeyAlias)


def require_order(*nodes: Any) -> None:
    """Code that compares ids expects them to count upwards, which these do not."""
    if any(map(is_id, nodes)):
        raise refusal(
            "ranges, Min or Max on id",
            "Use date_created for order of creation, or pk to compare ids as text.",
        )
