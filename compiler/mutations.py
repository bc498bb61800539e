"""UPDATE and DELETE: find the rows by a query, then change each only if it still matches."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import batched

from resultql.storage.changes import Change, if_version
from resultql.storage.record import Row
from resultql.storage.schema import VERSION
from resultql.storage.store import Store
from resultql.storage.table import Table

from . import engine, ir
from .semantics.scalars import meaning

BATCH = 500


def update(store: Store, table: Table, where: ir.Expr, values: Mapping[str, ir.Expr]) -> int:
    """Returns how many rows were changed. Each is changed once, from its latest values."""
    key, fields = table.schema.key, _fields(where, *values.values())
    assignments = {name: meaning(expr) for name, expr in values.items()}
    # The ids come first, since a changed row could move ahead of the search and be met again.
    ids = [row[key] for row in _matching(store, table, where, ())]
    changed = 0
    for pending in map(list, batched(ids, BATCH)):
        while rows := _still_matching(table, where, pending, fields):
            changes = [
                Change(
                    row[key],
                    {name: value(row) for name, value in assignments.items()},
                    if_version(row[VERSION.name]),
                )
                for row in rows
            ]
            outcomes = table.write_many(changes)
            pending = [each.id for each, done in zip(changes, outcomes, strict=True) if not done]
            changed += len(changes) - len(pending)
    return changed


def delete(store: Store, table: Table, where: ir.Expr) -> int:
    """Returns how many rows were removed. Memory does not grow with their number."""
    key, fields = table.schema.key, _fields(where)
    removed = 0
    for rows in map(list, batched(_matching(store, table, where, (VERSION.name,)), BATCH)):
        while rows:
            versions = {row[key]: row[VERSION.name] for row in rows}
            gone = table.remove_versions(versions)
            removed += len(gone)
            rows = _still_matching(table, where, list(versions.keys() - gone), fields)
    return removed


def _matching(store: Store, table: Table, where: ir.Expr, fields: Sequence[str]) -> Iterator[Row]:
    scan = ir.Scan(table.schema)
    columns = tuple((name, scan.column(name)) for name in (table.schema.key, *fields))
    return engine.stream(store, ir.Project(ir.Filter(scan, where), columns))


def _still_matching(
    table: Table, where: ir.Expr, ids: Sequence[str], fields: tuple[str, ...]
) -> list[Row]:
    return list(filter(meaning(where), table.get_many(ids, fields).values()))


def _fields(*exprs: ir.Expr) -> tuple[str, ...]:
    return tuple(sorted({column.name for expr in exprs for column in expr.columns}))
