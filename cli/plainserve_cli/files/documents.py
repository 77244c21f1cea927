"""Parses YAML or JSON by kubectl's rules and within our limits, and notes each value's line."""

import gc
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import yaml

from plainserve.validation.violation import Path, quoted
from plainserve_cli.files.scalars import read_plain, read_scalar
from plainserve_cli.files.source import MAX_BYTES, MAX_MEBIBYTES, UnreadableError

MAX_DEPTH = 100
_NOT_SPACE = re.compile(r"\S")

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


def parse(text: str) -> list[Node]:
    """The documents that are not empty. Raises UnreadableError."""
    # Nodes have no cycles, and the search for some would take half of the time.
    gc.disable()
    try:
        documents = _parse_yaml(text)
    except UnreadableError as error:
        # YAML covers most JSON, but not its surrogate pairs, long keys and joined documents.
        try:
            documents = list(_parse_json(text))
        except (ValueError, RecursionError):
            raise error from None
    finally:
        gc.freeze()  # or each later search would go through the nodes
        gc.enable()
    return [document for document in documents if document.value is not None]


def _parse_json(text: str) -> Iterator[Node]:
    """The decoder tells no lines, so all of a document is given the line on which it starts."""
    decoder = json.JSONDecoder(
        parse_int=read_plain, parse_float=read_plain, parse_constant=str, object_pairs_hook=tuple
    )
    line, start, end = 1, 0, 0
    while found := _NOT_SPACE.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        value, end = decoder.raw_decode(text, start)
        if not isinstance(value, tuple):
            raise ValueError("not a JSON object")
        yield _json_node(value, line, 0)


def _json_node(value: Any, line: int, depth: int) -> Node:
    _check_depth(depth, line)
    if isinstance(value, tuple):
        fields = ((_whole(key), _json_node(item, line, depth + 1)) for key, item in value)
        return _mapping([(key, (line, node)) for key, node in fields], line)
    if isinstance(value, list):
        return _sequence([(line, _json_node(item, line, depth + 1)) for item in value], line)
    return Node(_whole(value) if isinstance(value, str) else value, line)


def _whole(text: str) -> str:
    """Replaces half a surrogate pair, as kubectl does."""
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


def _parse_yaml(text: str) -> list[Node]:
    try:
        return _Composer(text).documents()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 0
        begun = error.context_mark.line + 1 if error.context_mark else line
        context = f", {error.context} from line {begun}" if begun != line else ""
        indented_by_tab = "\t" in "".join(text.split("\n", line)[line - 1 : line])
        advice = "; use spaces, not tabs" if indented_by_tab else ""
        problem = f"is neither YAML nor JSON: {error.problem}{context}{advice}"
        raise UnreadableError(problem, line) from error
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(text.find(chr(error.character)), 0)) + 1
        raise UnreadableError(f"has the control character U+{error.character:04X}", line) from error


class _Composer:
    """Makes nodes of the events of libyaml's parser.

    libyaml's own composer would overflow its stack on deep nesting. It would also refuse an anchor
    that is defined again, which kubectl accepts.
    """

    def __init__(self, text: str) -> None:
        self._next_event: Any = yaml.CBaseLoader(text).get_event
        self._anchors: dict[str, Node] = {}
        self._aliased_bytes = 0

    def documents(self) -> list[Node]:
        found = []
        while event := self._next_event():
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors = {}
                found.append(self._compose(self._next_event(), 0)[1])
        return found

    def _compose(self, event: Any, depth: int) -> Child:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            return line, self._alias(event.anchor or "", depth, line)
        _check_depth(depth, line)
        if isinstance(event, yaml.ScalarEvent):
            node = Node(read_scalar(event, line), line)
        elif isinstance(event, yaml.SequenceStartEvent):
            items = []
            while not isinstance(item := self._next_event(), yaml.SequenceEndEvent):
                items.append(self._compose(item, depth + 1))
            node = _sequence(items, line)
        else:
            fields = []
            while not isinstance(key := self._next_event(), yaml.MappingEndEvent):
                fields.append(self._field(key, depth + 1))
            node = _mapping(fields, line)
        # The anchor is set only after its node, so that no alias can make a cycle.
        if event.anchor:
            self._anchors[event.anchor] = node
        return line, node

    def _field(self, key_event: yaml.Event, depth: int) -> tuple[str | None, Child]:
        line, key = self._compose(key_event, depth)
        name = _key(key.value, key_event, line)
        return name, (line, self._compose(self._next_event(), depth)[1])

    def _alias(self, name: str, depth: int, line: int) -> Node:
        node = self._anchors.get(name)
        if node is None:
            raise UnreadableError(f"the alias {quoted(name)} has no finished anchor above it", line)
        self._aliased_bytes += _expanded_size(node, depth, line)
        if self._aliased_bytes > MAX_BYTES:
            raise UnreadableError(f"its aliases expand to more than {MAX_MEBIBYTES} MiB", line)
        return node


def _key(value: object, event: yaml.Event, line: int) -> str | None:
    if value is None or isinstance(value, list | dict):
        raise UnreadableError(f"a key must be text, not {quoted(value)}; put it in quotes", line)
    if value == "<<" and isinstance(event, yaml.ScalarEvent) and not event.style:
        return None
    return value if isinstance(value, str) else json.dumps(value)


def _expanded_size(node: Node, depth: int, line: int) -> int:
    """Roughly the node's length as text. Raises if it would lie too deep."""
    _check_depth(depth if node.children is None else depth + 1, line)
    size = 1 + len(node.value) if isinstance(node.value, str) else 1
    for step, (_, child) in (node.children or {}).items():
        # An item's indentation and punctuation count too, or a bomb of tiny items would pass.
        size += 16 + len(str(step)) + _expanded_size(child, depth + 1, line)
    return size


def _sequence(items: list[Child], line: int) -> Node:
    return Node([item.value for _, item in items], line, dict(enumerate(items)))


def _mapping(fields: list[tuple[str | None, Child]], line: int) -> Node:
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


def _check_depth(depth: int, line: int) -> None:
    if depth > MAX_DEPTH:
        raise UnreadableError(f"is nested more than {MAX_DEPTH} levels deep", line)
