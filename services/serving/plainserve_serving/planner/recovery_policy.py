"""When recovery may delete a pod that has failed."""

from datetime import datetime, timedelta

from plainserve.api.meta import EPOCH
from plainserve.api.pod import ContainerStatus, Pod, has_lost_node, served_in_this_run
from plainserve.api.reasons import CRASHES, Reason
from plainserve.failure import Failure
from plainserve_serving.spec import RecoveryPolicy, Spec

_LOAD_ALLOWANCE = timedelta(minutes=30)
# The kubelet restarts a container at once the first time, and after 10 s at the latest.
_RESTART_ALLOWANCE = timedelta(seconds=15)


def recovery_due(pod: Pod, failure: Failure | None, spec: Spec, *, alone: bool) -> datetime | None:
    """None if nothing is wrong that recovery acts on. `failure` is the pod's own, if known."""
    if pod.ended:
        return EPOCH  # it cannot recover by itself, so a grace period would be lost time
    if pod.ready or spec.recovery is RecoveryPolicy.NONE:
        return None
    if has_lost_node(pod):
        return (pod.changed_at("Ready") or EPOCH) + spec.grace
    crashed = crashed_containers(pod, failure)
    if not crashed:
        return None
    exits = [
        (c.last_exit and c.last_exit.finished_at) or pod.metadata.creation_timestamp
        for c in crashed
    ]
    # Each further crash renews the exit time, but not the grace period.
    first = [failure.first_seen_time] if failure and failure.reason in CRASHES else []
    due = min(exits + first) + spec.grace
    if alone and all(c.restart_count <= (1 if c.state.running else 0) for c in crashed):
        # It has no peers to bring back in step, and a new pod would only load all over again.
        starts = [c.running_since + _load_allowance(pod) for c in crashed if c.running_since]
        due = max(due, *starts, max(exits) + _RESTART_ALLOWANCE)
    return due


def crashed_containers(pod: Pod, failure: Failure | None) -> list[ContainerStatus]:
    """The long-running containers that have exited since the pod was last Ready."""

    def since_ready(container: ContainerStatus) -> bool:
        if container.state.running is None:
            return True
        # The extractor saw every state, so its word beats a guess from timestamps.
        if (
            failure is not None
            and failure.reason in CRASHES
            and failure.container == container.name
        ):
            return True
        if failure is not None and failure.reason == Reason.ENGINE_NOT_READY:
            return False
        return not served_in_this_run(pod, container)

    return [c for c in pod.long_running if c.last_exit is not None and since_ready(c)]


def _load_allowance(pod: Pod) -> timedelta:
    budgets = [
        probe.initial_delay_seconds + probe.period_seconds * probe.failure_threshold
        for container in pod.spec.containers
        if (probe := container.startup_probe)
    ]
    return timedelta(seconds=min(max(budgets), 2**31)) if budgets else _LOAD_ALLOWANCE
