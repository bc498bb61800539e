"""The cost model's constants. A cost is microseconds of elapsed time.

Each is the slope or intercept of one plan's running time against its size, on loopback with two
ARM cores and Redis 7.0. `python -m benchmarks.regret` forces every candidate of many queries and
prints estimated against measured time for each kind of plan, which shows any constant that is off.
Only their ratios matter.
"""

import math
from collections.abc import Sequence

from .. import ir
from ..semantics.types import Type

ROUND_TRIP = 70.0
NOT_WORTH_PLANNING = 400.0  # looking for a better plan than one this cheap takes longer than it
PATIENCE = 0.3  # the part of a sure plan's cost that is spent on the hope of a cheaper one

# Records, per row
SCAN_KEY = 2.5
FETCH_ROW = 5.0
FETCH_FIELD = 0.55

# Sorted sets
WALK_SET = 25.0  # to start on one set
WALK_ENTRY = 2.6
PROBE_ENTRY = 1.7  # for each set probed
INTERSECT_MEMBER = 0.2  # of the smallest set
RANGE_COUNT = 6.0
CALENDAR_RUN = 12.0
DICTIONARY_VALUE = 1.0
CATCH_UP_ROW = 0.3

# Columns, per row unless said
CELLS_START = 500.0  # per query
COLUMN_LOAD = 0.1  # for the cells, and for each text column
SIFT_ROW = 0.00018  # for each test
GATHER_BLOCK = 4.0  # per block, for each column
RANK_ROW = 0.01
CELL_ROW, CELL_VALUE = 0.5, 0.4  # to decode a row, and each of its values
COLUMN_VALUE = 0.003  # for each column that goes to DuckDB
COLUMN_ID = 1.8
COLUMN_ID_PAGE = 18.0  # per page that ids are looked up in

# DuckDB, per row unless said
SQL_START = 1400.0  # per query
SQL_STEP = 150.0  # per operator
SQL_NODE = 0.0004  # for each node of an expression
SQL_TEXT = 0.02  # for each text column that an expression reads
SQL_GROUP = 0.003  # for each key and measure
SQL_SORT = 0.03
SQL_TOP = 0.002  # to sort when only the first few rows are kept
SQL_ROW, SQL_VALUE = 0.3, 0.3  # to hand a row, and each of its values, to Python

# Key names, per name that a pattern matches
MARKER_READ = 1.5
MARKER_CONFIRM = 3.5

# RediSearch. These are reasoned from the others, not measured.
SEARCH_START = 150.0  # per query sent
SEARCH_HIT = 0.1  # per row that matches
SEARCH_ID = 3.0  # per id returned

# In memory, per row
EVALUATE = 0.5
EVALUATE_NODE = 0.08
SORT_STEP = 0.08
SPOOL_VALUE = 0.4

# Guesses, where nothing is counted
UNKNOWN_ROWS = 100_000
VALUE_SHARE = 0.05
TEST_SHARE = 0.1
EQUAL_TEXT_SHARE = 0.001


def sorting(rows: float) -> float:
    return rows * (EVALUATE + SORT_STEP * math.log2(rows + 2))


def fetching(rows: float, fields: int) -> float:
    return rows * (FETCH_ROW + fields * FETCH_FIELD)


def rows_after(operator: ir.Relation, rows: float) -> float:
    match operator:
        case ir.Limit(_, count, offset):
            return min(max(rows - offset, 0), math.inf if count is None else count)
        case ir.Aggregate(_, ()):
            return 1
        case ir.Aggregate() | ir.Distinct():
            return math.sqrt(rows)
    return rows


def in_memory(operator: ir.Relation, rows: float) -> float:
    if isinstance(operator, ir.Limit):
        return 0
    nodes = sum(expr.size for expr in operator.expressions)
    return rows * (EVALUATE * (1 + _groupings(operator)) + nodes * EVALUATE_NODE)


def in_duckdb(operator: ir.Relation, rows: float) -> float:
    each = SQL_SORT if isinstance(operator, ir.Sort) else SQL_GROUP * _groupings(operator)
    return SQL_STEP + rows * (each + sql_expressions(operator.expressions))


def saved_by_limit(rows: float, kept: int) -> float:
    return max(rows - 10 * kept, 0) * (SQL_SORT - SQL_TOP)


def sql_expressions(exprs: Sequence[ir.Expr]) -> float:
    texts = sum(x.type is Type.TEXT for expr in exprs if expr.depth > 1 for x in expr.columns)
    return sum(expr.size for expr in exprs) * SQL_NODE + texts * SQL_TEXT


def _groupings(operator: ir.Relation) -> int:
    return (
        len(operator.output)
        if isinstance(operator, ir.Aggregate)
        else 2 * isinstance(operator, ir.Distinct)
    )
