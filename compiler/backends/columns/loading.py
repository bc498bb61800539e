"""Running a column scan: choosing the blocks, and giving them to DuckDB in bounded chunks.

DuckDB reads the last chunk in place, which for most queries is the only one. The matching rows of
earlier chunks are set aside in a temporary table, so a table larger than the cache streams through.
Rows whose text is not in the columns are read from their records, and are set aside there too.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, reduce
from itertools import batched
from typing import Any

import nanoarrow as na
import numpy as np
from nanoarrow.c_array_stream import CArrayStream

from resultql.storage import ledger
from resultql.storage.batches import bounded, text_size
from resultql.storage.block_reader import BlockReader, overlap
from resultql.storage.blocks import INT64, TEXT, Array, ArrowArray, Block, record_batch, to_arrow
from resultql.storage.record import Row
from resultql.storage.schema import Field, Role

from ... import ir
from ...errors import EvaluationError
from ...semantics.scalars import meaning
from ...semantics.types import Type
from ..sql.statements import Select
from ..sql.terms import Parameters, Untranslatable
from .scan import Reading
from .stored import ADDRESS, KEEP, sql_name

RECORD_ROWS = 2000  # how many rows from records are handled at a time

type Mask = Array | None  # None keeps every row of a block


class Loader:
    def __init__(self, reading: Reading, connection: Any) -> None:
        self._reading, self._connection, stored = reading, connection, reading.stored
        self._statistics, self._fields = stored.statistics, stored.fields(reading.names)
        self._intervals = {each.field.alias: (each.low, each.high) for each in reading.intervals}
        self._tag_tests = [
            (x.alias, _on_values(test, x)) for test in reading.tests if (x := stored.tag_of(test))
        ]
        # Each block has codes of its own for a tag's values. These are the whole query's.
        self._codes: dict[str, dict[str | None, int]] = defaultdict(dict)
        self._any_set_aside = False

    def load(self) -> Select:
        chunk: list[tuple[Block, Mask]] = []
        omitted, size = list[int](), 0
        for block, mask in self._blocks():
            texts = [block.texts[x.alias] for x in self._fields if x.alias in block.texts]
            if len(rows := np.concatenate([[], *(x.omitted for x in texts)]).astype(int)):
                mask = np.ones(block.cells.size, bool) if mask is None else mask
                omitted += block.cells.addresses[np.unique(rows[mask[rows]])].tolist()
                mask[rows] = False
            chunk.append((block, mask))
            size += block.cells.nbytes + sum(each.nbytes for each in texts)
            if size > self._statistics.table.config.column_cache_bytes:
                select = self._registered(chunk)
                self._set_aside(select.source, select.parameters)
                chunk, size = [], 0
        self._add_codes(block for block, _ in chunk)
        for records in bounded(self._from_records(omitted), RECORD_ROWS, text_size):
            self._set_rows_aside(records)
        select = self._registered(chunk)
        if self._any_set_aside:
            return replace(select, source=f"({select.source} UNION ALL FROM set_aside)")
        return select

    def _blocks(self) -> Iterator[tuple[Block, Mask]]:
        """Tags and bounds are tested first, so a block that they rule out costs no text."""
        statistics, wanted = self._statistics, [field.alias for field in self._fields]
        reader, masks = BlockReader(statistics.table, statistics.ledgers), {}
        window = self._intervals.get(statistics.schema.by_name[statistics.schema.order].alias)
        tags = [alias for alias, _ in self._tag_tests]

        def may_match(block: Block) -> bool:
            masks[block.cells] = mask = self._mask(block)
            return mask is None or bool(mask.any())

        first = tags if tags or len(self._intervals) > bool(window) else wanted
        candidates = filter(may_match, reader.blocks(window, first, later=wanted))
        for block in reader.widened(candidates, tags + wanted):
            if block.cells in masks or may_match(block):  # It may have been read anew.
                yield block, masks.pop(block.cells)

    def _mask(self, block: Block) -> Mask:
        cells, masks = block.cells, []
        if not all(overlap(cells.numbers[x].bounds, each) for x, each in self._intervals.items()):
            return np.zeros(0, bool)
        if cells.first_deadline < (now := self._statistics.census[block.keys.partition.number].now):
            masks.append(cells.deadlines >= now)
        for alias, test in self._tag_tests:
            verdicts, positions = (
                list(map(test, block.tags[alias].values)),
                block.tags[alias].positions,
            )
            if verdicts.count(True) == 1:  # One comparison is many times quicker than a lookup.
                masks.append(positions == verdicts.index(True))
            elif not all(verdicts):
                masks.append(np.array(verdicts).take(positions))
        return reduce(np.logical_and, masks) if masks else None

    def _add_codes(self, blocks: Iterable[Block]) -> None:
        """Codes that follow the order of their values need no further lookup to be sorted."""
        blocks = list(blocks)
        for field in self._fields:
            if field.role is Role.TAG:
                values = {value for block in blocks for value in block.tags[field.alias].values}
                for value in [*sorted(x for x in values if x is not None), None]:
                    self._code(field, value)

    def _code(self, tag: Field, value: str | None) -> int:
        codes = self._codes[tag.alias]
        return codes.setdefault(value, len(codes))

    def _registered(self, chunk: Sequence[tuple[Block, Mask]]) -> Select:
        self._add_codes(block for block, _ in chunk)
        masked = any(mask is not None for _, mask in chunk)
        kinds = {Role.TAG: na.int32(), Role.NUMBER: INT64}
        types = {sql_name(field.alias): kinds.get(field.role, TEXT) for field in self._fields}
        schema = na.c_schema(
            na.struct(types | {ADDRESS: INT64} | ({KEEP: na.uint8()} if masked else {}))
        )
        batches = []
        for block, mask in chunk:
            arrays = [
                *(self._array(block, field) for field in self._fields),
                block.cells.address_array,
            ]
            if masked:
                arrays.append(
                    to_arrow(
                        (np.ones(block.cells.size, bool) if mask is None else mask).view(np.uint8)
                    )
                )
            batches.append(record_batch(schema, block.cells.size, arrays))
        self._connection.register("blocks", _Batches(schema, batches))
        return self._reading.select({x: list(codes) for x, codes in self._codes.items()}, masked)

    def _array(self, block: Block, field: Field) -> ArrowArray:
        if field.role is Role.TAG:
            column, codes = block.tags[field.alias], self._codes[field.alias]
            return to_arrow(
                np.array([codes[x] for x in column.values], np.int32).take(column.positions)
            )
        columns = block.cells.numbers if field.role is Role.NUMBER else block.texts
        return columns[field.alias].array

    def _from_records(self, addresses: Sequence[int]) -> Iterator[Row]:
        """Those of the rows that match, each with its address."""
        table, reading = self._statistics.table, self._reading
        matches = meaning(ir.And(tuple(reading.tests)))
        names = tuple(sorted(reading.names | ir.names_read(reading.tests)))
        for some in batched(addresses, RECORD_ROWS):
            ids = dict(zip(ledger.ids_at(table, self._statistics.ledgers, some), some, strict=True))
            for row in filter(matches, table.read([x for x in ids if x is not None], names)):
                yield row | {"": ids[row[table.schema.key]]}

    def _set_rows_aside(self, rows: list[Row]) -> None:
        parameters, arrays = Parameters(), []
        for field in map(self._statistics.schema.by_name.__getitem__, self._reading.given):
            values, kind = [row[field.name] for row in rows], Type[field.kind.name]
            if field.role is Role.TAG:
                values, kind = [self._code(field, value) for value in values], Type.INTEGER
            arrays.append(parameters.array(values, kind))
        arrays.append(parameters.array([row[""] for row in rows], Type.INTEGER))
        self._set_aside(f"SELECT {', '.join(f'unnest({each})' for each in arrays)}", parameters)

    def _set_aside(self, rows: str, parameters: Parameters) -> None:
        into = "INSERT INTO set_aside" if self._any_set_aside else "CREATE TEMP TABLE set_aside AS"
        self._connection.execute(f"{into} {rows}", parameters.of(rows))
        self._any_set_aside = True


class _Batches:
    """An Arrow stream that can be read more than once, as DuckDB may do to bind a statement."""

    def __init__(self, schema: Any, batches: list[ArrowArray]) -> None:
        self._schema, self._batches = schema, batches

    def __arrow_c_schema__(self) -> Any:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        stream = CArrayStream.from_c_arrays(self._batches, self._schema, validate=False)
        return stream.__arrow_c_stream__()


def _on_values(test: ir.Expr, tag: Field) -> Callable[[str | None], bool]:
    evaluate = meaning(test)

    @cache
    def verdict(value: str | None) -> bool:
        try:
            return evaluate({tag.name: value}) is True
        except EvaluationError:  # perhaps on a value that the rest of the filter rules out
            raise Untranslatable from None

    return verdict
