"""The cost model's constants. A cost is microseconds of elapsed time.

Each is the slope or intercept of one plan's running time against its size, on loopback with two
ARM cores and Redis 7.0. `python -m benchmarks.regret` forces every candidate of many queries and
prints estimated against measured time for each kind of plan, which shows any constant that is off.
Only their ratios matter.
"""

import math

ROUND_TRIP = 70.0
NOT_WORTH_PLANNING = 250.0  # looking for a better plan than one this cheap takes longer than it

# Records, per row
SCAN_KEY = 1.5
FETCH_ROW = 5.0
FETCH_FIELD = 0.55

# Sorted sets
WALK_SET = 25.0  # to start on one set
WALK_ENTRY = 2.6
PROBE_ENTRY = 1.7  # for each set probed
INTERSECT_MEMBER = 0.25  # of the smallest set
RANGE_COUNT = 4.0
CALENDAR_RUN = 12.0
DICTIONARY_VALUE = 1.0

# Columns, per row unless said
COLUMN_START = 250.0  # per query
COLUMN_BLOCK = 6.0  # per block
COLUMN_LOAD = 0.1  # when not cached
COLUMN_SORT_START = 400.0  # per query
COLUMN_TEST = 0.0007
COLUMN_COMPUTE = 0.008
COLUMN_ORDER = 0.012
COLUMN_GROUP = 0.008
COLUMN_ID = 1.0
COLUMN_ID_PAGE = 18.0  # per page that ids are read from
TEXT_FIND = 0.07
TEXT_EVALUATE = 1.2
# Loaded columns serve later queries too, so a query is charged only this part of loading them.
LOAD_CHARGED = 0.25

# Key names, per name that a pattern matches
MARKER_READ = 1.5
MARKER_CONFIRM = 3.5

# RediSearch. These are reasoned from the others, not measured.
SEARCH_START = 150.0  # per query sent
SEARCH_HIT = 0.1  # per row that matches
SEARCH_ID = 3.0  # per id returned

# In memory, per row
EVALUATE = 0.5
SORT_STEP = 0.08

# Guesses, where nothing is counted
UNKNOWN_ROWS = 100_000
VALUE_SHARE = 0.05
TEST_SHARE = 0.1
EQUAL_TEXT_SHARE = 0.001


def sorting(rows: float) -> float:
    return rows * (EVALUATE + SORT_STEP * math.log2(rows + 2))
