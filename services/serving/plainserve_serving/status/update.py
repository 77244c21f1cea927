"""Repeats in the status what the workload loop has decided about an update."""

from msgspec.structs import replace

from plainserve.api.meta import EPOCH
from plainserve.api.reasons import Reason, is_wait
from plainserve.api.status import (
    UPDATE_IN_PROGRESS,
    FailureInfo,
    ModelState,
    ModelStatus,
    Rollback,
    ServingStatus,
    Update,
    UpdateStep,
)
from plainserve.api.updates import HELD_BACK, Outcome
from plainserve.changes import Changes, revision_changes
from plainserve.failure import Failure, message
from plainserve.text import one_line
from plainserve_serving.planner import last_group
from plainserve_serving.planner.context import PlanInput
from plainserve_serving.planner.layout import Layout
from plainserve_serving.spec.revisions import Revision
from plainserve_serving.updates.decisions import Target

_MOST_HINT_BYTES = 512


def as_failure(target: Target) -> Failure | None:
    """What the conditions show of a stopped update, unless the pods that run now are failing."""
    record = target.record
    if record.outcome is Outcome.ROLLED_BACK:
        reason = Reason.ROLLED_BACK
        outcome = f"so the update was rolled back to revision {target.spec.revision.name}"
    elif record.outcome is Outcome.TRIAL_FAILED:
        reason, outcome = Reason.TRIAL_FAILED, "so the edit failed its trial and replaced no pod"
    else:
        return None
    # Anyone who may edit the ControllerRevision may edit this, and it ends up in a condition.
    info = record.failure or FailureInfo()
    pod, evidence = one_line(info.location) or target.wanted.name, one_line(info.evidence)
    what = f"{one_line(info.summary) or 'failed'}, {outcome}"
    hint = one_line(info.hint, _MOST_HINT_BYTES)
    return Failure(
        reason=reason,
        message=message.compose(pod, what, evidence=evidence, hint=hint),
        pod=pod,
        revision=target.wanted.name,
        container=info.container,
        exit_code=info.exit_code,
        first_seen_time=record.ended or EPOCH,
        summary=what,
        evidence=evidence,
        cause=info.cause,
        hint=hint,
    )


class UpdateReport:
    """Adds the update to a status. It compares two revisions once, and not at each pod event."""

    def __init__(self) -> None:
        self._compared = ("", "")
        self._changes = Changes.of(None)

    def added_to(
        self,
        status: ServingStatus,
        target: Target,
        trial_note: str,
        layout: Layout,
        context: PlanInput,
    ) -> ServingStatus:
        """`status` takes the revision that the plan aims for to be the spec's."""
        update = self._update(status, target, trial_note, layout, context)
        last_good = target.last_good
        # Known before it is stored, as a second write would follow each model's start otherwise.
        if last_good == "" and _is_complete(status) and _serves(status):
            last_good = status.update_revision
        model = replace(status.model_status or ModelStatus(), update=update)
        status = replace(status, model_status=model, last_good_revision=last_good or "")
        if target.record.outcome in HELD_BACK:
            return _as_held_back(status, model, target, layout)
        return status

    def _update(
        self,
        status: ServingStatus,
        target: Target,
        trial_note: str,
        layout: Layout,
        context: PlanInput,
    ) -> Update | None:
        outcome = target.record.outcome
        is_unfinished = outcome is Outcome.ROLLING_OUT and not _is_complete(status)
        if outcome not in HELD_BACK and not (is_unfinished or status.holds(UPDATE_IN_PROGRESS)):
            return None
        # A return to a revision that has served keeps that one's record, of an earlier update.
        source = None if target.is_return else target.source
        if source is None and status.updated_replicas != status.replicas:
            source = _outdated_revision(layout, context)
        if source is None:
            return None
        step: str
        if failure := as_failure(target):
            step, detail = "", failure.message
        elif outcome is Outcome.IN_TRIAL:
            step, detail = UpdateStep.TRIAL, trial_note
        else:
            step, detail = last_group.step_of(layout, context)
            detail = " ".join(filter(None, (detail, target.record.trial_note)))
        if self._compared != (source.name, target.wanted.name):
            self._changes = revision_changes(source.data, target.wanted.data)
            self._compared = source.name, target.wanted.name
        return self._changes.added_to(Update(*self._compared, step, one_line(detail)))


def _is_complete(status: ServingStatus) -> bool:
    return status.replicas == status.available_replicas == status.updated_replicas


def _serves(status: ServingStatus) -> bool:
    return bool(status.model_status and status.model_status.available)


def _outdated_revision(layout: Layout, context: PlanInput) -> Revision | None:
    is_current = context.spec.is_current
    names = (r.revision for s, r in layout.replicas() if not is_current(s.role, r.role_hash))
    return context.revision(min(names, default=""))


def _as_held_back(
    status: ServingStatus, model: ModelStatus, target: Target, layout: Layout
) -> ServingStatus:
    """Puts the spec's own revision back."""
    record, wanted, shown = target.record, target.wanted.name, status.failure
    is_refused = shown is not None and shown.model_revision_name == wanted
    has_failed = record.outcome is not Outcome.IN_TRIAL or is_refused
    if model.states and not (has_failed and shown and is_wait(shown)):
        state = ModelState.FAILED_TO_LOAD if has_failed else ModelState.PENDING
        model = replace(model, states=replace(model.states, target_model_state=state))
    if record.outcome is Outcome.ROLLED_BACK:
        restored = target.spec.revision.name
        rollback = Rollback(wanted, restored, record.ended, record.failure or FailureInfo())
        model = replace(model, rollback=rollback)
        status = replace(status, current_revision=restored)
    members = layout.members()
    updated = sum(group.revision == wanted for group in members)
    components = {
        role: replace(component, latest_created_revision=wanted)
        for role, component in status.components.items()
    }
    return replace(
        status,
        model_status=model,
        components=components,
        update_revision=wanted,
        updated_replicas=updated,
        current_replicas=len(members) - updated,
    )
