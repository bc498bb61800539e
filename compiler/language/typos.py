"""Telling a misspelt field from an ordinary word that happens to stand before a colon.

`tracebak:declined` is a slip, but `zone:eu` and `payment_id=5` are text. So the test is strict.
"""

from collections.abc import Iterable

# The lengths of field names from which more kinds of slip are recognised.
SHORT, MEDIUM, LONG = 3, 5, 8


def intended(word: str, fields: Iterable[str]) -> str | None:
    """The field that the word is a slip of the fingers away from, if any."""
    return next((field for field in fields if _is_slip(word, field)), None)


def _is_slip(word: str, field: str) -> bool:
    if len(field) < SHORT:
        return False
    if len(field) < MEDIUM and word[0] != field[0]:
        return False  # as `game` is no slip for `name`, nor `page` for `age`
    typed, meant = _differing_parts(word, field)
    if len(typed) == len(meant) == 1:
        return len(field) > SHORT  # a wrong letter, but `etc` is no slip for `eta`
    if len(typed) + len(meant) == 1 or (len(typed) == 2 and typed == meant[::-1]):
        return True  # a letter too many or too few, or two swapped
    letters = iter(field)
    return len(field) >= LONG and len(word) == len(field) - 2 and all(x in letters for x in word)


def _differing_parts(one: str, other: str) -> tuple[str, str]:
    """The two words without the start and the end that they share."""
    while one and other and one[0] == other[0]:
        one, other = one[1:], other[1:]
    while one and other and one[-1] == other[-1]:
        one, other = one[:-1], other[:-1]
    return one, other
