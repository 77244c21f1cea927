"""Decides when a failure is over: in general, once a pod has got past the step that failed.

The extractor asks `outlasts` at each state of a pod. Serving asks `is_over` of its own view of the
pod, and `is_disproved` when the extractor sends a snapshot that lacks the failure.
"""

from collections.abc import Callable
from typing import TypeAlias

from plainserve.api.pod import ContainerStatus, Pod
from plainserve.api.reasons import CRASHES, DISRUPTIONS, WAITS, Reason, is_wait
from plainserve.failure import Failure

_Check: TypeAlias = Callable[[Pod, Failure], bool]

# These reasons say only that something takes long.
_ONLY_SLOW = WAITS | {Reason.ENGINE_NOT_READY, Reason.SCHEDULER_NOT_RESPONDING}
EARLY_FAILURE_CAUSES = frozenset(
    {"ConfigMapMissing", "KeyMissing", "RuntimeHandlerMissing", "SecretMissing"}
    | {"LoopbackHost", "ProbeMisdirected", "VolumeClaimMissing"}
)
"""The causes that make a slow start a failure before its time is up, as no waiting cures them."""


def outlasts(failure: Failure, pod: Pod, reason_now: str | None) -> bool:
    """The failure stands, though between two tries its pod shows nothing wrong, or only delay."""
    if failure.reason in _ONLY_SLOW or failure.reason in DISRUPTIONS:
        return False
    return (reason_now is None or reason_now in _ONLY_SLOW) and not _has_passed(pod, failure)


def is_over(failure: Failure, pod: Pod | None, *, replica_ready: bool, streaming: bool) -> bool:
    """`pod` is the failed pod or its replacement. `streaming` means that reports are arriving."""
    if pod is None or pod.version <= failure.version:
        return False
    if pod.uid == failure.pod_uid:
        # The state that passes one step may fail the next. While the extractor can tell us
        # which, clearing first would show a generic reason in between.
        return _has_passed(pod, failure) and (pod.ready or not streaming)
    if failure.reason in CRASHES and not pod.runs_to_completion(failure.container):
        # A worker without a probe is Ready the moment it starts, long before it has loaded.
        return replica_ready
    return is_wait(failure) or _has_passed(pod, failure)


def is_disproved(failure: Failure, pod: Pod | None) -> bool:
    """Whether a snapshot that lacks this failure shows that it is over."""
    if pod is None or pod.uid != failure.pod_uid or pod.terminating:
        return False
    # A restarted extractor misses the crash of a container that now waits for the rest of its pod,
    # and needs some seconds to find an early failure again.
    is_early = failure.reason in _ONLY_SLOW and failure.cause in EARLY_FAILURE_CAUSES
    return not (failure.reason in CRASHES or is_early) or _has_passed(pod, failure)


def _has_passed(pod: Pod, failure: Failure) -> bool:
    """The pod, which is the failed one or its replacement, got past the step that failed."""
    if pod.disrupted or pod.terminating or pod.ended:
        return False
    check = _PASSED_WHEN.get(failure.reason)
    return pod.ready or (check is not None and check(pod, failure))


def _replacement_is_scheduled(pod: Pod, failure: Failure) -> bool:
    return pod.uid != failure.pod_uid and pod.scheduled


def _is_scheduled(pod: Pod, _: Failure) -> bool:
    return pod.scheduled


def _is_admitted(pod: Pod, _: Failure) -> bool:
    return bool(pod.containers)


def _container_was_created(pod: Pod, failure: Failure) -> bool:
    state = _container(pod, failure).state
    return state.running is not None or state.terminated is not None


def _stall_is_over(pod: Pod, failure: Failure) -> bool:
    if failure.cause == "MeshProxyNotStarted":  # the container runs, and cannot finish
        return _init_container_has_completed(pod, failure)
    was_created = _container_was_created(pod, failure) if failure.container else pod.containers
    return not is_wait(failure) and bool(was_created)


def _container_has_started(pod: Pod, failure: Failure) -> bool:
    container = _container(pod, failure)
    return container.state.running is not None or container.completed


def _init_container_has_completed(pod: Pod, failure: Failure) -> bool:
    return _container(pod, failure).completed and pod.runs_to_completion(failure.container)


# What shows, before the pod is Ready, that the step has succeeded. Other reasons wait for Ready.
_PASSED_WHEN: dict[str, _Check] = {
    Reason.PREEMPTED: _replacement_is_scheduled,
    Reason.EVICTED: _replacement_is_scheduled,
    Reason.NODE_LOST: _replacement_is_scheduled,
    Reason.SCHEDULING_GATED: _is_scheduled,
    Reason.SCHEDULING_FAILED: _is_scheduled,
    Reason.SCHEDULER_NOT_RESPONDING: _is_scheduled,
    Reason.NODE_REJECTED: _is_admitted,
    Reason.IMAGE_PULL_FAILED: _container_was_created,
    Reason.CONFIG_INVALID: _container_was_created,
    Reason.STARTUP_STALLED: _stall_is_over,
    Reason.START_FAILED: _container_has_started,
    Reason.DOWNLOADER_FAILED: _init_container_has_completed,
    Reason.INIT_FAILED: _init_container_has_completed,
    Reason.OOM_KILLED: _init_container_has_completed,
}


def _container(pod: Pod, failure: Failure) -> ContainerStatus:
    return pod.container(failure.container) or ContainerStatus(failure.container)
