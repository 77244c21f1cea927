"""The adapter of a ModelBooster, under our CRD or Kthena's."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from plainserve.adapters.modelserving import (
    SERVING_LEASE,
    START_CONTROLLERS,
    OwnWorkload,
    last_transition,
)
from plainserve.adapters.workload import InferredReason
from plainserve.api import kinds, labels
from plainserve.api.kinds import ModelBooster
from plainserve.api.pod import Pod
from plainserve.api.reasons import STATUS_STALE
from plainserve.api.status import ACTIVE, ModelStatus
from plainserve.failure import Failure

RESTORED_BY_BOOSTER = (
    "The booster restores it by itself, so stop whatever keeps changing it. "
    "Check that the booster runs."
)

_BOOSTER_LEASE = "plainserve-booster"


class ModelBoosterWorkload(OwnWorkload):
    """A ModelBooster, whose pods are those of its ModelServing."""

    kind = kinds.MODEL_BOOSTER
    short_names = ("booster", "mb")
    ready_condition = ACTIVE
    child_kind = kinds.MODEL_SERVING.name

    def __init__(self, obj: ModelBooster) -> None:
        super().__init__(obj)
        self._is_marked_stale = bool(self.condition and self.condition.reason == STATUS_STALE)
        if self._is_marked_stale:
            self.controllers_down.add(SERVING_LEASE)

    @property
    def model_status(self) -> ModelStatus | None:
        """A stale status is judged by the child's last one, which the pods can then disprove."""
        has_both = self._is_marked_stale and self.pods is not None
        return ((self.child if has_both else None) or self).status.model_status

    def controller_activity(self) -> Mapping[str, datetime]:
        serving = super().controller_activity()
        return {**serving, _BOOSTER_LEASE: last_transition(self.status)} if serving else {}

    def service_name(self) -> str:
        has_service = self.serving is not None and labels.URL in self.serving.metadata.annotations
        return self.obj.name if has_service and self._is_run_by_us() else ""

    def is_unreachable(self) -> bool:
        return super().is_unreachable() or self._has_broken_service()

    def inferred_failure(self, now: datetime) -> Failure | None:
        if not self._has_broken_service():
            return super().inferred_failure(now)
        summary = f"the Service {self.obj.name} has no endpoints"
        mismatch = "Its selector matches no ready pod of the model."
        return Failure(
            InferredReason.NO_ENDPOINTS,
            summary,
            pod="",
            summary=summary,
            evidence=mismatch if self.services else "It does not exist.",
            hint=START_CONTROLLERS
            if _BOOSTER_LEASE in self.controllers_down
            else RESTORED_BY_BOOSTER,
        )

    def remarks(self) -> Sequence[str]:
        is_stale = self.controllers_down or (self.is_ready() and self.missing_pods())
        has_no_pod = self.service_name() and self.missing_pods() and not self._ready_entry_pods()
        empty = [f"The Service {self.obj.name} has no endpoints."]
        return [*super().remarks(), *(empty if is_stale and has_no_pod else [])]

    def _has_broken_service(self) -> bool:
        """There are pods to send requests to, and the Service leads to none of them."""
        pods = self._ready_entry_pods()
        if self.services is None or not pods or self.obj.terminating:
            return False
        # With no selector, somebody else writes the endpoints.
        selectors = [service.decode_spec().get("selector") or {} for service in self.services]
        return not any(s.items() <= pod.metadata.labels.items() for s in selectors for pod in pods)

    def _ready_entry_pods(self) -> list[Pod]:
        entries = (pod for slot, pod in self.slots().items() if slot.position == 0)
        return [pod for pod in entries if pod.ready and not pod.terminating]
