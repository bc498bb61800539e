"""From a query that Django has resolved to the IR.

`select` lowers whole queries. Each other module that is imported here adds rules to `scope.RULES`,
one for each class of Django's expressions.
"""

from . import dates, expressions, functions, lookups, measures, subqueries
from .expressions import Search
from .scope import Scope
from .select import Select, summarize

__all__ = [
    "Scope",
    "Search",
    "Select",
    "dates",
    "expressions",
    "functions",
    "lookups",
    "measures",
    "subqueries",
    "summarize",
]
