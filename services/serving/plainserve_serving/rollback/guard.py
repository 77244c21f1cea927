"""Follows one reconcile of a ModelServing, from the spec to plan by to the status to write."""

from collections.abc import Mapping
from datetime import datetime

from msgspec.structs import replace

from plainserve.api.kinds import ControllerRevision
from plainserve.api.names import Slot
from plainserve.api.status import ServingStatus
from plainserve.failure import Failure
from plainserve_serving.planner.layout import Layout
from plainserve_serving.planner.plan import Plan
from plainserve_serving.rollback import history, report
from plainserve_serving.rollback.trigger import first_trigger
from plainserve_serving.spec import Spec
from plainserve_serving.spec.last_valid import role_counts
from plainserve_serving.spec.revisions import Revision


def remembered(status: ServingStatus) -> object:
    """What plans take from the status. When it changes, the model must be planned again."""
    return status.last_good_revision, status.rollback


class RollbackGuard:
    """It is made anew for each reconcile. Without autoRollback it changes nothing."""

    def __init__(
        self,
        spec: Spec,
        stored: ServingStatus,
        revisions: Mapping[str, Revision],
        objects: Mapping[str, ControllerRevision],
    ) -> None:
        """Both mappings are by the revision's name."""
        self._stored, self._patience = stored, spec.rollback_after
        self._rollback = history.standing(spec, stored, revisions)
        good = history.last_good(stored, stored.last_good_revision) if self._patience else ""
        self._good = revisions.get(good)
        self.spec = spec
        """The spec to plan by."""
        self.kept = [spec.revision.name, good] if self._good else []
        """The revisions to keep although no pod runs them."""
        self.due_at: datetime | None = None
        if self._rollback:
            name = self._rollback.restored_revision
            counts = role_counts(objects[name]) if name in objects else {}
            self.spec = history.with_revision(spec, revisions[name], counts)
            self.kept = [spec.revision.name, name]

    @property
    def has_rolled_back(self) -> bool:
        return self._rollback is not None

    @property
    def is_watching(self) -> bool:
        """An update is under way, and could be rolled back."""
        return self._good is not None and self._good.name != self.spec.revision.name

    def blockers(self) -> list[Failure]:
        return [report.as_failure(self._rollback)] if self._rollback else []

    def complete(
        self, status: ServingStatus, plan: Plan, layout: Layout, rejections: Mapping[Slot, Failure]
    ) -> ServingStatus:
        """Adds what there is to say and to remember. This is where a rollback is decided."""
        if self._patience is None:
            return status
        if self._rollback:
            status = replace(status, last_good_revision=self._rollback.restored_revision)
            return report.as_rolled_back(status, self._rollback, layout)
        good, newest, now = self._good, self.spec.revision.name, plan.context.now
        name = history.last_good(status, good.name if good else "")
        status = replace(status, last_good_revision=name)
        if good is None or name == newest:
            return status
        trigger = first_trigger(plan, good, rejections, self._stored.failure, self._patience)
        if trigger and trigger.at <= now:
            return report.with_record(status, report.record_of(trigger.failure, newest, name, now))
        self.due_at = trigger.at if trigger else None
        return status
