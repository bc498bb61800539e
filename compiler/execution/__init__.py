"""Running a plan: the physical operators that every backend shares, and EXPLAIN."""
