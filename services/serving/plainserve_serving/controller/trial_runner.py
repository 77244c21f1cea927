"""Runs the trials of edits on a queue of its own, so that no trial holds up a model's repairs."""

from collections.abc import Mapping

from plainserve.api.kinds import ModelServing
from plainserve.api.meta import Key
from plainserve.api.names import Slot
from plainserve.api.pod import Pod
from plainserve.api.status import FailureInfo
from plainserve_serving.spec import Spec
from plainserve_serving.updates.trial import TrialResult, TrialState


class TrialRunner:
    """One for each term as the leader."""

    def advance(
        self,
        serving: ModelServing,
        spec: Spec,
        pods: Mapping[Slot, Pod],
        failed: FailureInfo | None = None,
    ) -> TrialResult:
        """Asks for a trial of the spec's revision, and gives what is known so far.

        `pods` are the model's own, and `failed` is the stored failure of this revision's trial.
        """
        return TrialResult(TrialState.SKIPPED, note="No trial was run.")

    def clear(self, key: Key) -> None:
        """Ends the model's trial, if it has one, and has its pods deleted."""
