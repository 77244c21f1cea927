"""Questions about a pod's state on whose answers the extractor and serving must agree."""

from datetime import timedelta

from plainserve.api.pod import ContainerStatus, Pod

# The kubelet can report Ready=False a moment after it has already restarted the container.
_STATUS_LAG = timedelta(seconds=10)


def has_lost_node(pod: Pod) -> bool:
    """The node controller turns only Ready to False; a live kubelet would have said why."""
    ready = pod.condition("Ready")
    return (
        ready is not None
        and ready.status == "False"
        # A gate that has just opened looks the same until the kubelet's next report.
        and ready.reason != "ReadinessGatesNotReady"
        and pod.holds("ContainersReady")
        and all(pod.holds(gate.condition_type) for gate in pod.spec.readiness_gates)
    )


def served_in_this_run(pod: Pod, container: ContainerStatus) -> bool:
    """By its timestamps, the pod has been Ready since this container last started."""
    started, changed = container.running_since, pod.changed_at("Ready")
    if started is None:
        return False
    return pod.ready or (changed is not None and changed - started > _STATUS_LAG)
