"""Which delays are waits and which are failures, at times that a cluster test cannot reach."""

from unittest import mock

import msgspec
import pytest

from plainserve.api.reasons import is_wait
from plainserve.failure.ending import is_disproved
from plainserve.failure.lifetime import merge_failure
from plainserve_extractor.classifier import with_evidence
from plainserve_extractor.controller.public import read_evidence
from plainserve_extractor.public import early_failure_of, to_failure
from tests.support.pods import at, condition, container, exited, pod, running, waiting
from tests.unit.extractor import reading
from tests.unit.extractor.reading import probe_fails, step, with_reading

NO_GPU = "0/3 nodes are available: 3 Insufficient nvidia.com/gpu."


def follow(state, seconds, history=None):
    return reading.follow(state, at(seconds), history)


def event(seconds, reason, message="", kind="Normal"):
    return reading.event(at(seconds), reason, message, kind)


def unscheduled(message):
    refused = condition("PodScheduled", False, reason="Unschedulable", message=message)
    return pod(conditions=[refused], spec={"nodeName": ""}, phase="Pending")


def time_is(seconds):
    return mock.patch(f"{read_evidence.__module__}.utc_now", return_value=at(seconds))


def after_reading(state, seconds, events):
    history = follow(state, seconds)
    with time_is(seconds):
        better = with_reading(state, history, events=events)
    return follow(state, seconds, with_evidence(history, better, state, at(seconds)))


SCALE_UP = event(10, "TriggeredScaleUp", "pod triggered scale-up: [{gpus 0->1 (max: 4)}]")
NOMINATED = event(10, "Nominated", "Pod should schedule on: nodeclaim/gpus-x7")


@pytest.mark.parametrize(
    ("events", "waits"),
    [
        ([], False),
        ([SCALE_UP, event(20, "FailedScheduling", NO_GPU, "Warning")], True),
        ([NOMINATED], True),
        ([event(5, "NotTriggerScaleUp"), SCALE_UP], True),
        ([SCALE_UP, event(20, "NotTriggerScaleUp")], False),
        (
            [NOMINATED, event(20, "FailedScheduling", "Failed to schedule pod, no", "Warning")],
            False,
        ),
    ],
)
def test_an_autoscalers_last_word_decides(events, waits):
    failure = after_reading(unscheduled(NO_GPU), 30, events).failure
    assert (failure.reason, failure.evidence) == ("PodSchedulingFailed", NO_GPU)
    assert failure.cause == ("NodeProvisioning" if waits else "InsufficientGpu")
    assert is_wait(failure) == waits


def test_the_wait_for_a_node_ends_after_twenty_minutes_whatever_the_autoscaler_says():
    state = unscheduled(NO_GPU)
    history = after_reading(state, 30, [SCALE_UP])
    assert history.recheck_at == at(1200)
    assert is_wait(follow(unscheduled("0/4 nodes: 1 had taint"), 600, history).failure)
    assert follow(state, 1200, history).failure.cause == "InsufficientGpu"
    assert not is_wait(after_reading(state, 1300, [event(1290, "TriggeredScaleUp")]).failure)


def test_a_restarted_extractor_does_not_end_the_wait_for_a_node():
    state = unscheduled(NO_GPU)
    shown = after_reading(state, 30, [SCALE_UP]).failure
    unread = msgspec.structs.replace(follow(state, 40).failure, evidence_pending=True)
    assert merge_failure(shown, unread).message == shown.message


@pytest.mark.parametrize(
    ("counts", "is_early"),
    [
        ("1 Pending, 4 minAvailable; Pending: 1 Unschedulable", True),
        ("1 Pending, 1 Releasing, 2 Running, 4 minAvailable; Pending: 1 Unschedulable", True),
        ("2 Running, 3 Pending, 5 minAvailable; Pending: 1 Unschedulable, 2 Schedulable", False),
        ("4 Pending, 4 minAvailable; Pending: 4 Unschedulable", False),
    ],
)
def test_a_gang_that_lacks_pods_is_reported_only_if_it_stays_so(counts, is_early):
    state = unscheduled(f"pod group is not ready, {counts}")
    first = follow(state, 1)
    assert (first.failure is None, first.recheck_at) == (is_early, at(30) if is_early else None)
    failure = follow(state, 30, first).failure
    assert (failure.cause, is_wait(failure)) == ("GangUnschedulable", False)
    assert ("fewer pods" in failure.hint) == is_early


CREATING = pod(container(waiting("ContainerCreating")), phase="Pending")
STUCK = event(20, "FailedMount", 'MountVolume.SetUp failed for volume "m" : exit 32', "Warning")
PULLING = event(400, "Pulling", 'Pulling image "vllm"')


def read_stall(history, events):
    better = with_reading(CREATING, history, events=events)
    return follow(CREATING, 500, with_evidence(history, better, CREATING, at(500)))


def test_a_stall_is_a_failure_only_while_the_kubelets_last_word_is_a_warning():
    silent = follow(CREATING, 300)
    assert is_wait(silent.failure)
    stuck = read_stall(silent, [STUCK])
    assert (stuck.failure.cause, is_wait(stuck.failure)) == ("VolumeMountFailed", False)
    pulling = read_stall(stuck, [STUCK, PULLING]).failure
    assert (pulling.evidence, is_wait(pulling)) == (PULLING["message"], True)


def test_a_node_that_says_nothing_of_its_pod_is_no_wait():
    failure = follow(pod(phase="Pending"), 300).failure
    assert (failure.cause, is_wait(failure)) == ("KubeletNotResponding", False)


def early_failure(line, probe_error="", *, seconds=20, probe=None, others=()):
    engine = {"name": "engine", "startupProbe": probe or {}}
    state = pod(container(running(0)), *others, spec={"containers": [engine]})
    error = probe_error and f"Startup probe failed: {probe_error}"
    found = early_failure_of(state, step(state), probe_fails(state, line, error, seconds))
    return found and to_failure(found, state, at(seconds))


LOOPBACK = "Starting vLLM server on http://127.0.0.1:8000"
ANY_HOST = "Starting vLLM server on http://0.0.0.0:8000"
REFUSED = "dial tcp 10.0.0.7:{}: connect: connection refused"
PROXY = container(running(0), name="proxy", ready=True)


@pytest.mark.parametrize(
    "line",
    [
        LOOPBACK,
        "main: server is listening on http://127.0.0.1:8000",
        "INFO:     Uvicorn running on http://127.0.0.1:8000 (Press CTRL+C to quit)",
    ],
)
def test_a_loopback_host_is_named_at_once(line):
    for failure in (
        early_failure(line, probe={"httpGet": {"port": 8000}}, seconds=0),
        early_failure(line, REFUSED.format(8000), others=[PROXY]),
    ):
        assert (failure.reason, failure.cause) == ("EngineNotReady", "LoopbackHost")
        assert "127.0.0.1:8000" in failure.evidence


def test_loopback_is_no_fault_where_the_probe_can_reach_it():
    assert not early_failure(LOOPBACK, probe={"httpGet": {"port": 8000, "host": "127.0.0.1"}})
    assert not early_failure(LOOPBACK, probe={"httpGet": {"port": 8000}}, others=[PROXY])
    assert not early_failure(LOOPBACK, "dial tcp 127.0.0.1:8000: connect: connection refused")
    assert not early_failure(LOOPBACK, REFUSED.format(8443), others=[PROXY])


@pytest.mark.parametrize(
    ("error", "is_misdirected"),
    [
        (REFUSED.format(8080), True),
        ("HTTP probe failed with statuscode: 404", True),
        ("HTTP probe failed with statuscode: 503", False),
        (REFUSED.format(8000), False),
    ],
)
def test_a_probe_that_can_never_pass_is_a_failure_after_two_minutes(error, is_misdirected):
    assert early_failure(ANY_HOST, error, seconds=119) is None
    failure = early_failure(ANY_HOST, error, seconds=120)
    assert (failure and failure.cause) == ("ProbeMisdirected" if is_misdirected else None)


def test_a_restarted_extractor_does_not_clear_an_early_failure():
    failure = early_failure(LOOPBACK, REFUSED.format(8000))
    assert not is_disproved(failure, pod(container(running(0))))
    assert is_disproved(failure, pod(container(running(0), ready=True), ready=True))


UNREACHABLE = "plainserve-download: error: [HubUnreachable] hf://o/m: connection refused"
INJECTED = {"sidecar.istio.io/status": "{}"}
EXCLUDED = "traffic.sidecar.istio.io/excludeOutboundPorts"
DOWNLOADER = {"name": "m-downloader"}


@pytest.mark.parametrize(
    ("annotations", "init", "is_cut_off"),
    [
        (INJECTED, [{"name": "istio-validation"}, DOWNLOADER], True),
        (INJECTED, [{"name": "istio-init"}, DOWNLOADER], True),
        (INJECTED | {EXCLUDED: "8443"}, [DOWNLOADER], True),
        ({}, [DOWNLOADER], False),
        (INJECTED, [DOWNLOADER, {"name": "istio-init"}], False),
        (INJECTED, [{"name": "istio-proxy", "restartPolicy": "Always"}, DOWNLOADER], False),
        (INJECTED | {EXCLUDED: "80, 443"}, [DOWNLOADER], False),
        (INJECTED, [DOWNLOADER | {"securityContext": {"runAsUser": 1337}}], False),
    ],
)
def test_istio_is_blamed_only_where_it_cuts_the_download_off(annotations, init, is_cut_off):
    state = pod(
        init=[container(exited(5, message=UNREACHABLE), name="m-downloader")],
        metadata={"annotations": annotations},
        spec={"initContainers": init},
    )
    failure = follow(state, 6).failure
    assert failure.cause == ("MeshProxyNotStarted" if is_cut_off else "HubUnreachable")
    assert failure.evidence == UNREACHABLE


@pytest.mark.parametrize(("annotations", "cause"), [(INJECTED, "MeshProxyNotStarted"), ({}, None)])
def test_peers_that_istio_keeps_apart_do_not_wait_for_hours(annotations, cause):
    name = "plainserve-wait-for-peers"
    state = pod(
        init=[container(running(0), name=name)],
        metadata={"annotations": annotations},
        spec={"initContainers": [{"name": name}]},
    )
    failure = follow(state, 60).failure
    assert (failure and not is_wait(failure) and failure.cause) == cause
