"""Tests of text as regular expressions for RE2, which is what DuckDB has.

RE2 differs from us in what a class such as `\\w` holds, and in which letters are the same in any
case. So each piece of a pattern that matches one character becomes the explicit list of the
characters that the evaluator lets it match. What joins the pieces is the same in both.
"""

import re
from collections.abc import Callable, Iterable
from functools import cache, lru_cache

from ...ir import Pattern
from ...semantics.regexes import compiled
from ...semantics.text import letters_like
from .terms import Untranslatable

# Whatever this does not take in, such as a look-behind or a back-reference, has no translation.
_TOKEN = re.compile(
    r"""(?P<piece>\\[dDwWsSnrtf\W] | \[\^?+(?:[^][\\]|\\.)+\] | [^][\\^$|()?*+{}])
      | (?P<repeat>(?:[?*+]|\{\d{1,3}(?:,\d{0,3})?\})\??)(?![?*+{])
      | (?P<joint>\((?:\?:|(?![?*])) | [|)^] | \\A)
      | (?P<end>\$|\\Z)(?=\)*\Z|\|)""",
    re.VERBOSE | re.DOTALL,
)


def translate(how: Pattern, text: str, ignore_case: bool) -> Callable[[], str]:
    """Raises Untranslatable at once, and leaves the slow listing of characters for the call."""
    if how is not Pattern.REGEX:
        start = "^" * (how in (Pattern.STARTS, Pattern.EQUALS))
        end = "$" * (how in (Pattern.ENDS, Pattern.EQUALS))
        return lambda: start + "".join(_one_of(letters_like(x)) for x in text) + end
    if text.startswith("(?i)") and not text.startswith(("(?i)?", "(?i)*", "(?i)+", "(?i){")):
        return translate(how, text.removeprefix("(?i)"), ignore_case=True)
    tokens = list(_TOKEN.finditer(text))
    # Here `$` takes in a last line break, so nothing that could match one may come after it.
    inner_end = any(token["end"] for token in tokens[:-1]) and "(" in text
    followed = inner_end and (text.count("(") > 1 or text[-1] != ")")
    if followed or "".join(token[0] for token in tokens) != text:
        raise Untranslatable

    def convert(token: re.Match[str]) -> str:
        if token["piece"]:
            return _matched_by(token[0], ignore_case)
        # Our `$` also matches before a last line break.
        return {"$": r"\n?\z", r"\Z": r"\z"}.get(token[0], token[0])

    return lambda: compiled(text, ignore_case) and "".join(map(convert, tokens))


@lru_cache(maxsize=1024)
def _matched_by(piece: str, ignore_case: bool) -> str:
    if piece.isalnum() and not ignore_case:
        return _one_of(piece)
    runs = compiled(f"{piece}+", ignore_case).finditer(_every_character())
    ranges = "".join(rf"\x{{{run.start():x}}}-\x{{{run.end() - 1:x}}}" for run in runs)
    return f"[{ranges}]" if ranges else r"[^\x{0}-\x{10ffff}]"  # RE2 has no empty class.


def _one_of(characters: Iterable[str]) -> str:
    return "[" + "".join(rf"\x{{{ord(each):x}}}" for each in characters) + "]"


@cache
def _every_character() -> str:
    return "".join(map(chr, range(0x110000)))
