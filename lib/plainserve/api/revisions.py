"""The hashes, names and `data` of ControllerRevisions.

Pods carry the hashes as labels, so a change in their result would restart models.
"""

import hashlib
import json
import re
from collections.abc import Collection, Mapping
from typing import TypeVar

import msgspec

from plainserve.api.meta import Object

T = TypeVar("T", bound=Object)

FORMAT = "v1"
_ESCAPED_BY_GO = "<>&\u2028\u2029"
# No model's name has a dot, so this is never the name of another model's revision.
_COPY = ".copy-"


def digest(value: object) -> str:
    """`v1` and ten hex digits of the SHA-256 of the value's canonical JSON."""
    text = json.dumps(_without_nulls(value), sort_keys=True, separators=(",", ":"))
    return FORMAT + hashlib.sha256(text.encode()).hexdigest()[:10]


def is_digest(text: str) -> bool:
    """True for ours, of any format. Kthena's are at most ten characters long."""
    return re.fullmatch(r"v[0-9]+[0-9a-f]{10}", text) is not None


def _without_nulls(value: object) -> object:
    # To Kubernetes a null field is an absent one, and clients differ in which they send.
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_without_nulls(item) for item in value]
    return value


def encode(value: object) -> msgspec.Raw:
    """The value in the very bytes that the API server would write.

    It compares `data` byte for byte, and encodes it anew whenever anything else is patched. So
    another form would make every patch fail, also the garbage collector's in an orphan deletion.
    """
    text = msgspec.json.encode(msgspec.to_builtins(value), order="sorted").decode()
    for character in _ESCAPED_BY_GO:
        text = text.replace(character, f"\\u{ord(character):04x}")
    return msgspec.Raw(text)


def is_canonical(data: msgspec.Raw) -> bool:
    """False for a revision of format 1, whose keys are in another order."""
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
