"""UPDATE and DELETE: find the rows by a query, then change each only if it still matches."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched

from resultql.storage.batches import bounded, text_size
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
    # The search ends first, since a changed row could move ahead of it and be met again.
    versions = {x[key]: x[VERSION.name] for x in _matching(store, table, where, (VERSION.name,))}
    rows: Iterable[Row]
    if _fields(*values.values()):
        rows = _still_matching(table, where, versions, fields)
    else:  # A row matches for as long as it has the same version, so it need not be read again.
        rows = ({key: id, VERSION.name: version} for id, version in versions.items())
    changed = 0
    while True:
        changes = (
            Change(
                row[key],
                {name: value(row) for name, value in assignments.items()},
                if_version(row[VERSION.name]),
            )
            for row in rows
        )
        overtaken: list[str] = []  # the rows that another writer changed in between
        for batch in bounded(changes, BATCH, lambda change: text_size(change.values)):
            outcomes = table.write_many(batch)
            overtaken += (each.id for each, done in zip(batch, outcomes, strict=True) if not done)
            changed += sum(map(bool, outcomes))
        if not overtaken:
            return changed
        rows = _still_matching(table, where, overtaken, fields)


def delete(store: Store, table: Table, where: ir.Expr) -> int:
    """Returns how many rows were removed. Memory does not grow with their number."""
    key, fields = table.schema.key, _fields(where)
    removed = 0
    for rows in batched(_matching(store, table, where, (VERSION.name,)), BATCH):
        versions = {row[key]: row[VERSION.name] for row in rows}
        while versions:
            gone = table.remove_versions(versions)
            removed += len(gone)
            changed = _still_matching(table, where, versions.keys() - gone, fields)
            versions = {row[key]: row[VERSION.name] for row in changed}
    return removed


def _matching(store: Store, table: Table, where: ir.Expr, fields: Sequence[str]) -> Iterator[Row]:
    scan = ir.Scan(table.schema)
    columns = tuple((name, scan.column(name)) for name in (table.schema.key, *fields))
    return engine.stream(store, ir.Project(ir.Filter(scan, where), columns))


def _still_matching(
    table: Table, where: ir.Expr, ids: Iterable[str], fields: tuple[str, ...]
) -> Iterator[Row]:
    """Nothing is read ahead, since the older a version is, the likelier it is to be refused."""
    return filter(meaning(where), table.read(ids, fields, first=BATCH))


def _fields(*exprs: ir.Expr) -> tuple[str, ...]:
    return tuple(sorted({column.name for expr in exprs for column in expr.columns}))
