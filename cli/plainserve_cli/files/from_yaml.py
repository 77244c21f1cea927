"""Reads YAML with PyYAML and libyaml, by kubectl's rules and within the limits."""

import json
from typing import Any

import yaml

from plainserve.validation.violation import quoted
from plainserve_cli.files import nodes
from plainserve_cli.files.nodes import Node
from plainserve_cli.files.scalars import read_scalar
from plainserve_cli.files.source import MAX_BYTES, MAX_MEBIBYTES, UnreadableError


def parse(text: str) -> list[Node]:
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

    def _compose(self, event: Any, depth: int) -> nodes.Child:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            return line, self._alias(event.anchor or "", depth, line)
        nodes.check_depth(depth, line)
        if isinstance(event, yaml.ScalarEvent):
            node = Node(read_scalar(event, line), line)
        elif isinstance(event, yaml.SequenceStartEvent):
            items = []
            while not isinstance(item := self._next_event(), yaml.SequenceEndEvent):
                items.append(self._compose(item, depth + 1))
            node = nodes.sequence(items, line)
        else:
            fields = []
            while not isinstance(key := self._next_event(), yaml.MappingEndEvent):
                fields.append(self._field(key, depth + 1))
            node = nodes.mapping(fields, line)
        # The anchor is set only after its node, so that no alias can make a cycle.
        if event.anchor:
            self._anchors[event.anchor] = node
        return line, node

    def _field(self, key_event: yaml.Event, depth: int) -> tuple[str | None, nodes.Child]:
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
    nodes.check_depth(depth if node.children is None else depth + 1, line)
    size = 1 + len(node.value) if isinstance(node.value, str) else 1
    for step, (_, child) in (node.children or {}).items():
        # An item's indentation and punctuation count too, or a bomb of tiny items would pass.
        size += 16 + len(str(step)) + _expanded_size(child, depth + 1, line)
    return size
