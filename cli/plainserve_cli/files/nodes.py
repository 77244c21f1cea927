"""Parsed values with their line numbers, which YAML and JSON have in common."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from plainserve.validation.violation import Path
from plainserve_cli.files.source import UnreadableError

MAX_DEPTH = 100

Child: TypeAlias = tuple[int, "Node"]
"""A field or an item, with the line of its key or of its alias, which may not be its value's."""


@dataclass(slots=True)
class Node:
    """A plain value, and the lines on which it and its parts were written."""

    value: Any
    line: int
    children: dict[Any, Child] | None = None
    """By key or by index. A scalar has none."""
    repeated: tuple[tuple[str, int], ...] = ()
    """The keys that were written a second time, with their lines."""

    def line_of(self, path: Path) -> int:
        """For a path that is not there, the line of the nearest thing above it."""
        line, node = self.line, self
        for step in path:
            if node.children is None or step not in node.children:
                break
            line, node = node.children[step]
        return line

    def repeated_keys(self, path: Path = ()) -> Iterator[tuple[Path, int]]:
        yield from (((*path, key), line) for key, line in self.repeated)
        for step, (_, child) in (self.children or {}).items():
            if child.children:
                yield from child.repeated_keys((*path, step))


def sequence(items: list[Child], line: int) -> Node:
    return Node([item.value for _, item in items], line, dict(enumerate(items)))


def mapping(fields: list[tuple[str | None, Child]], line: int) -> Node:
    """The key None stands for YAML's `<<`, which merges other objects into this one."""
    children: dict[str, Child] = {}
    written, repeated = set(), []
    for key, (at, child) in fields:
        if key is None:
            # As in kubectl, a merge also replaces the fields that were written above it.
            children |= _merged(child, at)
            continue
        if key in written:
            repeated.append((key, at))
        written.add(key)
        children[key] = at, child
    value = {key: child.value for key, (_, child) in children.items()}
    return Node(value, line, children, tuple(repeated))


def _merged(source: Node, line: int) -> dict[str, Child]:
    several = isinstance(source.value, list)
    parts = [part for _, part in (source.children or {}).values()] if several else [source]
    if not all(isinstance(part.value, dict) for part in parts):
        raise UnreadableError("<< must be given an object, or a list of objects", line)
    return {key: child for part in reversed(parts) for key, child in (part.children or {}).items()}


def check_depth(depth: int, line: int) -> None:
    if depth > MAX_DEPTH:
        raise UnreadableError(f"is nested more than {MAX_DEPTH} levels deep", line)
