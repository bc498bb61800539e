"""Constants, operators, choices and casts, and the expression that carries a text query."""

from typing import Any

from django.db import models
from django.db.models import expressions as django
from django.db.models.functions import Cast, Coalesce, NullIf

from resultql.compiler import ir
from resultql.compiler.semantics import functions
from resultql.compiler.semantics.types import NUMBERS, Function, Type

from ..errors import refusal
from ..zones import active_zone
from .coercion import MOMENTS, compare, convert, literal, unify
from .scope import Scope, lowers

OPERATORS: dict[str, Function] = {
    django.Combinable.ADD: functions.ADD,
    django.Combinable.SUB: functions.SUBTRACT,
    django.Combinable.MUL: functions.MULTIPLY,
    django.Combinable.DIV: functions.DIVIDE,
    django.Combinable.MOD: functions.REMAINDER,
    django.Combinable.POW: functions.POWER,
    django.Combinable.BITAND: functions.BIT_AND,
    django.Combinable.BITOR: functions.BIT_OR,
    django.Combinable.BITXOR: functions.BIT_XOR,
    django.Combinable.BITLEFTSHIFT: functions.SHIFT_LEFT,
    django.Combinable.BITRIGHTSHIFT: functions.SHIFT_RIGHT,
}
# The first that fits is used: a DateTimeField is a DateField too.
FIELD_TYPES: dict[type, Type] = {
    models.CharField: Type.TEXT,
    models.TextField: Type.TEXT,
    models.DateTimeField: Type.TIMESTAMP,
    models.IntegerField: Type.INTEGER,
    models.FloatField: Type.REAL,
    models.DecimalField: Type.DECIMAL,
    models.BooleanField: Type.BOOLEAN,
    models.DateField: Type.DATE,
    models.TimeField: Type.TIME,
    models.DurationField: Type.DURATION,
}


class Search(django.Expression):
    """A text query as a condition. Like `Now()`, it reads the clock each time that it runs."""

    output_field = models.BooleanField()

    def __init__(self, text: str) -> None:
        super().__init__()
        self.text = text

    def __repr__(self) -> str:
        return f"Search({self.text!r})"


@lowers(Search)
def _search(scope: Scope, node: Search) -> ir.Expr:
    from resultql.celery_integration.search import predicate  # so that workers do not load Lark

    return predicate(node.text, scope.scan, zone=active_zone(), now=scope.now)


@lowers(django.Value)
def _value(scope: Scope, node: Any) -> ir.Expr:
    field = node._output_field_or_none
    return literal(node.value if field is None else field.get_prep_value(node.value))


@lowers(django.Star)
def _star(scope: Scope, node: Any) -> ir.Expr:
    return ir.TRUE


@lowers(django.ExpressionWrapper)
def _wrapper(scope: Scope, node: Any) -> ir.Expr:
    return scope.lower(node.expression)


def _arithmetic(function: Function, operands: list[ir.Expr]) -> ir.Expr:
    types = {operand.type for operand in operands}
    if types <= set(NUMBERS) or types <= set(MOMENTS):
        operands = unify(operands)
    elif Type.DURATION in types:
        wider = {Type.DATE: Type.LOCAL, Type.DECIMAL: Type.REAL}
        operands = [convert(each, wider.get(each.type, each.type)) for each in operands]
    return ir.Call(function, tuple(operands))


@lowers(django.CombinedExpression, django.DurationExpression, django.TemporalSubtraction)
def _operator(scope: Scope, node: Any) -> ir.Expr:
    return _arithmetic(OPERATORS[node.connector], scope.arguments(node))


@lowers(django.Case)
def _case(scope: Scope, node: Any) -> ir.Expr:
    conditions = [scope.lower(when.condition) for when in node.cases]
    results = [scope.lower(when.result) for when in node.cases]
    *values, default = unify([*results, scope.lower(node.default)])
    return ir.Case(tuple(zip(conditions, values, strict=True)), default)


@lowers(Coalesce)
def _coalesce(scope: Scope, node: Any) -> ir.Expr:
    *values, last = unify(scope.arguments(node))
    return ir.Case(tuple((ir.Not(ir.IsNull(value)), value) for value in values), last)


@lowers(NullIf)
def _null_if(scope: Scope, node: Any) -> ir.Expr:
    value, unwanted = scope.arguments(node)
    return ir.Case(((compare(ir.Op.EQ, value, unwanted), ir.Literal(None)),), value)


def _type_of(field: Any) -> Type:
    for kind, held in FIELD_TYPES.items():
        if isinstance(field, kind):
            return held
    raise refusal(f"a Cast to {type(field).__name__}", "Convert the value in Python.")


@lowers(Cast)
def _cast(scope: Scope, node: Any) -> ir.Expr:
    field = node.output_field
    value = convert(scope.arguments(node)[0], _type_of(field))
    if isinstance(field, models.CharField) and field.max_length:
        return ir.Call(functions.LEFT, (value, ir.Literal(field.max_length)))
    if isinstance(field, models.DecimalField) and field.decimal_places is not None:
        return ir.Call(functions.ROUND, (value, ir.Literal(field.decimal_places)))
    return value


@lowers(django.Window)
def _window(scope: Scope, node: Any) -> ir.Expr:
    raise refusal(
        "window functions", "Use values().annotate(), or distinct(*fields) for one row of each."
    )


@lowers(django.RawSQL)
def _raw_sql(scope: Scope, node: Any) -> ir.Expr:
    raise refusal("RawSQL", "Use Django's built-in lookups and functions.")
