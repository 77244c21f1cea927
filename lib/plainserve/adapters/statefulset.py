"""The adapter of a StatefulSet."""

from collections.abc import Sequence

from plainserve.adapters.replicated import Replicated, ReplicatedWorkload, refused_pod
from plainserve.adapters.workload import Membership, WorkloadEvent
from plainserve.api.kinds import Kind
from plainserve.api.pod import Pod
from plainserve.failure import Failure

STATEFUL_SET = Kind("apps/v1", "StatefulSet", "statefulsets", Replicated)

# A StatefulSet has no condition for a refused pod, so only these Events show one.
_REFUSALS = "reason=FailedCreate,involvedObject.kind=StatefulSet"


class StatefulWorkload(ReplicatedWorkload):
    """A workload whose pods the StatefulSet controller creates."""

    def _runs_through(self, stateful_set: str) -> bool:
        return stateful_set == self.obj.name

    def event_selectors(self) -> Sequence[str]:
        lacks_pods = self.pods is not None and len(self.pods) < self.wanted_pods
        return [_REFUSALS] if lacks_pods else []

    def stored_failure(self) -> Failure | None:
        standing = filter(self._is_standing_refusal, self.events)
        latest = max(standing, key=lambda event: (event.time, event.version), default=None)
        return refused_pod(latest.message, latest.first_timestamp) if latest else None

    def _is_standing_refusal(self, event: WorkloadEvent) -> bool:
        """An Event outlives its cause. The pod that it names, or a later one, disproves it."""
        return (
            event.reason == "FailedCreate"
            and event.involved_object.kind == STATEFUL_SET.name
            and self._runs_through(event.involved_object.name)
            and event.time >= self.obj.metadata.creation_timestamp
            and not any(
                f" {pod.name} in " in event.message or pod.metadata.creation_timestamp > event.time
                for pod in self.pods or ()
            )
        )


class StatefulSetWorkload(StatefulWorkload):
    """A StatefulSet, whose pods are taken as replicas that each can serve."""

    kind = STATEFUL_SET
    short_names = ("sts",)
    flag_value = "statefulset"
    watch_selector = ("statefulset.kubernetes.io/pod-name",)

    @classmethod
    def membership(cls, pod: Pod) -> Membership | None:
        owner = pod.controller
        if owner is None or owner.kind != cls.kind.name:
            return None
        revision = pod.metadata.labels.get("controller-revision-hash", "")
        return Membership(cls.kind.name, owner.name, owner.uid, revision=revision)

    def is_updating(self) -> bool:
        status, strategy = self.obj.status, self.obj.spec.update_strategy
        due = self.obj.spec.replicas - strategy.rolling_update.partition
        unfinished = status.updated_replicas < due or status.ready_replicas < status.replicas
        rolls = strategy.type != "OnDelete" and status.current_revision != status.update_revision
        return rolls and unfinished
