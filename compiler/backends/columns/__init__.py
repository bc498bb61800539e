"""Columns: pages of tag codes, numbers and text, which each process caches in blocks.

Redis only hands over strings, so no command is long. A row never leaves its page, so a scan meets
each row exactly once however it changes.

stored              what the columns can do for a query, and at what cost
sieve               tests tags and ranges on each block
direct, decoding    plans that need no more than that
scan, loading       plans that hand the rows which passed to DuckDB
searches            remembers which rows DuckDB found a text in
"""

from .direct import Cells
from .scan import Columns

__all__ = ["Cells", "Columns"]
