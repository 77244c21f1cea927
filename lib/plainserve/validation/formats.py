"""Kubernetes' rules for names, labels and annotations."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from plainserve.api.meta import Json
from plainserve.validation.violation import Path, Violation, quoted

_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"{_LABEL}(?:\.{_LABEL})*"
_WORD = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_MAX_ANNOTATION_BYTES = 256 * 1024


class Format(NamedTuple):
    """A pattern and a length that a string must fit, and the words that describe them."""

    pattern: str
    longest: int
    in_words: str

    def fits(self, text: str) -> bool:
        return len(text) <= self.longest and re.fullmatch(self.pattern, text) is not None

    def check(self, text: str | None, path: Path) -> Iterator[Violation]:
        """Yields a violation if the text does not fit. None is absent or reported already."""
        if text is not None and not self.fits(text):
            yield Violation(path, f"must be {self.in_words}, not {quoted(text)}")


DNS_LABEL = Format(_LABEL, 63, "at most 63 lower-case letters, digits and inner '-'")
SERVICE_NAME = Format(
    rf"(?=[a-z]){_LABEL}", 253, "lower-case letters, digits and inner '-', starting with a letter"
)
OBJECT_NAME = Format(_SUBDOMAIN, 253, "a name of lower-case letters, digits and inner '-' and '.'")
QUALIFIED_NAME = Format(
    rf"(?:(?=[^/]{{1,253}}/){_SUBDOMAIN}/)?{_WORD}",
    317,
    "a key of at most 63 letters, digits and inner '-', '_' and '.', after an optional domain/",
)
LABEL_VALUE = Format(f"(?:{_WORD})?", 63, "at most 63 letters, digits and inner '-', '_' and '.'")
VARIABLE_NAME = Format(r"[ -<>-~]+", 32768, "a name of printable ASCII without '='")
DATA_KEY = Format(r"(?!\.$|\.\.)[-._a-zA-Z0-9]+", 253, "a key of letters, digits, '-', '_' and '.'")


def items(value: list[Json | None] | None, path: Path) -> Iterator[tuple[Json, Path]]:
    """The objects of a list with their paths. An item that is None was reported already."""
    return ((item, (*path, i)) for i, item in enumerate(value or ()) if item is not None)


def check_labels(labels: Json | None, path: Path) -> Iterator[Violation]:
    for key, value in (labels or {}).items():
        yield from QUALIFIED_NAME.check(key, (*path, key))
        yield from LABEL_VALUE.check(value, (*path, key))


def check_annotations(annotations: Json | None, path: Path) -> Iterator[Violation]:
    size = 0
    for key, value in (annotations or {}).items():
        yield from QUALIFIED_NAME.check(key.lower(), (*path, key))
        size += len(f"{key}{value}".encode(errors="replace"))
    if size > _MAX_ANNOTATION_BYTES:
        yield Violation(path, f"must total at most {_MAX_ANNOTATION_BYTES} bytes, not {size}")


def check_choice(value: object, allowed: tuple[str, ...], path: Path) -> Iterator[Violation]:
    if value is not None and value not in allowed:
        choices = ", ".join(filter(None, allowed))
        yield Violation(path, f"must be one of {choices}, not {quoted(value)}")
