"""The errors of the compiler and the store, as the ones that Django code catches."""

from django import db

from resultql.compiler.errors import EvaluationError, QueryError, TooSlow
from resultql.storage.errors import BadValue, StoreError

# The first that fits is used.
EQUIVALENTS: dict[type[Exception], type[db.Error]] = {
    EvaluationError: db.DataError,
    TooSlow: db.DataError,
    QueryError: db.NotSupportedError,
    BadValue: db.DataError,
    StoreError: db.OperationalError,
}


class _DatabaseErrors:
    """A context manager. It keeps no state, so one serves every thread."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            for ours, djangos in EQUIVALENTS.items():
                if isinstance(error, ours):
                    raise djangos(str(error)) from error


database_errors = _DatabaseErrors()


def refusal(construct: str, way_round: str) -> db.NotSupportedError:
    return db.NotSupportedError(f"ResultQL does not support {construct}. {way_round}")


def correlated() -> db.NotSupportedError:
    return refusal(
        "correlated subqueries (OuterRef)", "Filter with __in and a subquery that stands alone."
    )
