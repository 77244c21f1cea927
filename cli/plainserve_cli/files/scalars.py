"""Reads a YAML scalar as kubectl does, which is not as PyYAML does.

To kubectl 1e+06, 0o17 and 08 are numbers, y and n are booleans, and dates and 1:30 are strings.
"""

import base64
import functools
import math
import re
from typing import TypeAlias

import yaml

from plainserve_cli.files.source import UnreadableError

Scalar: TypeAlias = str | int | float | bool | None


def _spellings(*words: str) -> list[str]:
    return [spelling for word in words for spelling in (word, word.title(), word.upper())]


_WORDS: dict[str, Scalar] = {
    **dict.fromkeys(_spellings("y", "yes", "on", "true"), True),
    **dict.fromkeys(_spellings("n", "no", "off", "false"), False),
    **dict.fromkeys(_spellings("", "~", "null")),
    **dict.fromkeys(_spellings(".inf", "+.inf", "-.inf"), math.inf),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
}
_INTEGERS = (
    (re.compile(r"[-+]?0[xX][0-9a-fA-F]{1,64}"), 16),
    (re.compile(r"[-+]?0[bB][01]{1,64}"), 2),
    (re.compile(r"[-+]?0[oO]?[0-7]{1,64}"), 8),
    (re.compile(r"[-+]?[0-9]{1,64}"), 10),
)
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_TAG = "tag:yaml.org,2002:"
_TYPED_TAGS = {_TAG + name for name in ("int", "float", "bool", "null")}


def read_scalar(event: yaml.ScalarEvent, line: int) -> Scalar:
    if event.tag == _TAG + "binary":
        try:
            return base64.b64decode(event.value).decode(errors="replace")
        except ValueError as error:
            raise UnreadableError("a !!binary value must be base64", line) from error
    is_plain = event.tag in _TYPED_TAGS if event.tag else not event.style
    value: Scalar = read_plain(event.value) if is_plain else event.value
    if isinstance(value, float) and not math.isfinite(value):
        raise UnreadableError(f"Kubernetes has no number {event.value}; put it in quotes", line)
    return value


# The files that take longest to read have a great many short scalars, which must repeat.
@functools.lru_cache(maxsize=16384)
def read_plain(text: str) -> Scalar:
    """The value of a scalar that has neither quotes nor a tag."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    digits = text.replace("_", "")
    for pattern, base in _INTEGERS:
        if pattern.fullmatch(digits) and -(2**63) <= (whole := int(digits, base)) < 2**63:
            return whole
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        # It reaches the API server as JSON, where 2.0 is written as 2.
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text
