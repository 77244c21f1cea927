"""What each container of a trial's pod checks, and what its end says about the edit."""

from enum import StrEnum

import msgspec

from plainserve.api.meta import Record
from plainserve.api.pod import ContainerStatus, Pod
from plainserve.engines.trial import REFUSED

# On a trial's pod: a Check for each container of ours. Admission may add other containers.
CHECKS = "plainserve.io/trial-checks"

_NEVER_RAN = ("StartError", "ContainerCannotRun")
_CANNOT_START = ("CreateContainerError", "RunContainerError")


class Subject(StrEnum):
    """What a check is about. Each also shows that its image, Secrets and volumes can be had."""

    IMAGE = "image"
    COMMAND = "command line"
    WEIGHTS = "weights"


class Check(Record, frozen=True):
    subject: Subject
    binding: bool = True
    """False where the model's pod may be given credentials that the trial's is not."""
    skips: Subject | None = None
    """What the model's container has that cannot be tried."""


class Verdict(StrEnum):
    PENDING = "Pending"
    PASSED = "Passed"
    REFUSED = "Refused"
    """A real start would fail in the same way."""
    UNKNOWN = "Unknown"


def verdicts(pod: Pod) -> dict[str, Verdict]:
    """By container. One that waits for its image or its Secret is pending, as the reason tells."""
    return {name: _verdict(pod, pod.container(name), c) for name, c in _checks(pod).items()}


def unchecked(pod: Pod) -> list[str]:
    """What the trial has left open, each as a phrase for the status."""
    found = verdicts(pod)
    left = (
        (name, check.skips if found[name] in (Verdict.PASSED, Verdict.REFUSED) else check.subject)
        for name, check in sorted(_checks(pod).items())
    )
    phrases = (
        "the weights" if subject is Subject.WEIGHTS else f'the {subject} of container "{name}"'
        for name, subject in left
        if subject
    )
    return list(dict.fromkeys(phrases))


def _checks(pod: Pod) -> dict[str, Check]:
    try:
        return msgspec.json.decode(pod.metadata.annotations[CHECKS], type=dict[str, Check])
    except (KeyError, msgspec.DecodeError):
        return {}


def _verdict(pod: Pod, status: ContainerStatus | None, check: Check) -> Verdict:
    end = status.state.terminated if status else None
    if end is None:
        is_over = pod.ended or (status and status.waiting_reason in _CANNOT_START)
        return Verdict.UNKNOWN if is_over else Verdict.PENDING
    # An image need not have the program that does nothing.
    if end.exit_code == 0 or (check.subject is Subject.IMAGE and end.reason in _NEVER_RAN):
        return Verdict.PASSED
    is_sure = end.exit_code == REFUSED and check.binding and check.subject is not Subject.IMAGE
    return Verdict.REFUSED if is_sure else Verdict.UNKNOWN
