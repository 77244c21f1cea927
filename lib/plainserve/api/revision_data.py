"""The `data` of a ControllerRevision, in the bytes that the API server would write.

It compares that field byte for byte, and encodes it anew whenever anything else is patched. Data in
another form would make every patch fail, also the garbage collector's in an orphan deletion.
"""

from collections.abc import Collection, Mapping
from typing import TypeVar

import msgspec

from plainserve.api.meta import Object

T = TypeVar("T", bound=Object)

_ESCAPED_BY_GO = "<>&\u2028\u2029"
# No model's name has a dot, so this is never the name of another model's revision.
_COPY = ".copy-"


def encode(value: object) -> msgspec.Raw:
    text = msgspec.json.encode(msgspec.to_builtins(value), order="sorted").decode()
    for character in _ESCAPED_BY_GO:
        text = text.replace(character, f"\\u{ord(character):04x}")
    return msgspec.Raw(text)


def is_canonical(data: msgspec.Raw) -> bool:
    """False for what the first release stored, which had its keys in another order."""
    return encode(msgspec.json.decode(data)) == data


def copy_name(name: str) -> str:
    """Of the copy that holds a revision's data while it is stored anew. It keeps the hash last."""
    return _COPY.join(name.rsplit("-", 1))


def by_original_name(revisions: Mapping[str, T]) -> dict[str, T]:
    """The revisions by name, with each copy in the place of its original if that is missing."""
    copies = {_original_name(name): copy for name, copy in revisions.items() if _COPY in name}
    return copies | {name: stored for name, stored in revisions.items() if _COPY not in name}


def without_needed_copies(revisions: Mapping[str, T], wanted: Collection[str]) -> dict[str, T]:
    """Leaves out each copy of a wanted revision, until its original has been stored again."""

    def is_needed(copy: T) -> bool:
        name = _original_name(copy.name)
        original = revisions.get(name)
        is_back = original and not original.terminating and original.version > copy.version
        return _COPY in copy.name and name in wanted and not is_back

    return {name: revision for name, revision in revisions.items() if not is_needed(revision)}


def _original_name(name: str) -> str:
    return name.replace(_COPY, "-")
