"""Which words a failure keeps, and when it is over."""

import pytest

from plainserve.api.meta import Object, ObjectMeta
from plainserve.api.names import Slot
from plainserve.failure import EvidenceSource
from plainserve.failure.lifetime import merge_failure
from plainserve.failure.message import compose
from plainserve_serving.failures import slots
from plainserve_serving.failures.slots import Report
from plainserve_serving.planner.layout import Layout, observe
from tests.support.failures import failure, state
from tests.support.pods import at, condition, container, exited, running, stamp, waiting

OWNER = Object(ObjectMeta("m", "ns", "owner"))
SLOT = Slot(0, "leader", 0, 0)


def stands(standing, now, *, streaming=False):
    layout = observe(Layout(), {SLOT: now}, lambda *_: (standing.revision, ""))
    return bool(slots.expire({SLOT: standing}, layout, {SLOT: now}, streaming=streaming))


@pytest.mark.parametrize(("version", "kept"), [(4, True), (5, True), (6, False)])
def test_only_a_later_state_clears(version, kept):
    assert stands(failure("ContainerCrashed"), state(version, ready=True)) is kept


def test_a_ready_state_with_a_disruption_clears_nothing():
    assert stands(
        failure("PodEvicted"),
        state(6, ready=True, conditions=[condition("DisruptionTarget", True)]),
    )


UNSCHEDULED = {"spec": {"nodeName": ""}, "conditions": [condition("PodScheduled", False)]}


@pytest.mark.parametrize(
    ("reason", "before", "after"),
    [
        ("PodEvicted", state(9, uid="heir", **UNSCHEDULED), state(9, uid="heir")),
        ("NodeLost", state(9, uid="heir", **UNSCHEDULED), state(9, uid="heir")),
        ("PodSchedulingFailed", state(9, uid="heir", **UNSCHEDULED), state(9, uid="heir")),
        (
            "NodeRejectedPod",
            state(9, uid="heir"),
            state(9, container(waiting("ContainerCreating")), uid="heir"),
        ),
        (
            "ImagePullFailed",
            state(9, container(waiting("ContainerCreating")), uid="heir"),
            state(9, container(running(1)), uid="heir"),
        ),
        (
            "DownloaderFailed",
            state(9, init=[container(running(1))], uid="heir"),
            state(9, init=[container(exited(2, 0))], uid="heir"),
        ),
        (
            "ContainerCrashed",
            state(9, container(running(1)), uid="heir"),
            state(9, ready=True, uid="heir"),
        ),
    ],
)
def test_a_replacement_inherits_until_it_passes_the_step(reason, before, after):
    assert stands(failure(reason), before, streaming=True)
    assert not stands(failure(reason), after, streaming=True)


def test_a_snapshot_clears_only_what_the_extractor_could_have_listed():
    def kept(standing, pods, snapshot=()):
        return bool(slots.drop_absent({SLOT: standing}, pods, snapshot))

    image = failure("ImagePullFailed")
    assert not kept(image, {SLOT: state(6)})
    assert kept(image, {SLOT: state(6)}, {"first"})
    assert kept(image, {})
    assert kept(image, {SLOT: state(6, uid="heir")})
    assert kept(image, {SLOT: state(6, metadata={"deletionTimestamp": stamp(9)})})
    assert kept(failure("ContainerCrashed"), {SLOT: state(6, container(running(1), ready=True))})


def test_late_and_foreign_reports_change_nothing():
    standing = {SLOT: failure("OOMKilled", 9, pod_uid="heir")}
    reports = [
        Report(failure("PodEvicted", 5)),
        Report(failure("PodEvicted", 6), cleared=True),
        Report(failure("NodeLost", 20, workload_uid="namesake")),
    ]
    assert slots.merge(standing, OWNER, reports) == standing


def test_a_replacement_that_fails_alike_keeps_the_better_evidence_while_its_own_is_read():
    logged = failure(
        "ContainerCrashed",
        message="CUDA. Fix.",
        hint="Fix.",
        exit_code=1,
        evidence="CUDA",
        evidence_source=EvidenceSource.LOG,
    )
    again = failure(
        "ContainerCrashed",
        9,
        pod_uid="heir",
        exit_code=1,
        evidence="wrapper",
        evidence_source=EvidenceSource.POD_STATUS,
        evidence_pending=True,
    )
    merged = slots.merge({SLOT: logged}, OWNER, [Report(again)])[SLOT]
    assert (merged.message, merged.pod_uid, merged.evidence_pending) == ("CUDA. Fix.", "heir", True)


@pytest.mark.parametrize("words", ["first words", "other words"])
def test_a_replacement_has_its_own_first_seen_time(words):
    old = failure("ContainerCrashed", message="first words", exit_code=1, first_seen_time=at(0))
    new = failure(
        "ContainerCrashed", 9, pod_uid="heir", message=words, exit_code=1, first_seen_time=at(700)
    )
    assert slots.merge({SLOT: old}, OWNER, [Report(new)])[SLOT].first_seen_time == at(700)


def said(evidence, cause="", hint="", reason="ContainerCrashed", summary="exited", **fields):
    defaults = {"exit_code": 1, "evidence_source": EvidenceSource.LOG}
    return failure(
        reason,
        message=compose("m-0-leader-0-0", summary, evidence=evidence, hint=hint),
        summary=summary,
        evidence=evidence,
        cause=cause,
        hint=hint,
        **defaults | fields,
    )


OOM = ("CUDA out of memory: 2 GiB", "GpuOutOfMemory", "Use more GPUs.")
NO_GPU = ("No CUDA GPUs", "NoGpuVisible", "Set a GPU limit.")
WEAK = {"evidence_source": EvidenceSource.POD_STATUS}
PULL = {"reason": "ImagePullFailed", "exit_code": None}
UNPLACED = {"reason": "PodSchedulingFailed", "exit_code": None, "container": ""}
STALL = {"reason": "PodStartupStalled", "exit_code": None}


@pytest.mark.parametrize(
    ("old", "new", "shown"),
    [
        (
            said("no GPU", **UNPLACED),
            said("conflict", raw_reason="SchedulerError", **UNPLACED),
            "old",
        ),
        (said("not found", **PULL), said("exit", raw_reason="CrashLoopBackOff"), "old"),
        (said(*OOM), said(*OOM, summary="exited with 2", exit_code=2), "new"),
        (said("no GPU", **UNPLACED), said("no claim", **UNPLACED), "new"),
        (said("odd"), said(*NO_GPU, evidence_pending=True, **WEAK), "old"),
        (said("odd"), said(*NO_GPU, **WEAK), "new"),
        (said(*OOM), said(*NO_GPU), "new"),
        (said(*OOM), said(*NO_GPU, **WEAK), "old"),
        (said(*OOM, version=""), said(*NO_GPU, **WEAK), "new"),
        (said("", hint="Wait.", **STALL), said("", hint="Read.", summary="runs", **STALL), "new"),
        (said("bad shape"), said("bad type", pod_uid="heir"), "new"),
        (said("bad shape 3"), said("bad shape 4", pod_uid="heir"), "old"),
        (said("wrapper", **WEAK), said("bad shape"), "new"),
        (said("bad shape"), said("bad type"), "old"),
    ],
)
def test_which_words_are_shown(old, new, shown):
    assert merge_failure(old, new).message == {"old": old, "new": new}[shown].message


@pytest.mark.parametrize("pod_uid", ["first", "heir"])
@pytest.mark.parametrize("version", ["", 5], ids=["restored", "reported"])
@pytest.mark.parametrize("cause", ["Known", ""])
@pytest.mark.parametrize("kind", [{}, PULL, UNPLACED, STALL])
def test_a_reworded_fix_is_the_same_fault_in_the_same_words(kind, cause, version, pod_uid):
    old = said("evidence", cause, "Do this.", version=version, **kind)
    new = said("evidence", cause, "Do it, in other words.", pod_uid=pod_uid, **kind)
    kept = merge_failure(old, new)
    assert (kept.message, kept.hint) == (old.message, old.hint)
