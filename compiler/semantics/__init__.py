"""What a query means: types, functions, the calendar, aggregates and the reference evaluator."""
