"""The adapters of ModelServing and ModelBooster, under our CRDs or under Kthena's."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime

from plainserve.api import kinds, labels, names
from plainserve.api.kinds import ModelBooster, ModelServing
from plainserve.api.meta import EPOCH, Json
from plainserve.api.names import Slot
from plainserve.api.pod import Pod
from plainserve.api.reasons import POD_REASONS, STATUS_STALE, is_wait
from plainserve.api.status import ACTIVE, AVAILABLE, UPDATE_IN_PROGRESS, ModelStatus, Status
from plainserve.failure import Failure
from plainserve.failure.status import read_stored
from plainserve.validation.violation import InvalidSpecError
from plainserve_cli.commands.why import outages
from plainserve_cli.commands.why.adapters.base import ModelView
from plainserve_serving.public import read_spec

_SERVING, _BOOSTER = "plainserve-serving", "plainserve-booster"


class _OurView(ModelView[ModelBooster | ModelServing]):
    def __init__(self, obj: ModelBooster | ModelServing) -> None:
        super().__init__(obj, obj.status)

    @property
    def serving(self) -> ModelServing | None:
        """The ModelServing that runs the pods: the object itself, or its child."""
        runner = (self.child or self).obj
        return runner if isinstance(runner, ModelServing) else None

    def stored_failure(self) -> Failure | None:
        stored = read_stored(self.condition, self.status.failure)
        return stored.failure if stored else None

    def is_rejected(self, stored: Failure) -> bool:
        return stored.reason not in POD_REASONS

    def reports_failure(self, stored: Failure | None) -> bool:
        return stored is not None and not is_wait(stored)

    def slots(self) -> Mapping[Slot, Pod]:
        return {slot: pod for pod in self.pods or () if (slot := self.slot_of(pod.name))}

    def slot_of(self, pod_name: str) -> Slot | None:
        return names.slot_of(self.serving.name, pod_name) if self.serving else None

    def roles(self) -> Sequence[str]:
        return [role.get("name", "") for role in self._roles()]

    def _spec(self) -> Json:
        return self.serving.decode_spec() if self.serving else {}

    def _roles(self) -> Sequence[Json]:
        return (self._spec().get("template") or {}).get("roles") or ()

    def is_available(self) -> bool:
        if self.model_status or self.serving is None:
            return super().is_available()
        return bool(self.serving.status.available_replicas)

    def controllers(self) -> Mapping[str, datetime]:
        if self.serving is None or not self._is_run_by_us():
            return {}
        created = (pod.metadata.creation_timestamp for pod in self._our_pods())
        return {_SERVING: max((_changed_at(self.serving.status), *created))}

    def _is_run_by_us(self) -> bool:
        """Kthena writes no `modelStatus`. Its CRDs prune ours, and then only the pods tell."""
        return bool((self.child or self).status.model_status or self._our_pods())

    def _our_pods(self) -> list[Pod]:
        return [pod for pod in self.pods or () if labels.SCALE_TARGET in pod.metadata.labels]

    def missing_pods(self) -> int:
        if self.serving is None or self.pods is None or self.obj.terminating:
            return 0
        live = [pod for pod in self.pods if not (pod.terminating or pod.ended)]
        if live and self._has_old_groups():
            return 0  # those may be of another size
        in_group = sum(role.get("replicas", 1) * _size(role) for role in self._roles())
        return max(int(self._spec().get("replicas", 1) * in_group) - len(live), 0)

    def is_cut_off(self) -> bool:
        return super().is_cut_off() or (self.missing_pods() > 0 and not self._has_whole_group())

    def _has_whole_group(self) -> bool:
        """Some group has a whole replica of each role."""
        sizes = {r.get("name"): _size(r) for r in self._roles() if r.get("replicas", 1)}
        ready = Counter(
            (slot.group, slot.role, slot.replica)
            for slot, pod in self.slots().items()
            if pod.ready and not pod.terminating
        )
        whole = {(group, role) for (group, role, _), n in ready.items() if n >= sizes.get(role, 1)}
        return any(all((group, role) in whole for role in sizes) for group, _ in whole)

    def outage(self, now: datetime) -> Failure | None:
        missing = self.missing_pods() if _SERVING in self.controllers_down else 0
        return outages.unreplaced(missing) if missing else None

    def remarks(self) -> Sequence[str]:
        if self.controllers_down:
            return [outages.stale_status(self.controllers_down)]
        if (missing := self.missing_pods()) and self.is_ready() and not self.lags():
            return [
                f"Its status is stale: it says ready, but {outages.missing_pods(missing)}. "
                "If that lasts, its controllers are down."
            ]
        if self.is_held_back():
            extent = "part of the update" if self.has_new_pod() else "the whole update"
            return [f"The partition holds {extent} back. Lower it to go on."]
        return []

    def is_held_back(self) -> bool:
        """Only a partition keeps pods of an earlier spec."""
        if self.serving is None or not self._has_old_groups() or self.is_updating():
            return False
        try:
            spec = read_spec(self.serving.name, self._spec())
        except InvalidSpecError:
            return False
        return any(policy.partition for policy in (spec.groups, *spec.roles.values()))

    def has_new_pod(self) -> bool:
        if self.serving is None:
            return False
        status = self.serving.status
        if self.pods is None:
            parts = status.components.values()
            on_new = any(part.latest_ready_revision == status.update_revision for part in parts)
        else:
            on_new = any(
                pod.metadata.labels.get(labels.REVISION) == status.update_revision
                for pod in self.pods
            )
        return on_new or bool(status.updated_replicas)

    def _has_old_groups(self) -> bool:
        status = self.serving.status if self.serving else None
        if status is None or not status.update_revision:
            return False
        # Kthena leaves a count of zero out.
        return (status.updated_replicas or 0) < (status.replicas or 0)

    def is_updating(self) -> bool:
        return self.serving is not None and self.serving.status.holds(UPDATE_IN_PROGRESS)

    def is_scaled_to_zero(self) -> bool:
        return self.serving is not None and (not self.serving.status.replicas or self.pods == [])


def _size(role: Json) -> int:
    return 1 + int(role.get("workerReplicas", 0))


def _changed_at(status: Status) -> datetime:
    return max((c.last_transition_time or EPOCH for c in status.conditions), default=EPOCH)


class ServingView(_OurView):
    """A ModelServing, which runs its own pods."""

    kind = kinds.MODEL_SERVING
    short_names = ("serving", "ms")
    ready_condition = AVAILABLE

    def pod_labels(self) -> Mapping[str, str]:
        return {labels.SERVING_NAME: self.obj.name}


class BoosterView(_OurView):
    """A ModelBooster, whose pods are those of its ModelServing."""

    kind = kinds.MODEL_BOOSTER
    short_names = ("booster", "mb")
    ready_condition = ACTIVE
    child_kind = kinds.MODEL_SERVING.name

    def __init__(self, obj: ModelBooster) -> None:
        super().__init__(obj)
        self._is_marked_stale = bool(self.condition and self.condition.reason == STATUS_STALE)
        if self._is_marked_stale:
            self.controllers_down.add(_SERVING)

    @property
    def model_status(self) -> ModelStatus | None:
        """A stale status is judged by the child's last one, which the pods can then disprove."""
        has_both = self._is_marked_stale and self.pods is not None
        return ((self.child if has_both else None) or self).status.model_status

    def controllers(self) -> Mapping[str, datetime]:
        serving = super().controllers()
        return {**serving, _BOOSTER: _changed_at(self.status)} if serving else {}

    def service_name(self) -> str:
        has_service = self.serving is not None and labels.URL in self.serving.metadata.annotations
        return self.obj.name if has_service and self._is_run_by_us() else ""

    def is_cut_off(self) -> bool:
        return super().is_cut_off() or self._has_broken_service()

    def outage(self, now: datetime) -> Failure | None:
        if not self._has_broken_service():
            return super().outage(now)
        return outages.no_endpoints(
            self.obj.name,
            exists=bool(self.services),
            is_unattended=_BOOSTER in self.controllers_down,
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
