"""Keeps a `restartedAt` that the spec has lost, as to `kubectl replace`, so no pod restarts."""

from collections.abc import Mapping

import msgspec

from plainserve.api import labels
from plainserve.api.kinds import ControllerRevision, ModelServing
from plainserve.api.meta import Json, Record
from plainserve_serving.spec import Spec


class _Settings(Record, frozen=True):
    restarted_at: str = ""


def with_last_restart(
    serving: ModelServing, earlier: Spec | None, revisions: Mapping[str, ControllerRevision]
) -> Json:
    """The ModelServing's spec. `earlier` is the last valid one, if this run has seen one."""
    spec = serving.decode_spec()
    if spec.get("restartedAt"):
        return spec
    last = earlier.settings.get("restartedAt") if earlier else _last_stored(serving, revisions)
    return spec | {"restartedAt": last} if last else spec


def _last_stored(serving: ModelServing, revisions: Mapping[str, ControllerRevision]) -> str:
    if stored := revisions.get(f"{serving.name}-{serving.status.update_revision}"):
        return _recorded(stored)
    # A restore drops the status. `plainserve restart` writes times, of which the last sorts last.
    return max(map(_recorded, revisions.values()), default="")


def _recorded(stored: ControllerRevision) -> str:
    text = stored.metadata.annotations.get(labels.ACCEPTED_SPEC, "{}")
    try:
        return msgspec.json.decode(text, type=_Settings).restarted_at
    except msgspec.DecodeError:
        return ""
