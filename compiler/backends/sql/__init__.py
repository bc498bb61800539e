"""The IR as SQL, and DuckDB to run it.

A translation is exact, or it does not exist. Where DuckDB would treat some value differently from
the reference evaluator, the SQL raises an error on meeting it. Any error from DuckDB makes the
engine plan the query again without it, and the evaluator then gives the answer or its own error.
"""
