"""Gives up an update that has failed, and runs the last good revision under the same spec.

All that must be remembered is in the stored status. The status loop decides, and writes
`modelStatus.rollback`. The workload loop acts only on what it reads back, so a restart at any step
either decides again or carries on. To the planner, a rollback is a spec with the former templates.
"""

import dataclasses
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from plainserve.api.kinds import ControllerRevision
from plainserve.api.meta import EPOCH, whole_seconds
from plainserve.api.reasons import Reason, is_wait
from plainserve.api.status import ModelState, Rollback, ServingStatus
from plainserve.failure import Failure, message
from plainserve.failure.status import info_of
from plainserve_serving.planner.layout import Layout
from plainserve_serving.spec import RolloutPolicy, Spec
from plainserve_serving.spec.last_valid import role_counts
from plainserve_serving.spec.revisions import Revision
from plainserve_serving.updates.trigger import Trigger


class Target(NamedTuple):
    """What the workload loop plans for."""

    spec: Spec
    """The user's, or after a rollback that with the restored revision's templates."""
    kept: list[str]
    """The revisions to keep although no pod runs them."""
    rollback: Rollback | None = None


def stored_decisions(status: ServingStatus) -> object:
    """What plans take from the status. When it changes, the model must be planned again."""
    return status.last_good_revision, status.rollback


def target_of(
    spec: Spec,
    stored: ServingStatus,
    revisions: Mapping[str, Revision],
    objects: Mapping[str, ControllerRevision],
) -> Target:
    """Both mappings are by the revision's name. Without autoRollback the target is the spec."""
    if rollback := _standing(spec, stored, revisions):
        name = rollback.restored_revision
        counts = role_counts(objects[name]) if name in objects else {}
        return Target(
            _with_revision(spec, revisions[name], counts), [spec.revision.name, name], rollback
        )
    good = _good_revision(spec, stored, revisions)
    return Target(spec, [spec.revision.name, good.name] if good else [])


def with_decisions(
    status: ServingStatus,
    stored: ServingStatus,
    spec: Spec,
    revisions: Mapping[str, Revision],
    trigger_for: Callable[[Revision], Trigger | None],
    now: datetime,
) -> tuple[ServingStatus, datetime | None]:
    """Adds the last good revision, and a rollback if one is due. Also gives when one will be.

    This is for a model that is not rolled back yet. `trigger_for` takes the last good revision.
    """
    if spec.rollback_after is None:
        return status, None
    # A stored decision stands, also while the workload loop has yet to act on it.
    if decided := _standing(spec, stored, revisions):
        status = replace(status, last_good_revision=decided.restored_revision)
        return _with_record(status, decided), None
    good, newest = _good_revision(spec, stored, revisions), spec.revision.name
    name = last_good(status, good.name if good else "")
    status = replace(status, last_good_revision=name)
    trigger = trigger_for(good) if good and name != newest else None
    if trigger is None or trigger.at > now:
        return status, trigger.at if trigger else None
    info = replace(info_of(trigger.failure), time=whole_seconds(trigger.failure.first_seen_time))
    return _with_record(status, Rollback(newest, name, whole_seconds(now), info)), None


def last_good(status: ServingStatus, known: str) -> str:
    """The last revision on which all groups were ready. `known` is the answer before `status`."""
    complete = status.replicas == status.available_replicas == status.updated_replicas
    has_pods = any(component.ready_replicas for component in status.components.values())
    if complete and has_pods and status.rollback is None:
        return status.update_revision
    # autoRollback may have been switched on by the very edit that fails.
    has_served = (status.available_replicas or 0) > (status.updated_replicas or 0) or any(
        component.latest_ready_revision == status.current_revision
        for component in status.components.values()
    )
    return known or (status.current_revision if has_served else "")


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
        last_good_revision=rollback.restored_revision,
        update_revision=failed,
        current_revision=rollback.restored_revision,
        updated_replicas=updated,
        current_replicas=len(members) - updated,
    )
    return _with_record(status, rollback)


def _good_revision(
    spec: Spec, stored: ServingStatus, revisions: Mapping[str, Revision]
) -> Revision | None:
    if spec.rollback_after is None:
        return None
    return revisions.get(last_good(stored, stored.last_good_revision))


def _standing(
    spec: Spec, status: ServingStatus, revisions: Mapping[str, Revision]
) -> Rollback | None:
    """It outlives a change of counts, or an autoscaler would have the update tried for ever."""
    rollback = status.rollback
    if rollback is None or spec.rollback_after is None:
        return None
    stands = rollback.failed_revision == spec.revision.name
    return rollback if stands and rollback.restored_revision in revisions else None


def _with_revision(spec: Spec, revision: Revision, counts: Mapping[str, int]) -> Spec:
    """`counts` has the replicas that the revision's roles had, for those that the spec lacks."""
    roles = {
        role: spec.roles.get(role) or RolloutPolicy(counts.get(role, 1)) for role in revision.roles
    }
    return dataclasses.replace(spec, revision=revision, roles=roles)


def _with_record(status: ServingStatus, rollback: Rollback) -> ServingStatus:
    model = status.model_status
    return replace(status, model_status=model and replace(model, rollback=rollback))
