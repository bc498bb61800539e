"""The largest query that is answered. Anything larger raises `TooLarge`."""

MAX_IN_VALUES = 1_000_000
MAX_DEPTH = 100
MAX_SORTED_ROWS = 2_000_000
