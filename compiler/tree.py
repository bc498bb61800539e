"""The one traversal that every walk over the IR uses."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import is_
from typing import Any, ClassVar, Self


@dataclass(frozen=True)
class Node:
    """A node's children are the nodes among its arguments, alone or within tuples."""

    __match_args__: ClassVar[tuple[str, ...]]

    def children(self) -> list[Node]:
        found: list[Node] = []
        _collect([getattr(self, name) for name in self.__match_args__], found)
        return found

    def walk(self) -> Iterator[Node]:
        pending: list[Node] = [self]
        while pending:
            yield (node := pending.pop())
            pending += node.children()

    def map(self, change: Callable[[Any], Any]) -> Self:
        """This node with each child changed, or this very node if none is."""
        before = tuple([getattr(self, name) for name in self.__match_args__])
        after = _map(before, change)
        return self if after is before else type(self)(*after)


def _collect(values: Any, found: list[Node]) -> None:
    for value in values:
        if isinstance(value, Node):
            found.append(value)
        elif type(value) is tuple:
            _collect(value, found)


def _map(values: tuple[Any, ...], change: Callable[[Any], Any]) -> tuple[Any, ...]:
    changed = [
        change(value)
        if isinstance(value, Node)
        else (_map(value, change) if type(value) is tuple else value)
        for value in values
    ]
    return values if all(map(is_, changed, values, strict=True)) else tuple(changed)
