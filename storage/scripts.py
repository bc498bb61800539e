"""Lua scripts, assembled from the `lua` folder of a package."""

import re
from collections.abc import Sequence
from hashlib import sha1
from importlib.resources import files
from typing import NamedTuple

Argument = bytes | str | int | float

_INCLUDE = re.compile(r"^--include (\w+)$", re.MULTILINE)


class Command(NamedTuple):
    key: bytes  # any key in the slot that the command works on
    arguments: tuple[Argument, ...]
    source: bytes | None = None  # of the script, for a server that has not seen it


class Script:
    """`lua/<name>.lua`, with each `--include other` line replaced by that file of the store.

    A line `--constants` is replaced by a local for each of `constants`.
    """

    def __init__(self, name: str, package: str = __package__, **constants: object) -> None:
        definitions = " ".join(f"local {x} = {_literal(value)}" for x, value in constants.items())
        self.source = _assemble(package, name).replace("--constants", definitions, 1).encode()
        self._sha = sha1(self.source, usedforsecurity=False).hexdigest().encode()

    def __call__(self, keys: Sequence[bytes], *arguments: Argument) -> Command:
        return Command(keys[0], (b"EVALSHA", self._sha, len(keys), *keys, *arguments), self.source)


def command(name: str, key: bytes, *arguments: Argument) -> Command:
    return Command(key, (name, key, *arguments))


def _literal(value: object) -> str:
    """Each byte of a text is spelt as a number, so none can end it."""
    match value:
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
