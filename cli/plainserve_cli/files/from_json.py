"""Reads JSON with the standard library's decoder, and notes the line of each value.

A YAML parser would not do: it refuses JSON's surrogate pairs, long keys and joined documents.
"""

import bisect
import json
import re
from typing import Any

from plainserve_cli.files import nodes
from plainserve_cli.files.nodes import Node
from plainserve_cli.files.scalars import read_plain

# Only the scanner in Python calls back for objects and arrays, and the stubs leave it out.
_JSON: Any = json
_SPACE: Any = re.compile(r"[ \t\n]*")
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def parse(text: str) -> list[Node]:
    """One or more objects, one after another. Raises ValueError for any other text."""
    decoder, found, end = _Decoder(text), [], 0
    while (start := _SPACE.match(text, end).end()) < len(text):
        if text[start] != "{":
            raise ValueError("not a JSON object")
        node, end = decoder.raw_decode(text, start)
        found.append(node)
    return found


class _Decoder(json.JSONDecoder):
    """Decodes one text into nodes. Numbers are read as they are in YAML."""

    def __init__(self, text: str) -> None:
        super().__init__(parse_int=read_plain, parse_float=read_plain, parse_constant=str)
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", text))]
        self._depth = -1
        self.parse_object, self.parse_array = self._object, self._array
        self._scan = _JSON.scanner.py_make_scanner(self)
        self.scan_once = self._node

    def _node(self, text: str, start: int) -> tuple[Node, int]:
        line = bisect.bisect(self._line_starts, start)
        self._depth += 1
        nodes.check_depth(self._depth, line)
        value, end = self._scan(text, start)
        self._depth -= 1
        if text[start] == "{":
            return nodes.mapping([(_whole(key), child) for key, child in value], line), end
        if text[start] == "[":
            return nodes.sequence([(item.line, item) for item in value], line), end
        return Node(_whole(value) if isinstance(value, str) else value, line), end

    def _field(self, text: str, start: int) -> tuple[nodes.Child, int]:
        # The last quote before a value ends its key.
        key_line = bisect.bisect(self._line_starts, text.rfind('"', 0, start))
        node, end = self._node(text, start)
        return (key_line, node), end

    def _object(self, place: tuple[str, int], strict: bool, *_: object) -> Any:
        return _JSON.decoder.JSONObject(place, strict, self._field, None, list)

    def _array(self, place: tuple[str, int], *_: object) -> Any:
        return _JSON.decoder.JSONArray(place, self._node)


def _whole(text: str) -> str:
    """Replaces half a surrogate pair, as kubectl does."""
    return _LONE_SURROGATE.sub("\ufffd", text)
