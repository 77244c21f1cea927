"""The adapters of the kinds that run any pod: Deployment, StatefulSet, LeaderWorkerSet and Pod."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime

from plainserve.api import kinds
from plainserve.api.names import Slot
from plainserve.api.pod import Pod
from plainserve.failure import Failure
from plainserve_cli.commands.why.adapters import workload_kinds
from plainserve_cli.commands.why.adapters.base import ModelView
from plainserve_cli.commands.why.adapters.recreations import Recreations, recreations
from plainserve_cli.commands.why.adapters.workload_kinds import Workload
from plainserve_cli.commands.why.refusals import REFUSAL_FIELDS, WorkloadEvent, refused_pod
from plainserve_extractor.public import WORKLOADS, built_in_membership

_LWS = WORKLOADS["leaderworkerset"]
_WORKER_INDEX = "leaderworkerset.sigs.k8s.io/worker-index"


class _WorkloadView(ModelView[Workload]):
    # Their conditions only repeat what the counts say.
    ready_condition = ""

    def __init__(self, obj: Workload) -> None:
        super().__init__(obj, obj.status)

    @property
    def wanted_pods(self) -> int:
        return self.obj.spec.replicas * self.obj.spec.leader_worker_template.size

    def pod_labels(self) -> Mapping[str, str]:
        return self.obj.spec.selector.match_labels

    def own_pods(self, labelled: Sequence[Pod]) -> list[Pod]:
        pods = [pod for pod in labelled if self._owns(pod)]
        # Evicted pods stay behind, and say nothing once they have been replaced.
        live = [pod for pod in pods if not (pod.ended or pod.terminating)]
        return live if len(live) >= self.wanted_pods else pods

    def _owns(self, pod: Pod) -> bool:
        """Selectors may overlap, so the owner decides."""
        owner = built_in_membership(pod)
        return (owner.kind, owner.workload) == (self.kind.name, self.obj.name)

    def is_rejected(self, stored: Failure) -> bool:
        return True  # they store no other failure

    def reports_failure(self, stored: Failure | None) -> bool:
        return stored is not None

    def has_status(self) -> bool:
        return bool(self.status.observed_generation or self.status.conditions)

    def is_ready(self) -> bool:
        return self.obj.status.ready_replicas >= self.obj.spec.replicas and not self.is_updating()

    def is_available(self) -> bool:
        return self.obj.status.ready_replicas > 0

    def is_scaled_to_zero(self) -> bool:
        return self.obj.spec.replicas == 0


class DeploymentView(_WorkloadView):
    """A Deployment, with the pods of all its ReplicaSets."""

    kind = workload_kinds.DEPLOYMENT
    short_names = ("deploy",)

    def stored_failure(self) -> Failure | None:
        # A missed progress deadline is no failure: a large model loads for longer than that.
        refusal = self.status.condition("ReplicaFailure")
        if refusal and refusal.holds and refusal.reason == "FailedCreate":
            return refused_pod(refusal.message, refusal.last_transition_time)
        return None

    def is_updating(self) -> bool:
        status = self.obj.status
        return status.updated_replicas < status.replicas and not self.obj.spec.paused


class _StatefulView(_WorkloadView):
    """A workload whose pods the StatefulSet controller creates."""

    def _runs_through(self, stateful_set: str) -> bool:
        return stateful_set == self.obj.name

    def wanted_events(self) -> Sequence[str]:
        lacks_pods = self.pods is not None and len(self.pods) < self.wanted_pods
        return [REFUSAL_FIELDS] if lacks_pods else []

    def stored_failure(self) -> Failure | None:
        standing = filter(self._stands, self.events)
        latest = max(standing, key=lambda event: (event.time, event.version), default=None)
        return refused_pod(latest.message, latest.first_timestamp) if latest else None

    def _stands(self, event: WorkloadEvent) -> bool:
        """An Event outlives its cause. The pod that it names, or a later one, disproves it."""
        return (
            event.reason == "FailedCreate"
            and event.involved_object.kind == workload_kinds.STATEFUL_SET.name
            and self._runs_through(event.involved_object.name)
            and event.time >= self.obj.metadata.creation_timestamp
            and not any(
                f" {pod.name} in " in event.message or pod.metadata.creation_timestamp > event.time
                for pod in self.pods or ()
            )
        )


class StatefulSetView(_StatefulView):
    """A StatefulSet, whose pods are taken as replicas that each can serve."""

    kind = workload_kinds.STATEFUL_SET
    short_names = ("sts",)

    def is_updating(self) -> bool:
        status, strategy = self.obj.status, self.obj.spec.update_strategy
        due = self.obj.spec.replicas - strategy.rolling_update.partition
        unfinished = status.updated_replicas < due or status.ready_replicas < status.replicas
        rolls = strategy.type != "OnDelete" and status.current_revision != status.update_revision
        return rolls and unfinished


class LeaderWorkerSetView(_StatefulView):
    """A LeaderWorkerSet. Its counts are of groups, which serve only when they are whole."""

    kind = workload_kinds.LEADER_WORKER_SET
    short_names = ("lws",)

    def pod_labels(self) -> Mapping[str, str]:
        return {_LWS.name: self.obj.name}

    def _owns(self, pod: Pod) -> bool:
        return True  # the label is the operator's own

    def _runs_through(self, stateful_set: str) -> bool:
        """It has one for the leaders, and one for the workers of each group."""
        return bool(re.fullmatch(rf"{re.escape(self.obj.name)}(-\d+)?", stateful_set))

    def slots(self) -> Mapping[Slot, Pod]:
        return {
            Slot(_index(pod, _LWS.group), "", 0, _index(pod, _WORKER_INDEX)): pod
            for pod in self.current_pods()
        }

    def is_updating(self) -> bool:
        return self.status.holds("UpdateInProgress")

    def wanted_events(self) -> Sequence[str]:
        return [*super().wanted_events(), f"involvedObject.kind={self.kind.name}"]

    def outage(self, now: datetime) -> Failure | None:
        size = self.obj.spec.leader_worker_template.size
        loops = [r for r in self._recreations() if r.is_loop(self._pods_of(r.group), size, now)]
        return max(loops, key=lambda loop: loop.last).as_failure() if loops else None

    def remarks(self) -> Sequence[str]:
        once = [
            f"Group {r.group} was recreated once, after pod {r.pod} failed or was deleted."
            for r in self._recreations()
            if r.times == 1 and not all(pod.ready for pod in self._pods_of(r.group))
        ]
        return once[-1:]

    def _recreations(self) -> list[Recreations]:
        if self.pods is None:
            return []
        own = (event for event in self.events if event.involved_object.uid == self.obj.uid)
        return [r for r in recreations(own) if int(r.group) < self.obj.spec.replicas]

    def _pods_of(self, group: str) -> list[Pod]:
        return [pod for pod in self.pods or () if pod.metadata.labels.get(_LWS.group) == group]


def _index(pod: Pod, label: str) -> int:
    value = pod.metadata.labels.get(label, "")
    return int(value) if value.isdecimal() else 0


class PodView(ModelView[Pod]):
    """One pod, whatever runs it."""

    kind = kinds.POD
    short_names = ("po",)
    ready_condition = ""

    def __init__(self, obj: Pod) -> None:
        super().__init__(obj)
        self.pods = [obj]

    def has_status(self) -> bool:
        return True

    def is_ready(self) -> bool:
        return self.obj.ready
