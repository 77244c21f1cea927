"""The classifier on states that no recording has."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from plainserve.api.reasons import POD_REASONS
from plainserve_extractor.public import Thresholds, classify
from tests.support.pods import at, condition, container, exited, pod, running, stamp, waiting

BACK_OFF = waiting("CrashLoopBackOff")
DONE = container(exited(3000, 0, "Completed"), name="downloader", ready=True)
GATE = {"readinessGates": [{"conditionType": "example.com/gate"}]}


def follow(*states, now=60):
    history = None
    for state in states:
        history = classify(history, state, at(now), Thresholds())
    return history.failure


def disrupted(reason, **status):
    return pod(
        container(running(0), ready=True),
        ready=True,
        conditions=[condition("DisruptionTarget", True, reason=reason)],
        **status,
    )


@pytest.mark.parametrize(
    ("state", "now", "reason"),
    [
        (disrupted("DeletionByTaintManager"), 60, "NodeLost"),
        (disrupted("DeletionByPodGC"), 60, "NodeLost"),
        (disrupted("TerminationByKubelet"), 60, "PodEvicted"),
        (disrupted("SomethingNew"), 60, "PodEvicted"),
        (pod(phase="Failed", reason="UnexpectedAdmissionError"), 60, "NodeRejectedPod"),
        (pod(phase="Failed", reason="OutOfnvidia.com/gpu"), 60, "NodeRejectedPod"),
        (
            pod(phase="Failed", reason="Novel", message="Pod was rejected: why"),
            60,
            "NodeRejectedPod",
        ),
        (pod(container(exited(5, 0, "Completed")), phase="Succeeded"), 60, "PodTerminated"),
        (pod(phase="Failed"), 60, "PodTerminated"),
        (pod(container(exited(5, 137, "OOMKilled")), phase="Failed"), 60, "OOMKilled"),
        (pod(container(running(50), exited(49, 137, "OOMKilled"), restarts=12)), 60, "OOMKilled"),
        (pod(init=[container(exited(5, 137, "OOMKilled"), name="downloader")]), 60, "OOMKilled"),
        (pod(init=[container(exited(5), name="storage-initializer")]), 60, "DownloaderFailed"),
        (
            pod(init=[container(running(9), exited(5), name="x-downloader", restarts=1)]),
            60,
            "DownloaderFailed",
        ),
        (pod(container(waiting("ErrImageNeverPull"))), 60, "ImagePullFailed"),
        (pod(container(waiting("CreateContainerError"))), 60, "ContainerStartFailed"),
        (pod(container(BACK_OFF, exited(5, 128, "StartError"))), 60, "ContainerStartFailed"),
        (pod(container(running(0))), 1799, None),
        (pod(container(running(0))), 1800, "EngineNotReady"),
        (pod(init=[container(running(0), name="downloader")]), 7199, None),
        (pod(init=[container(running(0), name="downloader")]), 7200, "PodStartupStalled"),
        # A long download does not count against the engine's image pull.
        (pod(container(waiting("PodInitializing")), init=[DONE]), 3299, None),
        (pod(container(waiting("PodInitializing")), init=[DONE]), 3300, "PodStartupStalled"),
        (
            pod(
                container(running(0), ready=True),
                ready=True,
                ephemeralContainerStatuses=[container(exited(5))],
            ),
            60,
            None,
        ),
        (
            pod(
                container(exited(5, 137)), phase="Failed", metadata={"deletionTimestamp": stamp(9)}
            ),
            60,
            None,
        ),
    ],
)
def test_reason(state, now, reason):
    failure = follow(state, now=now)
    assert (failure and failure.reason) == reason


@pytest.mark.parametrize(
    ("ready_reason", "reason"), [("", "NodeLost"), ("ReadinessGatesNotReady", None)]
)
def test_a_gate_that_has_just_opened_is_no_lost_node(ready_reason, reason):
    conditions = [
        condition("Ready", False, reason=ready_reason),
        condition("ContainersReady", True),
        condition("example.com/gate", True),
    ]
    failure = follow(pod(container(running(0), ready=True), conditions=conditions, spec=GATE))
    assert (failure and failure.reason) == reason


def test_a_crash_that_ready_has_cleared_does_not_come_back():
    recovered = container(running(10), exited(9), restarts=1)
    lost_readiness = pod(recovered, since=3600)
    assert (
        follow(pod(recovered), pod(recovered | {"ready": True}, ready=True), lost_readiness).reason
        == "EngineNotReady"
    )
    assert follow(lost_readiness).reason == "EngineNotReady"


def test_a_restart_that_is_reported_late_is_still_a_crash():
    restarted = pod(container(running(100), exited(99), restarts=1), since=101)
    assert (
        follow(pod(container(running(0), ready=True), ready=True), restarted).reason
        == "ContainerCrashed"
    )
    assert follow(restarted).reason == "ContainerCrashed"


def test_a_crash_stands_until_the_whole_pod_is_ready():
    loading = container(running(0))
    crashed = pod(loading, container(exited(5), name="sidecar"))
    back = pod(loading, container(running(6), exited(5), name="sidecar", restarts=1, ready=True))
    assert follow(crashed, back, now=4000).container == "sidecar"


def test_a_hook_that_succeeds_on_retry_leaves_no_crash():
    killed = exited(5, 0, "Completed")
    failed = pod(container(waiting("PostStartHookError", "hook failed"), killed))
    loading = pod(container(running(9), killed, restarts=1))
    assert follow(failed, loading, loading) is None


def test_an_image_failure_outlasts_a_retry_that_looks_like_a_slow_pull():
    failed, retrying = (
        pod(container(waiting("ErrImagePull", "not found"))),
        pod(container(waiting("ContainerCreating"))),
    )
    assert follow(failed, retrying, now=4000).reason == "ImagePullFailed"
    assert follow(failed, retrying, pod(container(running(59)))) is None


def test_a_cancelled_disruption_clears():
    conditions = [condition("DisruptionTarget", False)]
    assert (
        follow(
            disrupted("PreemptionByScheduler"),
            pod(container(running(0), ready=True), ready=True, conditions=conditions),
        )
        is None
    )


def crash(text, restarts=0):
    return pod(container(exited(5 + restarts, message=text), restarts=restarts))


def test_output_that_varies_between_attempts_keeps_the_first_words():
    assert (
        follow(crash("ValueError: worker a"), crash("ValueError: worker b", 1)).evidence
        == "ValueError: worker a"
    )


def test_another_known_cause_is_another_fault():
    later = follow(
        crash("ValueError: worker a"), crash("torch.OutOfMemoryError: CUDA out of memory.", 1)
    )
    assert later.cause == "GpuOutOfMemory"


def unschedulable(text):
    return pod(
        spec={"nodeName": ""},
        phase="Pending",
        conditions=[condition("PodScheduled", False, reason="Unschedulable", message=text)],
    )


def test_a_scheduling_message_follows_the_cause_but_not_the_node_count():
    gpus = "0/{0} nodes are available: {0} Insufficient nvidia.com/gpu."
    assert (
        "0/3 nodes" in follow(unschedulable(gpus.format(3)), unschedulable(gpus.format(4))).message
    )
    claim = unschedulable('0/3 nodes are available: persistentvolumeclaim "cache" not found.')
    assert '"cache" not found' in follow(unschedulable(gpus.format(3)), claim).message


_TEXT = st.text(max_size=40) | st.just("é" * 3000)
_EXITS = st.builds(
    exited,
    st.integers(0, 99),
    st.sampled_from([0, 1, 137]),
    st.sampled_from(["Error", "OOMKilled", "StartError", ""]),
    _TEXT,
)
_STATES = (
    st.just({})
    | _EXITS
    | st.builds(running, st.integers(0, 99))
    | st.builds(
        waiting,
        st.sampled_from(
            [
                "ErrImagePull",
                "CrashLoopBackOff",
                "CreateContainerConfigError",
                "RunContainerError",
                "",
            ]
        ),
        _TEXT,
    )
)
_CONTAINERS = st.lists(
    st.builds(
        container, _STATES, st.none() | _EXITS, restarts=st.integers(0, 2), ready=st.booleans()
    ),
    max_size=2,
)
_PODS = st.builds(
    lambda main, **fields: pod(*main, **fields),
    _CONTAINERS,
    init=_CONTAINERS.map(lambda found: [c | {"name": "downloader"} for c in found[:1]]),
    ready=st.booleans(),
    phase=st.sampled_from(["Pending", "Running", "Failed", "Succeeded"]),
    reason=st.sampled_from(["", "Evicted", "OutOfcpu", "\x1b[31m"]),
    message=_TEXT,
)


@given(st.lists(_PODS, min_size=1, max_size=4), st.integers(0, 9000))
def test_any_states_give_one_short_clean_line_and_a_ready_pod_none(states, now):
    failure, last = follow(*states, now=now), states[-1]
    if last.ready and last.status.reason != "Evicted":
        assert failure is None
    if last.ended:
        assert failure is not None
    if failure:
        assert failure.reason in POD_REASONS
        assert len(failure.message.encode()) <= 1024 - len(" 20000 of 20000 groups affected.")
        assert not any(ord(character) < 32 for character in failure.message)
