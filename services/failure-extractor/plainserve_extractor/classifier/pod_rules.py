"""The rules about a pod as a whole: disruption, admission, scheduling and its node."""

import re
from dataclasses import replace
from datetime import datetime, timedelta

from plainserve.api.pod import Pod, has_lost_node
from plainserve.api.reasons import NODE_COMING, Reason
from plainserve.failure.causes import HINTS, Source, rule_for
from plainserve.failure.lifetime import GANG_WAITS
from plainserve.text.redaction import clean
from plainserve_extractor.classifier.classification import Classification
from plainserve_extractor.diagnosis import Diagnosis, status_text

# Any other reason of DisruptionTarget is an eviction.
_DISRUPTIONS = {
    "PreemptionByScheduler": Reason.PREEMPTED,
    "PreemptionByKubeScheduler": Reason.PREEMPTED,
    "DeletionByTaintManager": Reason.NODE_LOST,
    "DeletionByPodGC": Reason.NODE_LOST,
}
_ADMISSION_REASONS = frozenset(
    {
        "UnexpectedAdmissionError",
        "NodeAffinity",
        "NodeName",
        "NodePorts",
        "TaintToleration",
        "TopologyAffinityError",
        "SMTAlignmentError",
        "SysctlForbidden",
        "AppArmor",
        "PodOSNotSupported",
        "PodOSSelectorNodeLabelDoesNotMatch",
        "InvalidNodeInfo",
        "NodeShutdown",
    }
)
_ENDING_HINTS = {"DeadlineExceeded": HINTS["deadline_exceeded"], "Succeeded": HINTS["succeeded"]}
# Volcano counts a group's pods by their state, as in "not ready, 1 Pending, 4 minAvailable".
_GANG_COUNTS = re.compile(r"pod ?group is not ready((?:, \d{1,9} \w{1,20}){1,12})")
_NO_MEMBERS = ("minAvailable", "Releasing", "Failed")
_GANG_INCOMPLETE = rule_for(GANG_WAITS, Source.FIELDS)
_NODE_COMING = rule_for(NODE_COMING, Source.FIELDS)
# The cluster autoscaler gives a node 15 minutes, and Karpenter 5 to launch and 15 to register.
# Both then try again for ever, so the time counts from the scheduler's first refusal.
_NODE_WAIT = timedelta(minutes=20)


def _node(pod: Pod) -> str:
    return f"node {pod.spec.node_name}" if pod.spec.node_name else "its node"


def disruption(pod: Pod) -> Classification | None:
    target = pod.condition("DisruptionTarget") if pod.disrupted else None
    if target is None and pod.status.reason != "Evicted":
        return None
    raw_reason = target.reason if target else pod.status.reason
    reason = _DISRUPTIONS.get(raw_reason, Reason.EVICTED)
    if pod.status.reason == "Preempting":  # by the kubelet, for a critical pod
        reason = Reason.PREEMPTED
    what, hint = {
        Reason.PREEMPTED: ("was preempted on", HINTS["preempted"]),
        Reason.NODE_LOST: ("was lost with", HINTS["node_lost"]),
        Reason.EVICTED: ("was evicted from", ""),
    }[reason]
    found = status_text.node_verdict((target.message if target else "") or pod.status.message)
    return Classification(
        reason,
        f"{what} {_node(pod)}",
        raw_reason,
        since=target.last_transition_time if target else pod.changed_at("Ready"),
        diagnosis=found.or_hint(hint),
    )


def ending(pod: Pod) -> Classification | None:
    """A pod that failed only because a container did is left to the container rules."""
    status = pod.status
    if status.phase == "Failed" and _rejected(status.reason, status.message):
        return Classification(
            Reason.NODE_REJECTED,
            f"was rejected by {_node(pod)}",
            status.reason,
            since=pod.changed_at("PodScheduled"),
            diagnosis=status_text.node_verdict(status.message or status.reason).or_hint(
                HINTS["node_rejected"]
            ),
        )
    if status.phase == "Succeeded" or (status.phase == "Failed" and status.reason):
        return termination(pod)
    return None


def _rejected(reason: str, message: str) -> bool:
    return (
        reason.startswith("OutOf")
        or reason in _ADMISSION_REASONS
        or message.startswith("Pod was rejected")
    )


def termination(pod: Pod) -> Classification:
    raw_reason = pod.status.reason or pod.status.phase
    hint = _ENDING_HINTS.get(raw_reason, "")
    if raw_reason == "Succeeded" and pod.spec.restart_policy == "Always":
        hint = HINTS["stopped_by_kubelet"]  # a command that ends would have been run again
    return Classification(
        Reason.TERMINATED,
        f"has ended ({raw_reason})",
        raw_reason,
        since=pod.changed_at("Ready"),
        diagnosis=status_text.node_verdict(pod.status.message).or_hint(hint),
    )


def scheduling(pod: Pod, gang_patience: timedelta) -> Classification | None:
    """The classification holds from its `since` on, which may be still to come."""
    condition = pod.condition("PodScheduled")
    if condition is None or condition.status != "False" or pod.spec.node_name:
        return None
    if condition.reason == "SchedulingGated":
        return Classification(
            Reason.SCHEDULING_GATED,
            "waits for its scheduling gates",
            condition.reason,
            since=condition.last_transition_time,
            diagnosis=Diagnosis(clean(", ".join(gate.name for gate in pod.spec.scheduling_gates))),
        )
    since = condition.last_transition_time or pod.metadata.creation_timestamp
    diagnosis = status_text.scheduling(condition.message)
    # Volcano's cycle may run while the group's other pods are still being created.
    is_early = diagnosis.cause == GANG_WAITS and _lacks_members(condition.message)
    return Classification(
        Reason.SCHEDULING_FAILED,
        "cannot be scheduled",
        condition.reason,
        since=since + gang_patience if is_early else condition.last_transition_time,
        diagnosis=Diagnosis.of(_GANG_INCOMPLETE, diagnosis.evidence) if is_early else diagnosis,
        is_premature=is_early,
    )


def _lacks_members(message: str) -> bool:
    found = _GANG_COUNTS.search(message)
    pairs = (part.split() for part in found[1].split(", ")[1:]) if found else ()
    counts = {state: int(count) for count, state in pairs}
    members = sum(count for state, count in counts.items() if state not in _NO_MEMBERS)
    return members < counts.get("minAvailable", 0)


def node_wait_ends(pod: Pod) -> datetime:
    return (pod.changed_at("PodScheduled") or pod.metadata.creation_timestamp) + _NODE_WAIT


def awaiting_node(unschedulable: Classification) -> Classification:
    diagnosis = Diagnosis.of(_NODE_COMING, unschedulable.diagnosis.evidence)
    return replace(unschedulable, diagnosis=diagnosis)


def lost_node(pod: Pod) -> Classification | None:
    if not has_lost_node(pod):
        return None
    return Classification(
        Reason.NODE_LOST,
        f"is on {_node(pod)}, which has stopped reporting",
        since=pod.changed_at("Ready"),
        diagnosis=Diagnosis(hint=HINTS["node_lost"]),
    )
