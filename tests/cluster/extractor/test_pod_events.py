"""A pod's Warning Events explain what its log cannot."""

import pytest

from plainserve.api import kinds
from tests.support.crashes import ago, crash, play, stamp, warn
from tests.support.engine_logs import STARTING, traceback
from tests.support.evidence import (
    CRASHED,
    new_model,
    once_read,
)


@pytest.mark.parametrize(
    ("name", "probe", "code", "ending"),
    [
        ("killed", "Liveness", 137, ""),
        ("graceful", "Liveness", 0, ""),
        ("interrupted", "Liveness", 1, traceback("KeyboardInterrupt: terminated")),
        ("too-slow", "Startup", 1, traceback("KeyboardInterrupt: terminated")),
    ],
    ids=["SIGKILL", "exit 0", "KeyboardInterrupt", "startup probe"],
)
def test_a_probe_that_kills_a_loading_engine_is_named(stack, logs, name, probe, code, ending):
    model, pod = new_model(stack, name)
    warn(stack.cluster, pod, f"{probe} probe failed: connection refused", seconds_ago=5)
    warn(stack.cluster, pod, "Readiness probe failed: connection refused")
    logs.put(pod, STARTING + ending, previous=True)
    crash(stack.cluster, pod, STARTING + ending, code=code, now="running", restarts=1)
    assert "startupProbe" in model.wait_reason(CRASHED, f"{probe} probe failed")["message"]
    assert model.status["modelStatus"]["lastFailureInfo"]["cause"] == f"{probe}ProbeFailed"


def test_a_stall_quotes_the_latest_warning(stack):
    model, pod = new_model(stack, "stalled")
    warn(stack.cluster, pod, "network is not ready", reason="NetworkNotReady", seconds_ago=500)
    mount = 'MountVolume.SetUp failed for volume "keys" : secret "hub" not found'
    warn(stack.cluster, pod, mount, reason="FailedMount")

    def long_ago(status):
        for condition in status["conditions"]:
            condition["lastTransitionTime"] = stamp(ago(600))

    play(stack.cluster, pod, "missing-configmap-volume", long_ago)
    assert "Create the Secret" in model.wait_reason("PodStartupStalled", mount)["message"]
    assert model.status["modelStatus"]["transitionStatus"] == "BlockedByFailedLoad"


def test_volcanos_reason_is_read_from_the_pod_groups_events(plane, extractor):
    service, namespace = extractor()
    lack = "queue resource quota insufficient: insufficient nvidia.com/gpu"
    for group, message in [("gang", lack), ("other", "resource in cluster is overused")]:
        event = {
            "metadata": {"name": group},
            "involvedObject": {"kind": "PodGroup", "name": group, "namespace": namespace},
            "type": "Normal",
            "reason": "Unschedulable",
            "message": message,
            "lastTimestamp": stamp(ago(0 if group == "other" else 5)),
        }
        plane.cluster.create(kinds.EVENT, namespace, event)
    metadata = {
        "name": "m-0",
        "labels": {"modelserving.volcano.sh/name": "m"},
        "annotations": {"scheduling.k8s.io/group-name": "gang"},
    }
    spec = {"schedulerName": "volcano", "containers": [{"name": "engine", "image": "engine"}]}
    pod = plane.cluster.create(kinds.POD, namespace, {"metadata": metadata, "spec": spec})

    def gang_waits(status):
        status["conditions"][0]["message"] = "pod group is not ready, 1 Pending, 1 minAvailable"

    play(plane.cluster, pod, "insufficient-gpu", gang_waits)
    failure = once_read(service, pod, lambda failure: failure.reason == "PodSchedulingFailed")
    assert (failure.cause, failure.evidence) == ("InsufficientGpu", lack)
