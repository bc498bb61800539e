"""Generated ORM queries, timed on ResultQL and on PostgreSQL. See `__main__`."""
