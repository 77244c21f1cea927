"""What a log and Events add to a classification, in the cases that a cluster test cannot time."""

from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plainserve.api.meta import ObjectMeta
from plainserve.api.pod import Pod, Terminated
from plainserve.failure import EvidenceSource
from plainserve.failure.lifetime import merge_failure
from plainserve_extractor.classifier import classify, with_evidence
from plainserve_extractor.classifier.evidence import PodEvent, conclude
from plainserve_extractor.classifier.pod_rules import Thresholds
from plainserve_extractor.diagnosis import Diagnosis
from plainserve_extractor.diagnosis.log_lines import of_run

END = datetime(2026, 3, 4, 10, 0, tzinfo=UTC)
RUN = Terminated(started_at=END - timedelta(minutes=1), finished_at=END)
WRAPPER = Diagnosis("RuntimeError: Engine core initialization failed.")
OOM = Diagnosis("CUDA out of memory.", "GpuOutOfMemory", "Use more GPUs.")


def crashed(code, message="", finished=END):
    run = {"exitCode": code, "message": message, "finishedAt": finished}
    pod = {
        "metadata": {"name": "m-0-leader-0-0", "uid": "u", "resourceVersion": "1"},
        "spec": {"nodeName": "n", "containers": [{"name": "engine", "livenessProbe": {}}]},
        "status": {"containerStatuses": [{"name": "engine", "state": {"terminated": run}}]},
    }
    return msgspec.convert(pod, Pod)


def classification(code, message=""):
    return classify(None, crashed(code, message), END, Thresholds()).classification


def liveness(minutes_before):
    time = END - timedelta(minutes=minutes_before)
    return PodEvent(ObjectMeta(), "Warning", message="Liveness probe failed", last_timestamp=time)


@pytest.mark.parametrize(
    ("stamp", "kept"),
    [
        ("2026-03-04T09:59:59.999999999Z ", True),
        ("2026-03-04T11:00:00.900000000+01:00 ", True),
        ("2026-03-04T09:58:00.000000000Z ", False),
        ("2026-03-04T10:00:10.000000000Z ", False),
        ("", True),
    ],
)
def test_a_log_counts_only_if_it_ends_within_the_run(stamp, kept):
    assert of_run(f"{stamp}a\n{stamp}  b\n".encode(), RUN) == (b"a\n  b\n" if kept else b"")


@given(st.from_regex(rb"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(Z|[+-]\d\d:\d\d) ", fullmatch=True))
def test_an_impossible_timestamp_is_no_error(stamp):
    assert of_run(stamp + b"text", RUN) in (b"", b"text")


def test_a_wrapper_fills_a_silence_and_displaces_nothing():
    assert conclude(classification(1, "ValueError: bad shape"), WRAPPER, []) is None
    filled = conclude(classification(0), WRAPPER, [])
    assert (filled.diagnosis, filled.source) == (WRAPPER, EvidenceSource.POD_STATUS)


def test_a_probe_is_blamed_only_if_it_failed_lately_and_nothing_else_did():
    assert (
        conclude(classification(137), Diagnosis(), [liveness(1)]).diagnosis.cause
        == "LivenessProbeFailed"
    )
    assert conclude(classification(137), Diagnosis(), [liveness(60)]) is None
    assert conclude(classification(137), OOM, [liveness(1)]).diagnosis == OOM


def test_an_unknown_error_keeps_the_hint_about_the_probe():
    assert (
        "startupProbe"
        in conclude(classification(137), Diagnosis("ValueError: odd"), []).diagnosis.hint
    )


def follow(pod, history=None):
    return classify(history, pod, END, Thresholds())


def test_a_kill_names_its_signal_and_quotes_no_harmless_line():
    failure = follow(crashed(137, "srv  update_slots: all slots are idle\n")).failure
    assert (failure.evidence, failure.cause) == ("", "KilledBySignal")
    assert failure.summary == 'container "engine" exited with code 137 (SIGKILL)'


def test_an_unknown_error_in_the_log_replaces_the_signal_for_good():
    pod = crashed(134)
    history = follow(pod)
    assert history.failure.cause == "NativeCrash"
    better = conclude(history.classification, Diagnosis("the stack is empty"), [])
    failure = follow(pod, with_evidence(history, better, pod, END)).failure
    assert (failure.evidence, failure.cause, failure.hint) == ("the stack is empty", "", "")


def test_an_oom_kill_gives_the_limit_and_quotes_nothing():
    run = {"exitCode": 137, "reason": "OOMKilled", "message": "loading\n"}
    engine = {"name": "engine", "resources": {"limits": {"memory": "96Mi"}}}
    pod = pod_with(
        {"nodeName": "n", "containers": [engine]},
        {"containerStatuses": [{"name": "engine", "state": {"terminated": run}}]},
    )
    failure = follow(pod).failure
    assert failure.summary.endswith("(OOMKilled) with a memory limit of 96Mi")
    assert (failure.evidence, failure.cause) == ("", "HostOutOfMemory")


def pod_with(spec, status):
    metadata = {"name": "m-0", "uid": "u", "annotations": {"scheduling.k8s.io/group-name": "g"}}
    return msgspec.convert({"metadata": metadata, "spec": spec, "status": status}, Pod)


def unscheduled(message):
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    return pod_with(
        {}, {"conditions": [condition | {"message": message, "lastTransitionTime": END}]}
    )


GANG = "pod group is not ready, 1 Pending, 1 minAvailable; Pending: 1 Unschedulable"
NO_GPUS = "queue resource quota insufficient: insufficient nvidia.com/gpu"


def group_event(message, minutes_before=0):
    time = END - timedelta(minutes=minutes_before)
    return PodEvent(ObjectMeta(), "Normal", message=message, last_timestamp=time)


def test_what_a_gang_lacks_stands_until_the_pod_says_something_else():
    pod = unscheduled(GANG)
    history = follow(pod)
    assert conclude(history.classification, Diagnosis(), [group_event(NO_GPUS, 60)]) is None

    events = [group_event(NO_GPUS, 1), group_event(f"1/1 tasks in gang unschedulable: {GANG}")]
    better = conclude(history.classification, Diagnosis(), events)
    explained = follow(pod, with_evidence(history, better, pod, END))
    assert (explained.failure.cause, explained.failure.evidence) == ("InsufficientGpu", NO_GPUS)

    unread = msgspec.structs.replace(history.failure, evidence_pending=True)
    assert merge_failure(explained.failure, unread).message == explained.failure.message

    later = follow(unscheduled("0/1 nodes are unavailable: 1 Insufficient cpu."), explained)
    assert later.failure.cause == "InsufficientCpu"


def test_a_silent_scheduler_names_the_pods_claims():
    claims = [{"resourceClaimName": "gpus"}, {"resourceClaimTemplateName": "one-gpu"}]
    failure = follow(pod_with({"resourceClaims": claims}, {})).failure
    assert failure.reason == "SchedulerNotResponding"
    assert 'ResourceClaim "gpus", a claim from ResourceClaimTemplate "one-gpu"' in failure.evidence
    assert "while a claim is missing" in failure.hint


@pytest.mark.parametrize(
    ("reason", "message", "cause"),
    [
        ("Evicted", "The node was low on resource: ephemeral-storage.", "NodeDiskFull"),
        (
            "UnexpectedAdmissionError",
            "Pod was rejected: Allocate failed due to no healthy devices present",
            "DeviceUnavailable",
        ),
    ],
)
def test_the_kubelets_verdict_has_a_cause(reason, message, cause):
    pod = pod_with({"nodeName": "n"}, {"phase": "Failed", "reason": reason, "message": message})
    assert follow(pod).failure.cause == cause
