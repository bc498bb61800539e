"""What is wrong with a query, where, and how to put it right."""


class SearchError(ValueError):
    """`start` and `end` are offsets into the query's text."""

    def __init__(self, problem: str, fix: str, start: int, end: int) -> None:
        super().__init__(problem, fix, start, end)
        self.problem, self.fix, self.start, self.end = problem, fix, start, end

    def __str__(self) -> str:
        return f"{self.problem} (column {self.start + 1}). {self.fix}"


def cite(text: str) -> str:
    """A piece of the query for a message: short, and with control characters spelt out."""
    return repr(str(text) if len(text) <= 40 else f"{text[:39]}…")
