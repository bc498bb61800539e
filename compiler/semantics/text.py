"""Changing case as PostgreSQL does under C.UTF-8: one character to one, so ß stays ß."""

from collections.abc import Callable
from functools import cache


class _OneToOne(dict[int, str]):
    """A table for `str.translate`, filled as characters are met."""

    def __init__(self, convert: Callable[[str], str]) -> None:
        self._convert = convert

    def __missing__(self, code: int) -> str:
        self[code] = self._convert(chr(code))
        return self[code]


def _upper(letter: str) -> str:
    # Where the full mapping is several characters (ᾳ), Unicode's simple one is the title case.
    return next((one for one in (letter.upper(), letter.title()) if len(one) == 1), letter)


_UPPER, _LOWER = _OneToOne(_upper), _OneToOne(lambda letter: letter.lower()[0])


def upper(text: str) -> str:
    return text.upper() if text.isascii() else text.translate(_UPPER)


def lower(text: str) -> str:
    return text.lower() if text.isascii() else text.translate(_LOWER)


def letters_like(letter: str) -> set[str]:
    """Every character that is this one in some case."""
    capital = upper(letter)
    return {capital, *_small_letters().get(capital, ())}


@cache
def _small_letters() -> dict[str, list[str]]:
    """For each capital, the letters that become it. No plane after the second has cases."""
    letters: dict[str, list[str]] = {}
    for letter in filter(lambda x: x.upper() != x, map(chr, range(0x20000))):
        letters.setdefault(upper(letter), []).append(letter)
    return letters
