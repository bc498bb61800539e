"""The `resultql` console script."""
