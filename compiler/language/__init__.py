"""The text query language: text ─ parse → syntax tree ─ lower → a predicate of the IR."""

from .errors import SearchError

__all__ = ["SearchError"]
