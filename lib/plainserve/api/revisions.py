"""The hashes, names and `data` of ControllerRevisions.

Pods carry the hashes as labels, so a change in their result would restart models.
"""

import hashlib
import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import TypeVar

import msgspec

from plainserve.api import labels
from plainserve.api.meta import Json, Object

T = TypeVar("T", bound=Object)

FORMAT = "v1"
# Only these count, so that a field which a later schema defaults restarts nothing.
HASHED_FIELDS = ("name", "entryTemplate", "workerTemplate", "workerReplicas")
NEVER_RESTARTED = "never"
"""The `restartedAt` that undoes a model's first restart. An absent one counts as merely lost."""
_ESCAPED_BY_GO = "<>&\u2028\u2029"
# No model's name has a dot, so this is never the name of another model's revision.
_COPY = ".copy-"


def digest(value: object) -> str:
    """`v1` and ten hex digits of the SHA-256 of the value's canonical JSON."""
    text = json.dumps(_without_nulls(value), sort_keys=True, separators=(",", ":"))
    return FORMAT + hashlib.sha256(text.encode()).hexdigest()[:10]


def restart_in(restarted_at: str | None) -> str:
    """The restart that a spec's `restartedAt` stands for. Empty for none."""
    return "" if restarted_at in (None, NEVER_RESTARTED) else str(restarted_at)


def with_restarted_at(roles: Sequence[Json], restarted_at: str) -> Sequence[Json]:
    """Makes a spec's `restartedAt` part of its pod templates, and so of its revision.

    The field stands outside the list of roles because `kubectl apply`, Argo CD and Flux replace
    that list as a whole. They would take an annotation in it away again, and start a second update.
    """
    if not restart_in(restarted_at):
        return roles

    def stamp(template: Json) -> Json:
        metadata = template.get("metadata", {})
        annotations = metadata.get("annotations", {}) | {labels.RESTARTED_AT: restarted_at}
        return template | {"metadata": metadata | {"annotations": annotations}}

    return [
        {field: stamp(v) if field.endswith("Template") else v for field, v in role.items()}
        for role in roles
    ]


def accepted_order(stored: Object) -> int:
    """Among a model's ControllerRevisions, that of the last valid spec has the highest."""
    text = stored.metadata.annotations.get(labels.ACCEPTED_ORDER, "")
    return int(text) if re.fullmatch("[0-9]{1,18}", text) else 0


def mark_as_last(name: str, revisions: Mapping[str, Object]) -> Json:
    """The annotation that puts this ControllerRevision after the others, if it is not there yet."""
    others = (accepted_order(stored) for other, stored in revisions.items() if other != name)
    highest = max(others, default=-1)
    own = accepted_order(revisions[name]) if name in revisions else 0
    return {} if own > highest else {labels.ACCEPTED_ORDER: str(highest + 1)}


def last_accepted_first(revisions: Iterable[T]) -> list[T]:
    """An earlier release may have stored no order, and then their age decides."""

    def rank(stored: T) -> tuple[int, datetime, int]:
        return accepted_order(stored), stored.metadata.creation_timestamp, stored.version

    return sorted(revisions, key=rank, reverse=True)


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


def is_copy(name: str) -> bool:
    return _COPY in name


def _original_name(name: str) -> str:
    return name.replace(_COPY, "-")
