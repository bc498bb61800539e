"""Lua scripts, assembled from the `lua` folder of a package."""

import re
from collections.abc import Mapping, Sequence
from hashlib import sha1
from importlib.resources import files
from typing import Any, NamedTuple

type Argument = bytes | str | int | float

_INCLUDE = re.compile(r"^--include (\w+)$", re.MULTILINE)
_HOLE = re.compile(r"\$(\w+)|^--for (\w+)\n(.*?)^--end \2$", re.MULTILINE | re.DOTALL)


class Command(NamedTuple):
    key: bytes  # any key in the slot that the command works on
    arguments: tuple[Argument, ...]
    source: bytes | None = None  # of the script, for a server that has not seen it


class Script:
    """`lua/<name>.lua`, with each `--include other` line replaced by that file of the store.

    `$name` stands for one of `constants`. The lines between `--for name` and `--end name` are
    repeated for each mapping in that constant, whose items are further constants there.
    """

    def __init__(self, name: str, package: str = __package__, **constants: object) -> None:
        self.source = _expand(_assemble(package, name), constants).encode()
        self._sha = sha1(self.source, usedforsecurity=False).hexdigest().encode()

    def __call__(self, keys: Sequence[bytes], *arguments: Argument) -> Command:
        return Command(keys[0], (b"EVALSHA", self._sha, len(keys), *keys, *arguments), self.source)


def command(name: str, key: bytes, *arguments: Argument) -> Command:
    return Command(key, (name, key, *arguments))


def _expand(text: str, constants: Mapping[str, Any]) -> str:
    def fill(hole: re.Match[str]) -> str:
        name, repeated, lines = hole.groups()
        if name:
            return _literal(constants[name])
        return "".join(_expand(lines, {**constants, **each}) for each in constants[repeated])

    return _HOLE.sub(fill, text)


def _literal(value: object) -> str:
    """Each byte of a text is spelt as a number, so none can end it."""
    match value:
        case None:
            return "nil"
        case bytes():
            return "'" + "".join(f"\\{byte}" for byte in value) + "'"
        case str():
            return _literal(value.encode())
        case list() | tuple():
            return "{" + ", ".join(map(_literal, value)) + "}"
        case dict():
            return "{" + ", ".join(f"[{_literal(x)}] = {_literal(value[x])}" for x in value) + "}"
    return str(value).lower()  # a number or a truth value


def _assemble(package: str, name: str) -> str:
    text = files(package).joinpath("lua", f"{name}.lua").read_text(encoding="utf-8")
    return _INCLUDE.sub(lambda match: _assemble(__package__, match[1]), text)
