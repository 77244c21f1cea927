"""How a rollback shows in the status."""

from datetime import datetime

from msgspec.structs import replace

from plainserve.api.meta import EPOCH, whole_seconds
from plainserve.api.reasons import Reason, is_wait
from plainserve.api.status import ModelState, Rollback, ServingStatus
from plainserve.failure import Failure, message
from plainserve.failure.status import info_of
from plainserve_serving.planner.layout import Layout


def record_of(failure: Failure, failed: str, restored: str, now: datetime) -> Rollback:
    info = replace(info_of(failure), time=whole_seconds(failure.first_seen_time))
    return Rollback(failed, restored, whole_seconds(now), info)


def as_failure(rollback: Rollback) -> Failure:
    """What the conditions show, unless something is wrong with the pods that run now."""
    info = rollback.failure
    outcome = f"so the update was rolled back to revision {rollback.restored_revision}"
    what = f"{info.summary or 'failed'}, {outcome}"
    return Failure(
        reason=Reason.ROLLED_BACK,
        message=message.compose(info.location, what, evidence=info.evidence, hint=info.hint),
        pod=info.location,
        revision=rollback.failed_revision,
        container=info.container,
        exit_code=info.exit_code,
        first_seen_time=rollback.time or EPOCH,
        summary=what,
        evidence=info.evidence,
        cause=info.cause,
        hint=info.hint,
    )


def with_record(status: ServingStatus, rollback: Rollback) -> ServingStatus:
    model = status.model_status
    return replace(status, model_status=model and replace(model, rollback=rollback))


def as_rolled_back(status: ServingStatus, rollback: Rollback, layout: Layout) -> ServingStatus:
    """`status` took the restored revision for the spec's. This puts the spec's own back."""
    failed, model = rollback.failed_revision, status.model_status
    if model and model.states and not (status.failure and is_wait(status.failure)):
        states = replace(model.states, target_model_state=ModelState.FAILED_TO_LOAD)
        model = replace(model, states=states)
    members = layout.members()
    updated = sum(group.revision == failed for group in members)
    components = {
        role: replace(component, latest_created_revision=failed)
        for role, component in status.components.items()
    }
    status = replace(
        status,
        model_status=model,
        components=components,
        update_revision=failed,
        current_revision=rollback.restored_revision,
        updated_replicas=updated,
        current_replicas=len(members) - updated,
    )
    return with_record(status, rollback)
