r"""A spelling of any stored text that survives a URL, a form field and a SQL column.

Ordinary text is its own spelling. Text that a browser, a proxy or a database would change or refuse
is put in double quotes, with escapes: a NUL between two letters is spelt `"a\u0000b"`.
"""

import re
from typing import Any

_FRAGILE = r"\x00-\x1f\ud800-\udfff"
# Browsers resolve "." and ".." in a path. Text in quotes must not be taken for a spelling.
_NEEDS_QUOTES = re.compile(rf'[{_FRAGILE}]|\A(\.{{0,2}}|".*")\Z')
_NEEDS_ESCAPE = re.compile(rf"[{_FRAGILE}\\]")
_ESCAPE = re.compile(r"\\u([0-9a-f]{4})")


def spell(text: str) -> str:
    if not _NEEDS_QUOTES.search(text):
        return text
    escaped = _NEEDS_ESCAPE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
    return f'"{escaped}"'


def unspell(spelt: str) -> str:
    text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)), spelt[1:-1])
    return text if spell(text) == spelt else spelt


def spelt_row(row: Any) -> Any:
    """Django puts `pk` and `str()` into links, forms and its log, so what they show is spelt."""
    row.pk = spell(row.pk)
    if hasattr(row, "status"):
        row.status = spell(row.status)
    return row
