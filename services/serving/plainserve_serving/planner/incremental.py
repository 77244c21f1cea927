"""Plans only the groups that need it, so that a pod event in a large model stays cheap.

This is serving's one optimisation. A group is left out only if nothing that its plan is made from
has changed, none of its timers is due, and its last plan is known to have been carried out.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime

from plainserve.api.names import Slot
from plainserve.failure import Failure
from plainserve_serving.planner.children import Children, Groups
from plainserve_serving.planner.context import PlanInput
from plainserve_serving.planner.layout import Layout
from plainserve_serving.planner.plan import Plan, plan, plan_groups


class IncrementalPlanner:
    """Holds the layout from one plan to the next."""

    def __init__(self) -> None:
        self.layout = Layout()
        self.has_planned = False
        self._unsettled: set[int] | None = None
        """The groups to plan, or None for all."""
        self._surroundings: object = None
        self._failures: Mapping[Slot, Failure] = {}
        self._requeue_at: dict[int, datetime] = {}

    @property
    def requeue_at(self) -> datetime | None:
        return min(self._requeue_at.values(), default=None)

    @property
    def plans_whole(self) -> bool:
        """Something has changed that belongs to no one group."""
        return self._unsettled is None

    def start_from(self, layout: Layout) -> None:
        self.layout = layout

    def fork(self) -> "IncrementalPlanner":
        """One that plans the whole model from the same layout."""
        fork = IncrementalPlanner()
        fork.layout, fork.has_planned = Layout(dict(self.layout.groups)), self.has_planned
        return fork

    def note_changes(self, groups: Groups, surroundings: object) -> None:
        """`surroundings` is whatever else the plan depends on. It is compared with the last."""
        if groups is None or surroundings != self._surroundings:
            self._unsettled, self._surroundings = None, surroundings
        self._unsettle(groups or ())

    def plan(self, children: Children, context: PlanInput, *, steady: bool) -> Plan:
        """Unless the model is `steady`, groups depend on each other, and all are planned."""
        old, new = self._failures, context.failures
        if old is not new:
            self._unsettle(slot.group for slot, _ in old.items() ^ new.items())
            self._failures = new
        self._unsettle(group for group, at in self._requeue_at.items() if at <= context.now)
        groups, known = self._unsettled, self.layout.groups
        if steady and groups is not None and groups <= known.keys():
            part = Layout({ordinal: known[ordinal] for ordinal in groups})
            if decided := plan_groups(part, children.pods(groups), context):
                return decided
        self._unsettled = None
        return plan(self.layout, children.pods(), context)

    def commit(self, decided: Plan) -> None:
        self.has_planned = True
        if decided.groups is None:
            self.layout, self._requeue_at = decided.layout, {}
        else:
            self.layout.groups.update(decided.layout.groups)
            for group in decided.groups:
                self._requeue_at.pop(group, None)
        self._requeue_at.update(decided.group_requeue_at)

    def forget(self, group: int) -> None:
        """The group was planned without a pod that exists, so it is read from its pods anew."""
        self.layout.groups.pop(group, None)
        self.unsettle_all()

    def unsettle_all(self) -> None:
        self._unsettled = None

    def settle(self) -> None:
        """The last plan left nothing to write. Without this call, its groups are planned again."""
        self._unsettled = set()

    def _unsettle(self, groups: Iterable[int]) -> None:
        if self._unsettled is not None:
            self._unsettled.update(groups)
