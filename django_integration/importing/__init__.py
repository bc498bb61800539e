"""Copying results in from another backend: two sources, and the loader that they both feed."""
