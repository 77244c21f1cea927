"""The API server stores JSON that is 10,000 levels deep, but Python's stack ends at about 1,000.

What lies too deep is cut off as an object is read, so that it cannot stop a watch. A spec that was
cut is still deeper than the limit, and so is refused before anything is made from it.
"""

import re
from collections.abc import Callable
from itertools import accumulate
from typing import TypeVar

import msgspec

T = TypeVar("T")

MAX_DEPTH = 400
"""Of a valid spec."""
# With room for the list and the object around a spec.
_CUT_DEPTH = MAX_DEPTH + 10
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
_STRING_OR_BRACKET = re.compile(_STRING.pattern + rb"|(?P<opens>[\[{])|(?P<closes>[\]}])")
_STEPS = [(byte in b"[{") - (byte in b"]}") for byte in range(256)]


def cut(text: bytes) -> bytes:
    """The JSON text, with the deepest lists and objects emptied."""
    if text.count(b"{") + text.count(b"[") <= _CUT_DEPTH or _depth(text) < _CUT_DEPTH:
        return text
    kept, start, depth = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(text):
        if token["opens"]:
            depth += 1
            if depth == _CUT_DEPTH:
                kept.append(text[start : token.end()])
        elif token["closes"]:
            if depth == _CUT_DEPTH:
                start = token.start()
            depth -= 1
    return b"".join([*kept, text[start:]])


def _depth(text: bytes) -> int:
    """With no Python code for each token, as a wide document may have a million."""
    return max(accumulate(map(_STEPS.__getitem__, _STRING.sub(b"", text))), default=0)


def decoded(decode: Callable[[bytes | msgspec.Raw], T], text: bytes | msgspec.Raw) -> T:
    """Cuts only what cannot be decoded otherwise, as that takes much longer than decoding."""
    try:
        return decode(text)
    except RecursionError:
        return decode(cut(bytes(text)))


def own_copy(raw: msgspec.Raw) -> msgspec.Raw:
    """A Raw points into the whole response, which it would keep alive."""
    return msgspec.Raw(cut(bytes(raw)))
