"""Makes others' text fit for conditions, Events and terminals."""

import re
import unicodedata

# MERGED: Bounds on text that goes into conditions, Events and terminals.


MAX_MESSAGE_BYTES = 1024

_ELLIPSIS = "..."
_UNPRINTABLE = re.compile(
    r"[\s\x00-\x1f\x7f-\x9f\u200b-\u200f\u202a-\u202e\u2066-\u2069\ud800-\udfff]+"
)


def one_line(text: str, limit: int = MAX_MESSAGE_BYTES) -> str:
    """The text without control characters, cut to `limit` bytes."""
    encoded = _UNPRINTABLE.sub(" ", text).strip().encode()
    if len(encoded) <= limit:
        return encoded.decode()
    return encoded[: limit - len(_ELLIPSIS)].decode(errors="ignore") + _ELLIPSIS


def sentence(text: str) -> str:
    text = text.rstrip(" :,;")
    return text if text.endswith((".", "!", "?")) else text + "."


# MERGED: Removes what a terminal would act on or hide.


_ESCAPES = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]*+[ -/]*+[@-~]?"  # colours and cursor moves
    r"|\x1b[\]PX^_][^\x07\x1b\n]*+(?:\x07|\x1b\\)?"  # titles and hyperlinks
    r"|\x1b[ -/]*+[0-~]?"
    r"|\\(?:x1b|u001b|033)\[[0-9;]*+m"  # colours inside a repr or a JSON string
)
_NOT_PLAIN_ASCII = re.compile(r"[^ -~]")
# Controls, format characters (bidi, zero width), surrogates and private use.
_HIDDEN_CATEGORIES = frozenset({"Cc", "Cf", "Cs", "Co"})


def printable(text: str) -> str:
    """Line breaks and tabs become spaces. The rest vanishes, so a split secret is whole again."""
    return _NOT_PLAIN_ASCII.sub(_visible, _ESCAPES.sub("", text))


def _visible(match: re.Match[str]) -> str:
    character = match[0]
    if character in "\t\n\r\v\f\x85":
        return " "
    category = unicodedata.category(character)
    if category in _HIDDEN_CATEGORIES or "\ufe00" <= character <= "\ufe0f":
        return ""
    return " " if category.startswith("Z") else character
