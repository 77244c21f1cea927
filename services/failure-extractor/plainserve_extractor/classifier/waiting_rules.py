"""The rules about pods that report nothing wrong, and are judged by how long they take."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from plainserve.api.pod import ContainerStatus, Pod, PodResourceClaim
from plainserve.api.reasons import Reason
from plainserve.failure.causes import HINTS, Source, rule_for
from plainserve.text.redaction import clean
from plainserve_extractor.classifier import mesh
from plainserve_extractor.classifier.classification import Classification
from plainserve_extractor.diagnosis import Diagnosis

# Long enough for a mesh that lets the peers through in some way that the pod does not show.
_PEERS_MEET = timedelta(minutes=1)
_KUBELET_SILENT = rule_for("KubeletNotResponding", Source.FIELDS)


@dataclass(frozen=True)
class Thresholds:
    """How long each step of a start-up may take before it is reported."""

    scheduler: timedelta = timedelta(seconds=30)
    stall: timedelta = timedelta(minutes=5)
    load: timedelta = timedelta(minutes=30)
    init: timedelta = timedelta(hours=2)


def overdue(pod: Pod, thresholds: Thresholds, *, was_ready: bool) -> Classification | None:
    """The classification that holds from its `since` on, if the pod stays as it is."""
    if not pod.scheduled:
        return _unanswered(pod, thresholds)
    for container in pod.status.init_container_statuses:
        if pod.runs_to_completion(container.name) and container.running_since:
            cut_off = mesh.holds_peers_up(pod, container.name)
            return Classification(
                Reason.STARTUP_STALLED,
                "is still running, and the engine waits for it",
                container=container,
                since=container.running_since + (_PEERS_MEET if cut_off else thresholds.init),
                diagnosis=cut_off or Diagnosis(hint=HINTS["init_still_running"]),
            )
    uncreated = [container for container in pod.containers if container.state.waiting]
    if uncreated or not pod.containers:
        return _stalled(pod, uncreated[0] if uncreated else None, thresholds)
    return _unready(pod, thresholds, was_ready=was_ready)


def _unanswered(pod: Pod, thresholds: Thresholds) -> Classification:
    scheduler = pod.spec.scheduler_name or "default-scheduler"
    hint = (
        "default_scheduler_silent" if scheduler == "default-scheduler" else "other_scheduler_silent"
    )
    # The scheduler writes neither a condition nor an Event while a claim is missing.
    claims = ", ".join(map(_claim, pod.spec.resource_claims))
    return Classification(
        Reason.SCHEDULER_NOT_RESPONDING,
        f'has had no answer from the scheduler "{scheduler}"',
        since=pod.metadata.creation_timestamp + thresholds.scheduler,
        diagnosis=Diagnosis(clean(f"it needs {claims}"), hint=HINTS["claims_unanswered"])
        if claims
        else Diagnosis(hint=HINTS[hint]),
    )


def _claim(claim: PodResourceClaim) -> str:
    if claim.resource_claim_name:
        return f'ResourceClaim "{claim.resource_claim_name}"'
    return f'a claim from ResourceClaimTemplate "{claim.resource_claim_template_name}"'


def last_step_at(pod: Pod) -> datetime:
    """When the pod was scheduled, or one of its containers last started or finished."""
    steps = [pod.changed_at("PodScheduled") or pod.metadata.creation_timestamp]
    for other in pod.containers:
        finished = other.state.terminated.finished_at if other.state.terminated else None
        steps += filter(None, (other.running_since, finished))
    return max(steps)


def _stalled(pod: Pod, container: ContainerStatus | None, thresholds: Thresholds) -> Classification:
    return Classification(
        Reason.STARTUP_STALLED,
        "has not been created yet" if container else "is scheduled, but has no container yet",
        container.waiting_reason if container else "",
        container,
        # An hour of downloading is no stall, so the clock starts again with each step.
        since=last_step_at(pod) + thresholds.stall,
        # A kubelet lists the containers before it mounts or pulls anything for them.
        diagnosis=Diagnosis(hint=HINTS["container_not_created"])
        if container
        else Diagnosis.of(_KUBELET_SILENT, ""),
    )


def _unready(pod: Pod, thresholds: Thresholds, *, was_ready: bool) -> Classification | None:
    starts: list[datetime] = [c.running_since for c in pod.long_running if c.running_since]
    if not starts:
        return None
    changed = pod.changed_at("Ready")
    container = next((c for c in pod.long_running if not c.ready), None)
    gates = [g.condition_type for g in pod.spec.readiness_gates if not pod.holds(g.condition_type)]
    detail = f" (readiness gate {', '.join(gates)})" if gates and container is None else ""
    if was_ready or (changed is not None and changed > max(starts)):
        what = f"was ready and no longer is{detail}"
        return Classification(Reason.ENGINE_NOT_READY, what, container=container, was_ready=True)
    return Classification(
        Reason.ENGINE_NOT_READY,
        f"is running, but has not become ready{detail}",
        container=container,
        since=max(starts) + thresholds.load,
        diagnosis=Diagnosis(hint="" if detail else HINTS["never_ready"]),
    )
