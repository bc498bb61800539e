"""What the integrations call: run a query, or explain it."""

from collections.abc import Iterator

from resultql.storage.record import Row, to_text
from resultql.storage.store import Store
from resultql.storage.table import Table

from . import evaluator, ir


def _rows(table: Table) -> Iterator[Row]:
    for partition in table.partitions:
        for ids in table.scan(partition, partition.records):
            yield from table.get_many([to_text(id) for id in ids]).values()


def execute(store: Store, query: ir.Relation) -> list[Row]:
    return (
        evaluator.evaluate(query, {name: _rows(table) for name, table in store.tables.items()})
        if not isinstance(query, ir.Combine)
        else evaluator.evaluate(
            query, {name: list(_rows(table)) for name, table in store.tables.items()}
        )
    )


def stream(store: Store, query: ir.Relation) -> Iterator[Row]:
    yield from execute(store, query)
