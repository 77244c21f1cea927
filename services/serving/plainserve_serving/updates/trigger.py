"""Decides when a failure of the spec's revision is reason enough to give the update up."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from plainserve.api.meta import EPOCH
from plainserve.api.names import Slot
from plainserve.api.pod import Pod
from plainserve.api.reasons import DISRUPTIONS, Reason, is_wait
from plainserve.api.status import FailureInfo
from plainserve.failure import Failure, retries
from plainserve.failure.ranking import find_culprits
from plainserve_serving.spec import Spec
from plainserve_serving.spec.revisions import Revision

_AT_ONCE = EPOCH
# Their back-offs add up to about the default patience.
_MOST_RECREATIONS = 7
# The one eviction that a pod brings on itself.
_OWN_EVICTION = "EphemeralStorageExceeded"


class Trigger(NamedTuple):
    """A failure, and the time from which it justifies a rollback if nothing changes."""

    at: datetime
    failure: Failure


def first_trigger(
    spec: Spec,
    good: Revision,
    pods: Mapping[Slot, Pod],
    failures: Mapping[Slot, Failure],
    rejections: Mapping[Slot, Failure],
    shown: FailureInfo | None,
) -> Trigger | None:
    """`good` is the revision to return to, and `shown` the failure in the stored status."""
    if (patience := spec.rollback_after) is None:
        return None
    triggers = [
        *_of_pods(spec, good, pods, failures, patience),
        *_of_rejections(spec.revision.name, rejections, shown, patience),
    ]
    return min(triggers, key=lambda trigger: (trigger.at, trigger.failure.pod), default=None)


def _of_pods(
    spec: Spec,
    good: Revision,
    pods: Mapping[Slot, Pod],
    failures: Mapping[Slot, Failure],
    patience: timedelta,
) -> Iterator[Trigger]:
    with_pod = {slot: failure for slot, failure in failures.items() if slot in pods}
    for slot, failure in find_culprits(with_pod, pods):
        pod, role = pods[slot], spec.revision.roles.get(slot.role)
        # An update of single roles has no part in the failure of a role that it leaves alone.
        untouched = spec.by_role and role == good.roles.get(slot.role)
        if failure.revision != spec.revision.name or untouched or pod.ready:
            continue
        if at := _due(failure, pod, patience):
            yield Trigger(at, failure)


def _due(failure: Failure, pod: Pod, patience: timedelta) -> datetime | None:
    if failure.evidence_pending:
        return None  # the log may yet show another cause
    if failure.cause in retries.FUTILE:
        return _AT_ONCE
    if failure.version > pod.version:
        return None  # the report outran our watch, so this pod does not show whether a try runs
    is_disruption = failure.reason in DISRUPTIONS and failure.cause != _OWN_EVICTION
    if is_disruption or is_wait(failure) or retries.is_trying(failure, pod):
        return None
    if retries.is_out_of_tries(failure, pod):
        return _AT_ONCE
    # Recovery replaces a pod that keeps failing, and the failure's time begins anew with each.
    if retries.recreations(pod) >= _MOST_RECREATIONS:
        return _AT_ONCE
    return failure.first_seen_time + patience


def _of_rejections(
    newest: str, rejections: Mapping[Slot, Failure], shown: FailureInfo | None, patience: timedelta
) -> Iterator[Trigger]:
    """Pods that passed their dry run may still be refused, as by a quota that is full by now."""
    # Each try is rejected anew, and only the status knows since when.
    if shown and shown.time and shown.reason == Reason.CREATION_FAILED:
        since = shown.time + patience
        yield from (Trigger(since, f) for f in rejections.values() if f.revision == newest)
