"""From the engine's rows to the values that Django would give."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import partial
from operator import itemgetter
from typing import Any

from django.conf import settings
from django.db.models import DateTimeField
from django.db.models.expressions import Col
from django.db.models.functions.datetime import TruncBase

from resultql.compiler import ir
from resultql.compiler.semantics.types import Type
from resultql.storage.record import Row

from .zones import active_zone, to_naive


def as_tuples(
    rows: Iterable[Row], relation: ir.Relation, nodes: Iterable[Any]
) -> Iterable[tuple[Any, ...]]:
    """`nodes` are Django's expressions for the relation's columns."""
    names = list(relation.output)
    pick = itemgetter(*names) if len(names) > 1 else lambda row: (row[names[0]],)
    naive = not settings.USE_TZ
    steps = [
        (at, step)
        for at, (node, column) in enumerate(zip(nodes, relation.output.values(), strict=False))
        if naive or type(node) is not Col
        for step in _steps(node, column.type)
    ]

    def converted(row: Row) -> tuple[Any, ...]:
        values = list(pick(row))
        for at, step in steps:
            if values[at] is not None:
                values[at] = step(values[at])
        return tuple(values)

    return map(converted if steps else pick, rows)


def as_values(record: Row, fields: Iterable[Any]) -> Row:
    values = {field.name: record[field.name] for field in fields}
    if settings.USE_TZ:
        return values
    return {name: to_naive(v) if isinstance(v, datetime) else v for name, v in values.items()}


def _steps(node: Any, held: Type) -> Iterator[Callable[[Any], Any]]:
    """Not `get_db_converters`, which needs a connection and undoes that database's spellings."""
    if held is Type.TIMESTAMP and not settings.USE_TZ:
        yield to_naive
    if not isinstance(node, TruncBase):
        for owner, name in ((node, "convert_value"), (node.output_field, "from_db_value")):
            if convert := getattr(owner, name, None):
                yield partial(_apply, convert, node)
    elif not isinstance(node.output_field, DateTimeField):
        if held in (Type.LOCAL, Type.TIMESTAMP):
            yield datetime.date
    elif settings.USE_TZ:
        yield partial(datetime.replace, tzinfo=active_zone(node.tzinfo))


def _apply(convert: Callable[..., Any], node: Any, value: Any) -> Any:
    return convert(value, node, None)
