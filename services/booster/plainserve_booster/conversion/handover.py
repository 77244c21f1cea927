"""When a model's new pods may take over from its former ones."""

from collections.abc import Mapping

from plainserve.api import labels
from plainserve.api.kinds import ModelServing
from plainserve.api.meta import Json, ObjectWithSpec
from plainserve.api.reasons import Reason
from plainserve.api.status import AVAILABLE
from plainserve.failure.quota import never_fits
from plainserve.failure.status import read_stored

# The selectors name the ModelServing, so they move with a backend's name.
_REACH = ("ports", "selector", "workloadPort", "workloadSelector")


def can_run(serving: ModelServing) -> bool:
    """Serving has tried its pods, and at most a full quota stands in their way."""
    available = serving.status.condition(AVAILABLE)
    if available is None or not _is_accepted(serving):
        return False
    if available.reason != Reason.CREATION_FAILED:
        return True
    stored = read_stored(available, serving.status.failure)
    if stored is None or stored.failure.cause != "QuotaExceeded":
        return False
    return not never_fits(stored.failure.evidence)


def has_taken_over(name: str, running: Mapping[str, ModelServing]) -> bool:
    """Of the ModelServing `name`, the newest revision serves, or no former pod is left."""
    serving = running.get(name)
    if serving is None or len(running) > 1 or not _is_accepted(serving):
        return False
    status = serving.status
    ready = {role.latest_ready_revision for role in status.components.values() if role.replicas}
    return status.current_revision == status.update_revision or ready == {status.update_revision}


def moves_port(wanted: Json | None, stored: ObjectWithSpec) -> bool:
    """Writing or removing this Service or ModelServer would cut off the pods behind it."""
    if wanted is None:
        return True
    # With the same label, the difference is someone's edit of the child.
    written_for = stored.metadata.labels.get(labels.CHILD_REVISION)
    if written_for == wanted["metadata"]["labels"][labels.CHILD_REVISION]:
        return False
    have = stored.decode_spec()
    return any(have.get(field) != wanted["spec"].get(field) for field in _REACH)


def _is_accepted(serving: ModelServing) -> bool:
    available = serving.status.condition(AVAILABLE)
    return (
        available is not None
        and serving.status.observed_generation == serving.metadata.generation
        and available.reason != Reason.INVALID_SPEC
    )
