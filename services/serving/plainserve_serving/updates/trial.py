"""Judges the trial of an edit by its pods, and by what the extractor says of them.

Only a fault that the model's own pods would meet too fails a trial. Whatever else keeps a check
from ending is waited for a while, and then left unchecked.
"""

import re
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from msgspec.structs import replace

from plainserve.api.meta import EPOCH
from plainserve.api.pod import ContainerStatus, Pod
from plainserve.api.reasons import Reason
from plainserve.api.status import FailureInfo, Progress, Stage
from plainserve.failure import Failure, message
from plainserve.failure.lifetime import without_figures
from plainserve.text import one_line, sentence
from plainserve.text.redaction import clean
from plainserve_serving.manifests.trial_checks import Verdict, unchecked, verdicts

# What keeps a container from starting, and is no passing trouble.
_DECISIVE = frozenset(
    {"ImageAccessDenied", "ImageNameInvalid", "ImageNotFound", "ImageNotOnNode"}
    | {"ConfigMapMissing", "KeyMissing", "RunAsRootForbidden", "SecretMissing"}
    | {"VolumeClaimMissing"}
)
# Most troubles with a registry pass. These are what a misspelt or untrusted host looks like.
_WRONG_REGISTRY = re.compile(r"no such host|x509: |server gave HTTP response to HTTPS client")
# These say nothing of another node.
_OF_ONE_NODE = re.compile(r"no match for platform|no matching manifest|pull policy of Never")
# Only an edit cures these. Others may end when a Secret is created or a tag is pushed.
_FINAL = frozenset({"ConflictingFlags", "ImageNameInvalid", "ModelUriInvalid", "UnknownFlag"})
_SUGGESTION = re.compile(r" \(did you mean \S+\?\)")
_BEING_CREATED = ("ContainerCreating", "PodInitializing")

# The seconds for which a step may show no sign of moving.
ANSWER_SECONDS = 10
"""For a scheduler, a kubelet or the extractor, each of which answers within about one."""
_PROVISION_SECONDS = 30
# The kubelet tries again after 10 s, and 20 s after that.
_RETRY_SECONDS = 45
_CREATE_SECONDS = 180
# vLLM's parser takes half a minute, and several times that from a cold disk.
_RUN_SECONDS = 300
# A pull shows nothing until it ends, but the container runtime gives up one that has stalled.
_PULL_SECONDS = 1800

_TRYING = "The edit is being tried, before any pod is replaced."
_NOTES: dict[str, str] = {
    Stage.PULLING_IMAGE: "The trial is pulling the image, before any pod is replaced.",
    Stage.DOWNLOADING: "The trial is fetching the weights, before any pod is replaced.",
}


class TrialState(StrEnum):
    """Only a trial that runs or has failed holds an update back."""

    RUNNING = "Running"
    PASSED = "Passed"
    FAILED = "Failed"
    SKIPPED = "Skipped"
    """It found nothing wrong, but could not check everything."""


@dataclass(frozen=True, slots=True)
class TrialResult:
    """What is known of one revision's trial."""

    state: TrialState = TrialState.RUNNING
    failure: Failure | None = None
    """What stopped a failed trial, under the reason that a model's own pod would have had."""
    note: str = ""
    """In whole sentences, what a running trial is doing, or what a skipped one could not check."""


RUNNING = TrialResult(note=_TRYING)
_PASSED = TrialResult(TrialState.PASSED)


class Observed(NamedTuple):
    """A trial's pod, with the extractor's reports on it."""

    pod: Pod
    failure: Failure | None = None
    progress: Progress | None = None
    on_models_node: bool = False

    def signs(self) -> set[Hashable]:
        """The trial has moved if one of these is new. A cycle of retries brings none."""
        pod, progress = self.pod, self.progress or Progress()
        steps = tuple((c.waiting_reason, c.state.terminated is None) for c in pod.containers)
        return {
            (pod.uid, pod.scheduled, steps),
            (pod.uid, progress.stage, progress.detail, progress.percent),
        }


def judge_pod(observed: Observed, quiet: float) -> TrialResult:
    """`quiet` is the seconds since the trial last moved."""
    pod, failure, progress, _ = observed
    checks = verdicts(pod)
    if failure and _is_decisive(observed):
        if failure.reason == Reason.STARTUP_STALLED:
            return _failed(failure, "would not start")
        return TrialResult(TrialState.FAILED, failure)
    if refused := [c for c in pod.containers if checks.get(c.name) is Verdict.REFUSED]:
        if failure and any(_explains(failure, container) for container in refused):
            return _refusal(failure)
        if quiet < ANSWER_SECONDS:
            return RUNNING
        return _refusal(_unexplained(pod, refused[0]))
    if not checks:
        return not_run("something removes its pod's annotations")
    if Verdict.PENDING not in checks.values():
        return _skipped(pod, _why_unknown(pod, checks)) if unchecked(pod) else _PASSED
    pending = [c for c in pod.containers if checks.get(c.name) is Verdict.PENDING]
    seconds, why = _patience(observed, pending)
    if quiet < seconds:
        return TrialResult(note=_NOTES.get(progress.stage if progress else "", _TRYING))
    return _skipped(pod, _with_words(why, failure.evidence if failure else _warning(progress)))


def not_run(why: str) -> TrialResult:
    note = one_line(f"The trial could not run, because {why}")
    return TrialResult(TrialState.SKIPPED, note=sentence(note))


def judge(results: Collection[TrialResult]) -> TrialResult:
    """The whole trial's result, from those of its pods."""
    for state in (TrialState.FAILED, TrialState.RUNNING):
        if found := [result for result in results if result.state is state]:
            # One that is pulling or fetching has more to say.
            return next((result for result in found if result != RUNNING), found[0])
    notes = dict.fromkeys(result.note for result in results if result.note)
    return TrialResult(TrialState.SKIPPED, note=one_line(" ".join(notes))) if notes else _PASSED


def conclude(
    before: TrialResult, failed: FailureInfo | None, attempt: TrialResult, pods: Iterable[Pod]
) -> tuple[TrialResult, bool]:
    """The trial's result once an attempt has ended, and whether another is to follow.

    `failed` is what an earlier attempt has found. While that stands, it keeps its first words.
    """
    if failure := attempt.failure:
        return before if repeats(failure, before.failure) else attempt, failure.cause not in _FINAL
    if attempt.state is TrialState.SKIPPED and failed and not is_past(failed, pods):
        return before, True
    return attempt, False


def repeats(new: Failure, old: Failure | None) -> bool:
    """A later try has met the same fault. It has no cause while the extractor is silent."""
    if old is None or old.container != new.container:
        return False
    is_alike = without_figures(old.evidence) == without_figures(new.evidence)
    return not new.cause or (old.cause == new.cause and is_alike)


def is_past(failed: FailureInfo, pods: Iterable[Pod]) -> bool:
    """A later try has got past the step that failed. A try that cannot tell cures nothing."""

    def has_passed(pod: Pod) -> bool:
        if failed.exit_code is not None:
            return verdicts(pod).get(failed.container) is Verdict.PASSED
        status = pod.container(failed.container)
        # The kubelet calls a container terminated that it never started, if it ends the pod.
        run = status and (status.state.running or status.state.terminated)
        return bool(run and run.started_at) if failed.container else pod.scheduled

    alike = [pod for pod in pods if not failed.container or _has_container(pod, failed.container)]
    # The pod that failed decides, if it was made again. The others may never get a node.
    deciding = [pod for pod in alike if pod.name == failed.location] or alike
    return bool(deciding) and all(map(has_passed, deciding))


def is_unschedulable(pod: Pod) -> bool:
    condition = pod.condition("PodScheduled")
    return not pod.scheduled and condition is not None and condition.reason == "Unschedulable"


def _has_container(pod: Pod, name: str) -> bool:
    return any(c.name == name for c in pod.spec.init_containers + pod.spec.containers)


def _explains(failure: Failure, refused: ContainerStatus) -> bool:
    is_about = failure.container == refused.name and failure.exit_code is not None
    return is_about and bool(failure.cause or not failure.evidence_pending)


def _unexplained(pod: Pod, refused: ContainerStatus) -> Failure:
    """The check's own words, for want of the extractor's."""
    run = refused.last_exit
    code, evidence = (run.exit_code, clean(run.message)) if run else (None, "")
    return Failure(
        reason=Reason.CRASHED.value,
        message="",
        pod=pod.name,
        container=refused.name,
        exit_code=code,
        first_seen_time=(run and run.finished_at) or EPOCH,
        evidence=evidence,
    )


def _refusal(failure: Failure) -> TrialResult:
    """The exit code is the check's own, and would tell the user nothing."""
    if failure.hint.startswith("Did you mean"):
        failure = replace(failure, evidence=_SUGGESTION.sub("", failure.evidence))
    return _failed(failure, "would fail")


def _failed(failure: Failure, what: str) -> TrialResult:
    summary = message.summary_of(what, failure.container)
    text = message.compose(failure.pod, summary, evidence=failure.evidence, hint=failure.hint)
    return TrialResult(TrialState.FAILED, replace(failure, summary=summary, message=text))


def _is_decisive(observed: Observed) -> bool:
    pod, failure = observed.pod, observed.failure
    if failure is None or failure.exit_code is not None:
        return False
    blamed = pod.container(failure.container)
    # The report may be older than the pod's state.
    if not (blamed.state.waiting if blamed else not pod.containers):
        return False
    if failure.reason != Reason.IMAGE_PULL_FAILED:
        return failure.cause in _DECISIVE
    if _OF_ONE_NODE.search(failure.evidence):
        return observed.on_models_node
    return failure.cause in _DECISIVE or _WRONG_REGISTRY.search(failure.evidence) is not None


def _patience(observed: Observed, pending: Collection[ContainerStatus]) -> tuple[float, str]:
    """How long the pod's present step is waited for, and what to say after that."""
    pod, failure, progress, _ = observed
    if not pod.scheduled:
        if pod.condition("PodScheduled") is None:
            return ANSWER_SECONDS, "no scheduler answered"
        is_provisioned = failure is not None and failure.cause == "VolumeClaimUnbound"
        return _PROVISION_SECONDS if is_provisioned else ANSWER_SECONDS, "its pod got no node"
    if not pod.containers:
        return 2 * ANSWER_SECONDS, "the node's kubelet did not answer"
    stuck = {c.waiting_reason for c in pod.containers} - {"", *_BEING_CREATED}
    if progress and progress.stage == Stage.PULLING_IMAGE:
        return _PULL_SECONDS, "the image's pull did not end"
    if any(c.state.running for c in (*pending, *pod.status.init_container_statuses)):
        return _RUN_SECONDS, "it did not end"
    if stuck or _warning(progress):
        return _RETRY_SECONDS, "the kubelet could not start its pod"
    return _CREATE_SECONDS, "the kubelet did not start its pod"


def _warning(progress: Progress | None) -> str:
    """Until a container runs, this stage has no detail but the kubelet's last warning."""
    return progress.detail if progress and progress.stage == Stage.STARTING else ""


def _why_unknown(pod: Pod, checks: dict[str, Verdict]) -> str:
    if Verdict.UNKNOWN not in checks.values():
        return "a trial does not run that program"
    if pod.status.reason:
        return _with_words("its pod was stopped", pod.status.message or pod.status.reason)
    # A step before the checks may have failed, and they then have nothing to say.
    ends = (c.state.terminated for c in pod.containers if checks.get(c.name) is not Verdict.PASSED)
    run = next((run for run in ends if run and run.exit_code), None)
    if run is None:
        return "its container did not start"
    if run.reason == "OOMKilled":
        return "the check ran out of memory"
    last_line = run.message.strip().rpartition("\n")[2]
    return _with_words("the check could not tell", last_line.removeprefix("cannot tell: "))


def _with_words(why: str, words: str) -> str:
    return f"{why} ({said})" if (said := clean(words, 300).rstrip(".")) else why


def _skipped(pod: Pod, why: str) -> TrialResult:
    note = f"The trial did not check {' and '.join(unchecked(pod))}, because {why}"
    return TrialResult(TrialState.SKIPPED, note=sentence(one_line(note)))
