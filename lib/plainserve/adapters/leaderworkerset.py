"""The adapter of a LeaderWorkerSet, whose crash loop only its Events show.

By default it deletes a whole group when one of its containers restarts, so the pods are always
new. It writes the same Event when a worker is deleted, so one Event alone is no loop.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from plainserve.adapters.replicated import Replicated
from plainserve.adapters.statefulset import StatefulWorkload
from plainserve.adapters.workload import InferredReason, LabelKeys, WorkloadEvent, is_probed
from plainserve.api.kinds import Kind
from plainserve.api.names import Slot
from plainserve.api.pod import Pod
from plainserve.failure import Failure

LEADER_WORKER_SET = Kind(
    "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets", Replicated
)

_LABELS = LabelKeys(
    "leaderworkerset.sigs.k8s.io/name",
    group="leaderworkerset.sigs.k8s.io/group-index",
    role="leaderworkerset.sigs.k8s.io/role",
    revision=("leaderworkerset.sigs.k8s.io/template-revision-hash",),
)
_WORKER_INDEX = "leaderworkerset.sigs.k8s.io/worker-index"

_RECREATED = ("RecreateGroup", "RecreateGroupOnPodRestart")  # the second is its earlier name
_MESSAGE = re.compile(r"pod (\S+) failed, deleted leader pod (\S+) to recreate group (\d+)")
# A round is the time between two restarts. It includes the old pods' shutdown, so rounds differ.
_ROUNDS_OF_PATIENCE = 2
_SHORT_ROUND = timedelta(minutes=5)
_FIX = (
    "The pod's log goes with it. To keep the pod and see the cause, set the restartPolicy of "
    "leaderWorkerTemplate to None, or follow the pod's log until it ends."
)


class _GroupRestarts(NamedTuple):
    """How often one group has been recreated, and the pod that was blamed last."""

    group: str
    leader: str
    pod: str
    times: int
    first: datetime
    last: datetime

    def is_loop(self, pods: Sequence[Pod], size: int, now: datetime) -> bool:
        """Whether the restarts go on, given the group's present pods."""
        if self.times < 2:
            return False
        round_ = (self.last - self.first) / (self.times - 1)
        patient_until = self.last + round_ * _ROUNDS_OF_PATIENCE
        by_name = {pod.name: pod for pod in pods if not pod.terminating}
        leader, blamed = by_name.get(self.leader), by_name.get(self.pod)
        if leader is None:
            return now <= patient_until
        if leader.metadata.creation_timestamp > max(patient_until, self.last + _SHORT_ROUND):
            return False  # something else has replaced the group since
        if blamed is None or len(by_name) < size or not all(p.ready for p in by_name.values()):
            return True
        # With no probe it is ready in every round, so only outliving one shows that it is well.
        return not is_probed(blamed) and round_ <= _SHORT_ROUND and now <= patient_until

    def as_failure(self) -> Failure:
        summary = f"group {self.group} has been recreated {self.times} times"
        return Failure(
            InferredReason.GROUP_RECREATED,
            summary,
            pod=self.pod,
            summary=summary,
            evidence=f"Pod {self.pod} failed, so LeaderWorkerSet deleted the whole group.",
            hint=_FIX,
            first_seen_time=self.first,
        )


class LeaderWorkerSetWorkload(StatefulWorkload):
    """A LeaderWorkerSet. Its counts are of groups, which serve only when they are whole."""

    kind = LEADER_WORKER_SET
    short_names = ("lws",)
    flag_value = "leaderworkerset"
    label_keys = _LABELS

    def _runs_through(self, stateful_set: str) -> bool:
        """It has one StatefulSet for the leaders, and one for the workers of each group."""
        return bool(re.fullmatch(rf"{re.escape(self.obj.name)}(-\d+)?", stateful_set))

    def slots(self) -> Mapping[Slot, Pod]:
        return {
            Slot(_index(pod, _LABELS.group), "", 0, _index(pod, _WORKER_INDEX)): pod
            for pod in self.current_pods()
        }

    def is_updating(self) -> bool:
        return self.status.holds("UpdateInProgress")

    def event_selectors(self) -> Sequence[str]:
        return [*super().event_selectors(), f"involvedObject.kind={self.kind.name}"]

    def inferred_failure(self, now: datetime) -> Failure | None:
        size = self.obj.spec.leader_worker_template.size
        loops = [r for r in self._restarts() if r.is_loop(self._pods_of(r.group), size, now)]
        return max(loops, key=lambda loop: loop.last).as_failure() if loops else None

    def remarks(self) -> Sequence[str]:
        once = [
            f"Group {r.group} was recreated once, after pod {r.pod} failed or was deleted."
            for r in self._restarts()
            if r.times == 1 and not all(pod.ready for pod in self._pods_of(r.group))
        ]
        return once[-1:]

    def _restarts(self) -> list[_GroupRestarts]:
        if self.pods is None:
            return []
        own = (event for event in self.events if event.involved_object.uid == self.obj.uid)
        return [r for r in _restarts_by_group(own) if int(r.group) < self.obj.spec.replicas]

    def _pods_of(self, group: str) -> list[Pod]:
        return [pod for pod in self.pods or () if pod.metadata.labels.get(_LABELS.group) == group]


def _index(pod: Pod, label: str) -> int:
    value = pod.metadata.labels.get(label, "")
    return int(value) if value.isdecimal() else 0


def _restarts_by_group(events: Iterable[WorkloadEvent]) -> list[_GroupRestarts]:
    """Reads the Events of one set. Those from before its last edit do not count."""
    by_group: dict[str, list[tuple[WorkloadEvent, re.Match[str]]]] = defaultdict(list)
    for event in sorted(events, key=lambda event: event.time):
        if event.reason == "CreatingRevision":
            by_group.clear()
        elif event.reason in _RECREATED and (match := _MESSAGE.search(event.message)):
            by_group[match[3]].append((event, match))
    return [
        _GroupRestarts(
            group,
            leader=seen[-1][1][2],
            pod=seen[-1][1][1],
            times=sum(event.times for event, _ in seen),
            first=min(event.first_time for event, _ in seen),
            last=seen[-1][0].time,
        )
        for group, seen in by_group.items()
    ]
