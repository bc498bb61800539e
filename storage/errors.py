"""What can go wrong between a caller and the store. No message holds a password."""


class StoreError(Exception):
    """The store could not do what was asked."""


class ConfigError(StoreError, ValueError):
    """One or more settings are wrong. Each problem says how to fix it."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return " ".join(self.problems)


class Unavailable(StoreError, ConnectionError):
    """Redis did not answer, in spite of retries."""


class Refused(StoreError):
    """Redis answered with an error that a retry would not cure."""


class StoreFull(Refused):
    """Redis is at `maxmemory`. Nothing of the write was stored."""


class NewerFormat(StoreError):
    """The store was written by a later release."""


class BadValue(StoreError, ValueError):
    """A value does not fit its field."""


class Stale(StoreError):
    """An index or cursor in use was replaced. Reading again from the start is safe."""
