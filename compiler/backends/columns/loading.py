"""Giving DuckDB the rows that passed the sieve, in bounded chunks.

DuckDB reads the last chunk in place, which for most queries is the only one. The matching rows of
earlier chunks are set aside in a temporary table, so a table larger than the cache streams through.
Rows whose text is not in the columns are read from their records, and are set aside there too.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched
from typing import Any

from resultql.storage.arrow import Array, Batches
from resultql.storage.batches import bounded, text_size
from resultql.storage.block_batches import Piece, to_arrow
from resultql.storage.blocks import in_order
from resultql.storage.ledger import ADDRESS, KEEP, Window
from resultql.storage.record import Row
from resultql.storage.schema import Kind, Role

from ... import ir
from ...semantics.scalars import meaning
from ...semantics.types import Type
from ..sql.database import execute
from ..sql.statements import Select, aliased
from ..sql.terms import Parameters, Term, Untranslatable
from . import searches, sieve
from .scan import Reading
from .stored import sql_name

LONG_SEARCH = 5000  # rows
RECORD_ROWS = 2000  # how many rows from records are handled at a time
# A query that would give DuckDB more characters of long text than this scans the records instead,
# which holds only a few at a time. That is slow in a large store, so the limit grows with the rows.
LONG_TEXT, LONG_TEXT_FOR_EACH_ROW = 4 * 2**20, 32


class Loader:
    def __init__(self, reading: Reading, connection: Any) -> None:
        self._reading, self._connection, stored = reading, connection, reading.stored
        self._statistics, self._fields = stored.statistics, stored.fields(reading.names)
        # Each block has positions of its own for a tag's values. These codes are the whole query's.
        self._codes = {x.alias: dict[str | None, int]() for x in self._fields if x.role is Role.TAG}
        dates = (x for x in self._fields if x.role is Role.NUMBER and x.kind is Kind.TIMESTAMP)
        self._bounds = {date.alias: list[Window]() for date in dates}
        self._any_set_aside = False

    def load(self) -> tuple[Select, Batches]:
        chunk, omitted, size = list[Piece](), list[int](), 0
        texts = [x.alias for x in self._fields if x.has_text_column]
        for piece in sieve.pieces(self._statistics, self._reading.stored.sifted, self._fields):
            size += piece.block.cells.nbytes
            for column in map(piece.block.texts.__getitem__, texts):
                size += column.nbytes
                if len(column.omitted):
                    piece, left = piece.without(column.omitted)
                    omitted += piece.block.addresses(left).tolist()
            chunk.append(piece)
            if size > self._statistics.table.config.column_cache_bytes:
                self._note_values(chunk)
                select, batches = self._matching(chunk)
                self._set_aside(self._kept(select)[0], select.parameters, batches)
                chunk, size = [], 0
        self._note_values(chunk)
        room = LONG_TEXT + LONG_TEXT_FOR_EACH_ROW * self._statistics.rows
        for records in bounded(self._from_records(omitted), RECORD_ROWS, text_size):
            if (room := room - sum(map(text_size, records))) < 0:
                raise Untranslatable
            self._set_rows_aside(records)
        select, batches = self._matching(chunk)
        if self._any_set_aside:
            rows, columns = self._kept(select)
            ties = (columns.pop("").sql,) if select.ties else ()
            source = f"({rows} UNION ALL FROM set_aside)"
            select = replace(select, columns=columns, source=source, ties=ties)
        return select, batches

    def _note_values(self, chunk: Sequence[Piece]) -> None:
        """Codes that follow the order of their values need no further lookup to be sorted."""
        for alias, codes in self._codes.items():
            dictionaries = {piece.block.tags[alias].dictionary for piece in chunk}
            for value in in_order(frozenset({None}).union(*(x.values for x in dictionaries))):
                codes.setdefault(value, len(codes))
        for alias, bounds in self._bounds.items():
            bounds += [piece.block.cells.numbers[alias].bounds for piece in chunk]

    def _matching(self, chunk: Sequence[Piece]) -> tuple[Select, Batches]:
        """A long search is a statement of its own, so that its findings can be kept."""
        reading = self._reading
        if not reading.searches or sum(piece.size for piece in chunk) < LONG_SEARCH:
            return self._batched(chunk, reading)
        chunk = searches.passing(chunk, reading.tests, self._search)
        return self._batched(chunk, replace(reading, tests=ir.And(())))

    def _search(self, chunk: Sequence[Piece]) -> Array:
        bare = replace(self._reading, columns=frozenset(), look_up_ids=False, addressed=True)
        select, batches = self._batched(chunk, bare)
        statement = f"SELECT {ADDRESS} FROM {select.source}"
        execute(self._connection, statement, select.parameters, batches)
        found: Array = self._connection.fetchnumpy()[ADDRESS]
        return found

    def _batched(self, chunk: Sequence[Piece], reading: Reading) -> tuple[Select, Batches]:
        named = {sql_name(field.alias): field for field in reading.stored.fields(reading.names)}
        batches = to_arrow(chunk, named, self._codes, reading.addressed or not named)
        found = {x: Term(sql_name(x), list(codes)) for x, codes in self._codes.items()}
        for alias, bounds in self._bounds.items():
            lows, highs = zip(*bounds, self._statistics.dates, strict=True)
            found[alias] = Term(sql_name(alias), span=(min(lows), max(highs)))
        return reading.select(found, masked=KEEP in batches.names), batches

    @staticmethod
    def _kept(select: Select) -> tuple[str, dict[str, Term]]:
        """A statement for what is set aside: the scan's columns, and then any address."""
        wide = {  # A later chunk may have more codes.
            name: term._replace(sql=f"{term.sql}::INTEGER") if term.values else term
            for name, term in select.columns.items()
        }
        listed, columns = aliased({**wide, **({"": Term(ADDRESS)} if select.ties else {})})
        return f"SELECT {listed} FROM {select.source}", columns

    def _from_records(self, addresses: Sequence[int]) -> Iterator[Row]:
        """Those of the rows that match, each with its address."""
        table, reading = self._statistics.table, self._reading
        tests = ir.And((*reading.stored.sifted_tests, reading.tests))
        names = tuple(sorted(reading.names | ir.names_read([tests])))
        for some in batched(addresses, RECORD_ROWS):
            ids = dict(zip(sieve.reader(self._statistics).ids(some), some, strict=True))
            for row in filter(meaning(tests), table.read([x for x in ids if x is not None], names)):
                yield {x: row[x] for x in reading.given} | {"": ids[row[table.schema.key]]}

    def _set_rows_aside(self, rows: list[Row]) -> None:
        parameters, arrays, reading = Parameters(), [], self._reading
        for field in map(self._statistics.schema.by_name.__getitem__, reading.given):
            values, kind = [row[field.name] for row in rows], Type[field.kind.name]
            if (codes := self._codes.get(field.alias)) is not None:
                values, kind = [codes.setdefault(x, len(codes)) for x in values], Type.INTEGER
            arrays.append(parameters.array(values, kind))
        addresses = parameters.array([row[""] for row in rows], Type.INTEGER)
        arrays += [addresses] * (reading.look_up_ids + reading.addressed)
        listed = ", ".join(f"unnest({each})" for each in arrays)
        self._set_aside(f"SELECT {listed or f'unnest({addresses}) > 0'}", parameters, None)

    def _set_aside(self, rows: str, parameters: Parameters, batches: Batches | None) -> None:
        into = "INSERT INTO set_aside" if self._any_set_aside else "CREATE TEMP TABLE set_aside AS"
        execute(self._connection, f"{into} {rows}", parameters, batches)
        self._any_set_aside = True
