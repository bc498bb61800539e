"""Regular expressions, with a limit on the time that one query may spend on each."""

import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import regex

from ..errors import EvaluationError, TooSlow

# A pattern may take this many seconds, and a little more for each text and each character.
ALLOWANCE, PER_TEXT, PER_CHARACTER = 2.0, 1e-4, 1e-6


@lru_cache(maxsize=256)
def compiled(pattern: str, ignore_case: bool) -> Any:
    """The `regex` package has the syntax of Python's `re`, and can be given a timeout."""
    try:
        return regex.compile(pattern, regex.IGNORECASE * ignore_case)
    except (regex.error, ValueError, OverflowError) as error:
        raise EvaluationError(f"Cannot evaluate regular expression: {error}") from error


def searcher(ignore_case: bool) -> Callable[[str, str], bool]:
    """A test of a text against a pattern, with an allowance of its own."""
    left = ALLOWANCE

    def search(text: str, pattern: str) -> bool:
        nonlocal left
        left = min(left + PER_TEXT, ALLOWANCE) + len(text) * PER_CHARACTER
        started = time.thread_time()
        try:
            return compiled(pattern, ignore_case).search(text, timeout=max(left, 0)) is not None
        except TimeoutError:
            raise TooSlow(
                f"The regular expression {pattern[:80]!r} took over {ALLOWANCE:g} seconds. "
                "It probably backtracks: remove a repetition inside another, as in (a+)+."
            ) from None
        finally:
            left -= time.thread_time() - started

    return search
