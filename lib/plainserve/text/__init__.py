"""Makes text from logs, Events and users fit for conditions, Events and terminals.

This module bounds a text and removes its control characters. redaction.py also removes secrets.
"""

import re
import unicodedata

MAX_MESSAGE_BYTES = 1024

_ELLIPSIS = "..."
_UNPRINTABLE = re.compile(
    r"[\s\x00-\x1f\x7f-\x9f\u200b-\u200f\u202a-\u202e\u2066-\u2069\ud800-\udfff]+"
)

_ESCAPES = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]*+[ -/]*+[@-~]?"  # colours and cursor moves
    r"|\x1b[\]PX^_][^\x07\x1b\n]*+(?:\x07|\x1b\\)?"  # titles and hyperlinks
    r"|\x1b[ -/]*+[0-~]?"
    r"|\\(?:x1b|u001b|033)\[[0-9;]*+m"  # colours inside a repr or a JSON string
)
_NOT_PLAIN_ASCII = re.compile(r"[^ -~]")
# Controls, format characters (bidi, zero width), surrogates and private use.
_HIDDEN_CATEGORIES = frozenset({"Cc", "Cf", "Cs", "Co"})


def one_line(text: str, limit: int = MAX_MESSAGE_BYTES) -> str:
    """The text without control characters, cut to `limit` bytes."""
    encoded = _UNPRINTABLE.sub(" ", text).strip().encode()
    if len(encoded) <= limit:
        return encoded.decode()
    return encoded[: limit - len(_ELLIPSIS)].decode(errors="ignore") + _ELLIPSIS


def sentence(text: str) -> str:
    text = text.rstrip(" :,;")
    return text if text.endswith((".", "!", "?")) else text + "."


def printable(text: str) -> str:
    """The text without what a terminal would act on or hide.

    Line breaks and tabs become spaces. The rest is dropped, so that a secret which it had split is
    whole again and can be recognised.
    """
    return _NOT_PLAIN_ASCII.sub(_visible, _ESCAPES.sub("", text))


def _visible(match: re.Match[str]) -> str:
    character = match[0]
    if character in "\t\n\r\v\f\x85":
        return " "
    category = unicodedata.category(character)
    if category in _HIDDEN_CATEGORIES or "\ufe00" <= character <= "\ufe0f":
        return ""
    return " " if category.startswith("Z") else character
