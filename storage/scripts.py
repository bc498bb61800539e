"""Lua scripts, assembled from the `lua` folder of a package.

A script is a file that starts with `#!lua`. The other files hold the functions that scripts share.
A line `--include name` stands for `storage/lua/<name>.lua`, unless that is in scope already.

Redis creates a script's functions anew at each call, which a short script feels. So a file that is
seldom needed is included inside the block that needs it, where it costs nothing until that runs.
"""

import re
from collections.abc import Sequence
from hashlib import sha1
from importlib.resources import files
from typing import NamedTuple

from .record import pack

type Argument = bytes | str | int | float

_INCLUDE = re.compile(r"^( *)--include (\w+)$", re.MULTILINE)


class Command(NamedTuple):
    key: bytes  # any key in the slot that the command works on
    arguments: tuple[Argument, ...]
    source: bytes | None = None  # of the script, for a server that has not seen it


class Script:
    """`lua/<name>.lua`, with all that it includes."""

    def __init__(self, name: str, package: str = __package__) -> None:
        self.source = _assemble(package, name, set()).encode()
        self._sha = sha1(self.source, usedforsecurity=False).hexdigest().encode()

    def __call__(self, keys: Sequence[bytes], *arguments: Argument) -> Command:
        return Command(keys[0], (b"EVALSHA", self._sha, len(keys), *keys, *arguments), self.source)


def command(name: str, key: bytes, *arguments: Argument) -> Command:
    return Command(key, (name, key, *arguments))


def pack_series(*values: object) -> bytes:
    """One argument, which `cmsgpack.unpack` returns as several values without building a table."""
    header = 1 if len(values) < 16 else 3  # the bytes with which MessagePack starts such a list
    return pack(values)[header:]


def _assemble(package: str, name: str, in_scope: set[str]) -> str:
    def include(line: re.Match[str]) -> str:
        indented, other = line.groups()
        if other in in_scope:
            return ""
        # What a block includes goes out of scope at the block's end.
        return _assemble(__package__, other, set(in_scope) if indented else in_scope)

    in_scope.add(name)
    text = files(package).joinpath("lua", f"{name}.lua").read_text(encoding="utf-8")
    return _INCLUDE.sub(include, text)
