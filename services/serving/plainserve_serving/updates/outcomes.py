"""Moves an update's record on: out of its trial, to Served and Good, or to a rollback."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from plainserve.api.meta import whole_seconds
from plainserve.api.status import FailureInfo
from plainserve.api.updates import Outcome, UpdateRecord
from plainserve.failure import Failure
from plainserve.failure.status import info_of
from plainserve_serving.planner.context import PlanInput
from plainserve_serving.planner.layout import Group, Layout
from plainserve_serving.updates.records import rolling_out
from plainserve_serving.updates.trial import TrialResult, TrialState
from plainserve_serving.updates.trigger import wanted_replicas


def after_trial(record: UpdateRecord, trial: TrialResult, now: datetime) -> UpdateRecord:
    """A failure stands while it is tried again, and keeps its words while it is the same."""
    if trial.state in (TrialState.PASSED, TrialState.SKIPPED):
        return replace(rolling_out(record), trial_note=trial.note)
    old, new = record.failure, trial.failure
    if trial.state is TrialState.RUNNING or new is None:
        return record
    if old and (old.reason, old.cause, old.evidence) == (new.reason, new.cause, new.evidence):
        return record
    ended = whole_seconds(now)
    return replace(record, outcome=Outcome.TRIAL_FAILED, ended=ended, failure=_info(new))


def rolled_back(record: UpdateRecord, failure: Failure, to: str, now: datetime) -> UpdateRecord:
    return replace(
        record,
        outcome=Outcome.ROLLED_BACK,
        ended=whole_seconds(now),
        failure=_info(failure),
        restored_revision=to,
    )


def _info(failure: Failure) -> FailureInfo:
    return replace(info_of(failure), time=whole_seconds(failure.first_seen_time))


def with_service(
    record: UpdateRecord, layout: Layout, context: PlanInput, probation: timedelta
) -> tuple[UpdateRecord, datetime | None]:
    """The record of the plan's revision, and when it will turn Good if nothing changes."""
    now = context.now
    if record.outcome is Outcome.ROLLING_OUT and _has_rolled_out(record, layout, context):
        record = replace(record, outcome=Outcome.SERVED, ended=whole_seconds(now))
    if record.outcome is not Outcome.SERVED:
        return record, None
    due: datetime | None = (record.ended or record.began) + probation
    if due and due <= now:
        # Time alone proves nothing of an engine that keeps crashing, or is scaled to zero.
        starts = (_serves_since(group, context) for group in layout.members())
        due = min((since + probation for since in starts if since), default=None)
    return (replace(record, outcome=Outcome.GOOD), None) if due and due <= now else (record, due)


def _has_rolled_out(record: UpdateRecord, layout: Layout, context: PlanInput) -> bool:
    """All groups are ready on the revision, or as many replicas as had room before it."""
    ready, serves = 0, False
    # The last groups are the last to be ready, so a model that is starting costs little.
    for group in reversed(layout.groups.values()):
        if group.retired:
            continue
        unit = context.group_unit(group)
        if unit.outdated or not (unit.ready or record.replicas):
            return False
        ready += sum(replica.ready for replica in group.replicas.values())
        serves |= unit.serving
    wanted = wanted_replicas(context.spec)
    return serves and ready >= min(record.replicas or wanted, wanted)


def _serves_since(group: Group, context: PlanInput) -> datetime | None:
    unit = context.group_unit(group)
    if unit.outdated or not unit.serving:
        return None
    since: dict[str, datetime] = {}
    for (role, _), replica in group.replicas.items():
        if replica.ready:
            at = max(pod.changed_at("Ready") or context.now for pod in replica.pods.values())
            since[role] = min(at, since.get(role, at))
    return max(since.values())
