"""Decides whether the wait is over."""

from typing import NamedTuple

from plainserve.api import labels
from plainserve.api.pod import Pod
from plainserve.api.reasons import DISRUPTIONS, MODEL_ABNORMAL, Reason
from plainserve.api.status import AVAILABLE
from plainserve.failure import Failure, retries
from plainserve.failure.causes import Source, first_match, rules_for
from plainserve_cli.commands.why.adapters.base import View
from plainserve_cli.commands.why.report import State
from plainserve_cli.commands.why.selected_failure import SelectedFailure
from plainserve_cli.exits import Exit
from plainserve_cli.one_model import OurView

_NEEDS_A_CHANGE = "it needs a change, as no retry can cure this"
# The engine runs, so it looks like a try that is under way, but its probe can never reach it.
_NEVER_REACHED = ("LoopbackHost", "ProbeMisdirected")


class Verdict(NamedTuple):
    """The exit code, and for a failure, why it ends the wait."""

    code: Exit
    why: str = ""


def judge(view: OurView, selected: SelectedFailure | None, state: State) -> Verdict | None:
    """None while there is hope. Nothing counts that is said of an earlier generation."""
    if view.obj.terminating:
        return Verdict(Exit.FAILING, "it is being deleted")
    if not _is_current(view):
        return None
    stored = view.stored_failure()
    if stored and stored.reason == Reason.INVALID_SPEC:
        return Verdict(Exit.FAILING, "its spec is invalid")
    if stored and stored.reason == MODEL_ABNORMAL:
        rule = first_match(rules_for(Source.REJECTION), stored.message)
        passing = rule is not None and rule.cause in retries.PASSING
        return None if passing else Verdict(Exit.FAILING, "its children cannot be written")
    if view.child and not _is_current(view.child):
        return None
    if rollback := view.status.rollback:
        cause = rollback.failure.cause or rollback.failure.reason
        why = f"the update was rolled back to revision {rollback.restored_revision} ({cause})"
        return Verdict(Exit.FAILING, why)
    if state.exit_code is Exit.SERVING and view.is_ready():
        # An autoscaler may have scaled the child since the ModelBooster's status was written.
        in_full = view.serving is None or view.serving.status.holds(AVAILABLE)
        if not in_full or view.controllers_down:
            return None
        if view.is_held_back() and not view.has_new_pod():
            return Verdict(Exit.FAILING, "no pod has the new spec, as the partition holds all back")
        return Verdict(Exit.SERVING)
    why = _hopeless(view, selected) if selected else ""
    return Verdict(Exit.FAILING, why) if why else None


def is_new_and_placed(view: OurView, pod: Pod) -> bool:
    """The pod is of the present spec, and has a node."""
    newest = view.serving.status.update_revision if view.serving else ""
    return pod.scheduled and pod.metadata.labels.get(labels.REVISION) == newest


def _is_current(view: View) -> bool:
    return bool(view.status.observed_generation == view.obj.metadata.generation)


def _hopeless(view: OurView, selected: SelectedFailure) -> str:
    failure = selected.failure
    if failure.reason == Reason.CREATION_FAILED:
        return _NEEDS_A_CHANGE if failure.cause in retries.FUTILE else ""
    if failure.reason in DISRUPTIONS or _is_to_be_replaced(view, selected):
        return ""
    if selected.request is None:
        # Where pods can be seen and none fails, a replacement is having its try.
        return _NEEDS_A_CHANGE if view.pods is None and failure.cause in retries.FUTILE else ""
    return _hopeless_on(failure, selected.request.pod)


def _hopeless_on(failure: Failure, pod: Pod) -> str:
    is_futile = failure.cause in retries.FUTILE and not retries.is_trying(failure, pod)
    if is_futile or failure.cause in _NEVER_REACHED:
        return _NEEDS_A_CHANGE
    out_of_tries = retries.is_out_of_tries(failure, pod)
    return f"it has failed {retries.MOST_TRIES} times or more" if out_of_tries else ""


def _is_to_be_replaced(view: OurView, selected: SelectedFailure) -> bool:
    """The update will take the failing pod away, or a rollback will."""
    if view.serving is None:
        return False
    status, request = view.serving.status, selected.request
    own = request.pod.metadata.labels.get(labels.REVISION) if request else selected.failure.revision
    if own != status.update_revision:
        return view.is_updating()
    return status.last_good_revision not in ("", status.update_revision)
