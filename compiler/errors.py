"""Why a query has no answer."""


class QueryError(Exception):
    pass


class IllTyped(QueryError, TypeError):
    """The operands of a node do not fit it."""


class EvaluationError(QueryError, ValueError):
    """A value has no result, as in a division by zero. SQL calls this a data exception."""


class TooSlow(QueryError):
    """A regular expression ran out of time, as it would in any other plan."""


class TooLarge(QueryError):
    """The query is past one of the limits in `limits.py`."""
