"""Gives a record to a revision that an earlier release stored, with its decisions in the status."""

from datetime import datetime

from plainserve.api.status import ServingStatus
from plainserve.api.updates import Outcome, UpdateRecord
from plainserve_serving.updates.records import Records, Running


def adopt(
    name: str, began: datetime, status: ServingStatus, records: Records, running: Running
) -> UpdateRecord:
    """It changes no pod: a rollback stands, and an update goes on as its user had asked for it."""
    if (rollback := status.rollback) and rollback.failed_revision == name:
        return UpdateRecord(
            Outcome.ROLLED_BACK,
            began,
            from_revision=rollback.restored_revision,
            ended=rollback.time,
            failure=rollback.failure,
            restored_revision=rollback.restored_revision,
        )
    # A restore drops the status, and Kthena's CRDs a part of it.
    revisions = filter(None, map(records.revision, running.revisions))
    serving = sorted((r.name for r in revisions if running.serves_on(r)), key=name.__eq__)
    good = last_good(status) or next(iter(serving), "")
    if good == name:
        return UpdateRecord(Outcome.GOOD, began)
    return UpdateRecord(
        Outcome.ROLLING_OUT,
        began,
        from_revision=good,
        replicas=running.placed_replicas,
        rollback_on_request=bool(good),
    )


def last_good(status: ServingStatus) -> str:
    """The last revision on which all groups were ready."""
    complete = status.replicas == status.available_replicas == status.updated_replicas
    has_pods = any(component.ready_replicas for component in status.components.values())
    if complete and has_pods and status.rollback is None:
        return status.update_revision
    has_served = (status.available_replicas or 0) > (status.updated_replicas or 0) or any(
        component.latest_ready_revision == status.current_revision
        for component in status.components.values()
    )
    return status.last_good_revision or (status.current_revision if has_served else "")
