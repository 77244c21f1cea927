"""A failure is read back alike from all its fields, from those of 8605d91 and from a condition."""

import pytest
from msgspec.structs import replace

from plainserve.api import kinds
from plainserve.api.meta import Object, ObjectMeta
from plainserve.api.status import Condition, FailureInfo, ModelStatus, Status
from plainserve.failure import message
from plainserve.failure.lifetime import fault_of, is_same_fault, merge_failure
from plainserve.failure.status import invalid_spec, read_stored
from plainserve.service import proto_conversion
from plainserve.validation.violation import Violation
from plainserve_serving.failures import rejections
from tests.support.pods import at
from tests.unit.extractor.test_recordings import EXPECTED, replay

QUOTA = 'pods "m-0" is forbidden: exceeded quota: gpus, used: 8'
REJECTIONS = {
    "QuotaExceeded": rejections.by_server(QUOTA),
    "NameTaken": rejections.name_taken("Pod"),
}


def from_condition(reason, text):
    return read_stored(Condition("Available", "False", reason, text), None)


def parts(failure):
    evidence = failure.evidence.rstrip(".:,; ")
    return (
        failure.message,
        fault_of(failure),
        failure.summary,
        evidence,
        failure.cause,
        failure.hint,
    )


def check_read_back(failure):
    text = message.with_extent(failure.message, 3, 4)
    released = FailureInfo(
        failure.reason,
        text,
        failure.pod,
        exit_code=failure.exit_code,
        container=failure.container,
        cause=failure.cause,
        hint=failure.hint,
    )
    present = replace(released, summary=failure.summary, evidence=failure.evidence)
    for info in (present, released, None):
        stored = read_stored(Condition("Available", "False", failure.reason, text), info)
        assert (parts(stored.failure), stored.groups_affected) == (parts(failure), 3)
        assert is_same_fault(replace(stored.failure, pod_uid=failure.pod_uid), failure)


@pytest.mark.parametrize("name", [name for name in EXPECTED if EXPECTED[name]["sequence"]])
def test_a_recorded_failure_is_read_back(name):
    for history in replay(name):
        if history.failure:
            check_read_back(history.failure)


@pytest.mark.parametrize("cause", REJECTIONS)
def test_a_rejection_is_read_back(cause):
    failure = rejections.to_failure(REJECTIONS[cause], "pod", "m-0", "v1", at(0))
    assert failure.cause == cause
    check_read_back(failure)


def test_a_condition_alone_gives_the_cause_of_an_oom_kill():
    *_, last = replay("out-of-memory")
    failure = from_condition("OOMKilled", last.failure.message).failure
    assert failure.cause == "HostOutOfMemory"
    assert "memory limit" in failure.hint


@pytest.mark.parametrize("has_fields", [True, False], ids=["our CRDs", "Kthena's CRDs"])
@pytest.mark.parametrize("name", ["insufficient-gpu", "missing-secret", "out-of-memory"])
def test_a_failure_stays_the_same_one_when_its_fix_is_reworded(name, has_fields):
    *_, last = replay(name)
    report, former = last.failure, "Add 2 GPUs. So we used to advise."
    text = report.message.replace(report.hint, former)
    info = FailureInfo(report.reason, text, cause=report.cause, hint=former)
    condition = Condition("Available", "False", report.reason, text)
    stored = read_stored(condition, info if has_fields else None).failure
    assert (stored.message, fault_of(stored)) == (text, fault_of(report))
    assert " ".join(parts(stored)[2:4]).count("advise") + stored.hint.count("advise") == 1

    # The Warning Events and the history both go by `is_same_fault`.
    assert is_same_fault(stored, from_condition(report.reason, report.message).failure)
    standing = replace(stored, pod_uid=report.pod_uid)
    for update in (replace(report, evidence_pending=True), report):
        assert is_same_fault(standing, update)
        standing = merge_failure(standing, update)
    assert (standing.cause, standing.message) == (
        report.cause,
        text if has_fields else report.message,
    )


def test_another_fault_is_not_taken_for_one_whose_fix_was_reworded():
    *_, last = replay("missing-secret")
    report = last.failure
    text = report.message.replace(report.hint, "Do this.").replace("hf-token", "keys")
    stored = replace(from_condition(report.reason, text).failure, pod_uid=report.pod_uid)
    assert not is_same_fault(stored, report)


def test_fields_are_believed_whatever_the_message_says():
    info = FailureInfo(
        "ContainerCrashed", "m-0: other: words.", "m-0", summary="a: b", evidence="c", hint="New."
    )
    failure = read_stored(None, info).failure
    assert (failure.summary, failure.evidence, failure.hint) == ("a: b", "c", "New.")


@pytest.mark.parametrize("reason", ["AllGroupsReady", "ModelProcessing", "SomeoneElses"])
def test_other_conditions_show_no_failure(reason):
    assert from_condition(reason, "m-0: words.") is None


def test_violations_travel_as_fields_even_where_their_text_misleads():
    violations = (
        Violation(("spec", "roles", 0, "name"), 'is "a; spec.other: b"; and 3 more'),
        *(Violation(("spec", "env", number), "is wrong") for number in range(40)),
    )
    status = Status(model_status=ModelStatus(last_failure_info=invalid_spec(violations)))
    sent = proto_conversion.status_to_proto(
        kinds.MODEL_SERVING.name, Object(ObjectMeta()), status, ready=False
    )
    stored = read_stored(None, proto_conversion.status_from_proto(sent).failure)
    assert (stored.violations, stored.unlisted_violations) == (violations[:32], 9)


def test_a_condition_alone_gives_the_violations():
    violations = (Violation(("spec", "replicas"), "is -1"), Violation(("spec", "a", 2), "is b: c"))
    stored = from_condition("InvalidSpec", invalid_spec(violations, 5).message)
    assert (stored.violations, stored.unlisted_violations) == (violations, 5)
