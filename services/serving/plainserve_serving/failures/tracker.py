"""Holds one ModelServing's failures, and applies the rules of their lifetime to them."""

from collections.abc import Container, Mapping, Sequence
from datetime import datetime

import msgspec

from plainserve.api import labels, names
from plainserve.api.kinds import ModelServing
from plainserve.api.meta import Object
from plainserve.api.names import Slot
from plainserve.api.pod import Pod
from plainserve.api.reasons import POD_REASONS
from plainserve.api.status import AVAILABLE
from plainserve.failure import Failure
from plainserve.failure.lifetime import is_same_fault
from plainserve.failure.status import read_stored, with_parts
from plainserve.text import one_line
from plainserve_serving.failures import slots
from plainserve_serving.failures.history import FailureHistory
from plainserve_serving.planner.child_index import Groups
from plainserve_serving.planner.layout import Layout


class FailureTracker:
    """The failure that stands in each slot. It tells the history of each one that ends."""

    def __init__(self, restored: Mapping[Slot, Failure], history: FailureHistory) -> None:
        self.failures = restored
        """Replaced at each change, so a plan can keep the one that it was made from."""
        self.snapshots_seen = 0
        self._history = history

    def take_snapshot(
        self, number: int, failing: Container[str], pods: Mapping[Slot, Pod], now: datetime
    ) -> None:
        """`failing` has the UIDs of the pods in the extractor's snapshot of that number."""
        self.snapshots_seen = number
        standing = slots.drop_absent(self.failures, pods, failing)
        self._end(self.failures.keys() - standing.keys(), pods, now)

    def take_reports(self, owner: Object, reports: Sequence[slots.Report], now: datetime) -> None:
        if not reports:
            return
        before = self.failures
        self.failures = slots.merge(before, owner, reports)
        for failure, cleared in reports:
            if (slot := _slot_of(owner, failure)) is None:
                continue
            old, new = before.get(slot), self.failures.get(slot)
            if old and not (new and is_same_fault(old, new)):
                self._history.end(slot, old, failure.version if cleared else old.version, now)
            if cleared and new is None:  # it may have come and gone between two reports
                self._history.end(slot, failure, failure.version, now)

    def take_healed(
        self, owner: Object, crashes: Sequence[Failure], pods: Mapping[Slot, Pod]
    ) -> None:
        for crash in crashes:
            if (slot := _slot_of(owner, crash)) is None:
                continue
            standing, pod = self.failures.get(slot), pods.get(slot)
            # One that still stands is counted when it ends.
            if standing is None or not is_same_fault(standing, crash):
                ready_at = pod.changed_at("Ready") if pod and pod.ready else None
                self._history.heal(slot, crash, ready_at or crash.first_seen_time)

    def record_before_deletion(self, pod_uids: Container[str], now: datetime) -> None:
        """Puts these pods' failures in the history. They stand until the plan that ends them."""
        for slot, failure in sorted(self.failures.items()):
            if failure.pod_uid in pod_uids:
                self._history.end(slot, failure, failure.version, now)

    def expire(
        self,
        groups: Groups,
        layout: Layout,
        pods: Mapping[Slot, Pod],
        now: datetime,
        *,
        streaming: bool,
    ) -> None:
        """Drops what the pods of these groups show to be over."""
        own = slots.in_groups(self.failures, groups)
        standing = slots.expire(own, layout, pods, streaming=streaming)
        self._end(own.keys() - standing.keys(), pods, now)

    def _end(self, over: set[Slot], pods: Mapping[Slot, Pod], now: datetime) -> None:
        for slot in sorted(over):
            failure, pod = self.failures[slot], pods.get(slot)
            own = pod if pod and pod.uid == failure.pod_uid and not pod.terminating else None
            self._history.end(slot, failure, own.version if own else None, now)
        if over:
            self.failures = {s: f for s, f in self.failures.items() if s not in over}


def _slot_of(owner: Object, failure: Failure) -> Slot | None:
    return names.slot_of(owner.name, failure.pod) if failure.workload_uid == owner.uid else None


def restore_failures(serving: ModelServing, pods: Mapping[Slot, Pod]) -> dict[Slot, Failure]:
    """What an earlier run of serving knew, by the pods' annotations and the stored status."""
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
