"""Judges the trial of an edit by its pods."""

from dataclasses import dataclass
from enum import StrEnum

from plainserve.failure import Failure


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
