"""From a query that Django has resolved to the IR.

clauses                         reads Django's Query
select, combination, summary    build relations from its clauses
scope                           lowers an expression, by a rule for each of Django's classes
lookups, expressions, functions, dates, measures, subqueries    hold those rules
coercion                        adds the conversions that SQL leaves unsaid
"""

from . import dates, functions, lookups, measures  # noqa: F401 (importing them adds their rules)
from .combination import lower_query
from .expressions import Search
from .scope import Scope
from .summary import summarize

__all__ = ["Scope", "Search", "lower_query", "summarize"]
