"""What an earlier run of serving knew, read back from pod annotations and the stored status."""

from collections.abc import Mapping

import msgspec

from plainserve.api import labels, names
from plainserve.api.kinds import ModelServing
from plainserve.api.names import Slot
from plainserve.api.pod import Pod
from plainserve.api.reasons import POD_REASONS
from plainserve.api.status import AVAILABLE
from plainserve.failure import Failure
from plainserve.failure.status import read_stored, with_parts
from plainserve.text import one_line
from plainserve_serving.planner.layout import Group, Layout, Replica
from plainserve_serving.spec.revisions import Revision


def restore_failures(serving: ModelServing, pods: Mapping[Slot, Pod]) -> dict[Slot, Failure]:
    failures = {slot: failure for slot, pod in pods.items() if (failure := _inherited(pod))}
    stored = read_stored(serving.status.condition(AVAILABLE), serving.status.failure)
    if stored is None or stored.failure.reason not in POD_REASONS:
        return failures
    shown = stored.failure
    if (slot := names.slot_of(serving.name, shown.pod)) is None:
        return failures
    inherited, pod = failures.get(slot), pods.get(slot)
    # A replacement may have failed in the same words as the failure that it inherited. Only the
    # time tells the two apart. Kthena's CRDs do not store it, so there we assume it is inherited.
    same_time = inherited is not None and (
        serving.status.failure is None or inherited.first_seen_time == shown.first_seen_time
    )
    if inherited is None or inherited.message != shown.message or not same_time:
        failures[slot] = msgspec.structs.replace(shown, pod_uid=pod.uid if pod else "")
    return failures


def restore_layout(
    serving: ModelServing, pods: Mapping[Slot, Pod], revisions: Mapping[str, Revision]
) -> Layout:
    """The replica whose failure is shown, if we stopped between its deletion and its return."""
    info = serving.status.failure
    slot = (
        names.slot_of(serving.name, info.location) if info and info.reason in POD_REASONS else None
    )
    if info is None or slot is None or any(other[:3] == slot[:3] for other in pods):
        return Layout()
    revision = revisions.get(info.model_revision_name)
    template = revision.roles.get(slot.role) if revision else None
    if revision is None or template is None:
        return Layout()
    replica = Replica(revision.name, template.hash, template.size, attempts=info.attempts or 0)
    return Layout(
        {slot.group: Group(slot.group, revision.name, {(slot.role, slot.replica): replica})}
    )


def _inherited(pod: Pod) -> Failure | None:
    text = pod.metadata.annotations.get(labels.INHERITED_FAILURE)
    try:
        failure = msgspec.json.decode(text, type=Failure) if text else None
    except msgspec.DecodeError:
        return None
    # Anyone who may edit the pod may edit this, and it ends up in a condition.
    if failure is None or failure.reason not in POD_REASONS or not failure.first_seen_time.tzinfo:
        return None
    failure = with_parts(failure)
    summary, evidence = one_line(failure.summary), one_line(failure.evidence)
    return msgspec.structs.replace(failure, summary=summary, evidence=evidence)
