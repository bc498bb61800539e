"""The ways of reading a table. A driver is the set of them that the planner may use."""
