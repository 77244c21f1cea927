"""A ModelBooster's former specs: which revision of its ModelServing each gave, and how they differ.

A revision's name is a hash of its roles, so it is worked out from the stored templates. The join
therefore needs no record, and holds after a restore and for what earlier releases stored.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from plainserve.api import labels
from plainserve.api.kinds import ControllerRevision, ModelServing
from plainserve.api.meta import Json
from plainserve.api.revisions import is_copy
from plainserve.api.status import Update
from plainserve.changes import RESTART, Changes, booster_differences, bounded
from plainserve.changes.fields import Difference
from plainserve_booster.revisions.helper_image import helper_images
from plainserve_booster.revisions.stored_templates import (
    MALFORMED,
    StoredTemplates,
    read_history,
    serving_revision,
)

_KEPT = 10
# It names no direction, since an undo may go back to the pods of an earlier one.
_OTHER_RELEASE = Difference(("plainserve",), "one release's pod templates", "another's")


class FormerSpec(NamedTuple):
    """What a ModelBooster has stored for one revision of its ModelServing."""

    spec: Json
    """The last valid one that gave the revision."""
    stored: StoredTemplates


def by_serving_revision(revisions: Sequence[ControllerRevision]) -> dict[str, FormerSpec]:
    """Where several gave the same pods, the first of them counts."""
    return dict(pair for revision in reversed(revisions) for pair in _read(revision))


def _read(revision: ControllerRevision) -> Iterator[tuple[str, FormerSpec]]:
    for stored in read_history([revision]):
        with contextlib.suppress(*MALFORMED, RecursionError):
            text = revision.metadata.annotations.get(labels.ACCEPTED_SPEC)
            spec = msgspec.json.decode(text, type=Json) if text else stored.spec
            yield serving_revision(stored), FormerSpec(spec, stored)


def update_changes(revisions: Sequence[ControllerRevision], update: Update) -> Changes | None:
    """None if the spec of either side is not stored."""
    specs = by_serving_revision(revisions)
    return changes_between(specs.get(update.from_revision), specs.get(update.to_revision))


def changes_between(before: FormerSpec | None, after: FormerSpec | None) -> Changes | None:
    """The user's edits, and then whatever else has changed the pods. None if it cannot tell."""
    if before is None or after is None:
        return None
    old, new = before.stored, after.stored
    try:
        found = [*booster_differences(before.spec, after.spec), *_flag_differences(old, new)]
        is_explained = any(difference.path != (RESTART,) for difference in found)
        helpers = helper_images(old), helper_images(new)
    except MALFORMED:
        return None
    # Each release names a new helper image, so that shows one even beside an edit.
    has_other_helper = all(helpers) and helpers[0].isdisjoint(helpers[1])
    if old.templates != new.templates and (has_other_helper or not is_explained):
        found.append(_OTHER_RELEASE)
    return bounded(found)


def _flag_differences(old: StoredTemplates, new: StoredTemplates) -> Iterator[Difference]:
    for flag, before, after in (
        ("--downloader-image", old.downloader_image, new.downloader_image),
        ("--runtime-image", old.runtime_image, new.runtime_image),
    ):
        if before != after:
            yield Difference(("plainserve", flag), before or None, after or None)


def superfluous(
    revisions: Sequence[ControllerRevision], in_use: str, serving: ModelServing | None
) -> list[ControllerRevision]:
    """Those beyond the last ten. The one that last served stays, however many tries have failed.

    `revisions` has that of the last valid spec first.
    """
    copies = [revision for revision in revisions if is_copy(revision.name)]
    former = [r for r in revisions if r.name != in_use and not is_copy(r.name)]
    oldest = former[_KEPT - 1 :]
    if serving is None or not serving.status.current_revision:
        return copies + oldest[_KEPT:]  # nothing says yet which of them served
    status = serving.status
    needed = {status.current_revision, status.last_good_revision}
    needed |= {status.update.from_revision} if status.update else set()
    needed |= {status.rollback.restored_revision} if status.rollback else set()
    return copies + [r for r in oldest if needed.isdisjoint(by_serving_revision([r]))]
