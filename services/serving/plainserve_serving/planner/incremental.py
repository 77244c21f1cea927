"""Plans only the groups that need it, so that a pod event in a large model stays cheap.

A group is left out only if nothing that its plan is made from has changed,
none of its timers is due, and its last plan is known to have been carried out.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime

from plainserve.api.names import Slot
from plainserve.failure import Failure
from plainserve_serving.planner.child_index import ChildIndex, Groups
from plainserve_serving.planner.context import PlanInput
from plainserve_serving.planner.layout import Group, Layout
from plainserve_serving.planner.plan import Plan, plan, plan_groups


class IncrementalPlanner:
    """Holds the layout from one plan to the next."""

    def __init__(self) -> None:
        self.layout = Layout()
        """Replaced at each change, since the status loop reads the one that it was handed."""
        self.has_planned = False
        self._dirty: set[int] | None = None
        """The groups to plan, or None for all."""
        self._updating = True
        """Some group is outdated, leaving or taking over, or still has old pods to delete."""
        self._plan_inputs: object = None
        self._failures: Mapping[Slot, Failure] = {}
        self._requeue_at: dict[int, datetime] = {}

    @property
    def requeue_at(self) -> datetime | None:
        return min(self._requeue_at.values(), default=None)

    @property
    def plans_whole(self) -> bool:
        """Something has changed that belongs to no one group."""
        return self._dirty is None

    def start_from(self, layout: Layout) -> None:
        self.layout = layout

    def note_changes(self, groups: Groups, plan_inputs: object) -> None:
        """`plan_inputs` is whatever else the plan depends on. It is compared with the last."""
        if groups is None or plan_inputs != self._plan_inputs:
            self._dirty, self._plan_inputs = None, plan_inputs
        self._mark_dirty(groups or ())

    def plan(self, children: ChildIndex, context: PlanInput, *, unhindered: bool) -> Plan:
        """While a model scales, updates or is hindered, its groups depend on each other.

        All of them are planned then.
        """
        old, new = self._failures, context.failures
        if old is not new:
            self._mark_dirty(slot.group for slot, _ in old.items() ^ new.items())
            self._failures = new
        self._mark_dirty(group for group, at in self._requeue_at.items() if at <= context.now)
        groups, known = self._dirty, self.layout.groups
        steady = unhindered and not self._updating and len(known) == context.spec.groups.count
        if steady and groups is not None and groups <= known.keys():
            part = Layout({ordinal: known[ordinal] for ordinal in groups})
            if decided := plan_groups(part, children.pods(groups), context):
                return decided
        self._dirty = None
        return plan(self.layout, children.pods(), context)

    def commit(self, decided: Plan) -> None:
        self.has_planned = True
        # Part of a model is planned only while no other group is updating.
        self._updating = any(
            _is_updating(g, decided.context) for g in decided.layout.groups.values()
        )
        if decided.groups is None:
            self.layout, self._requeue_at = decided.layout, {}
        else:
            self.layout = Layout(self.layout.groups | decided.layout.groups)
            for group in decided.groups:
                self._requeue_at.pop(group, None)
        self._requeue_at.update(decided.group_requeue_at)

    def forget(self, group: int) -> None:
        """The group was planned without a pod that exists, so it is read from its pods anew."""
        self.layout = Layout({n: g for n, g in self.layout.groups.items() if n != group})
        self.mark_all_dirty()

    def mark_all_dirty(self) -> None:
        self._dirty = None

    def mark_clean(self) -> None:
        """The last plan left nothing to write. Without this call, its groups are planned again."""
        self._dirty = set()

    def _mark_dirty(self, groups: Iterable[int]) -> None:
        if self._dirty is not None:
            self._dirty.update(groups)


def _is_updating(group: Group, context: PlanInput) -> bool:
    is_changing = group.retired or group.handover is not None
    return is_changing or context.is_outdated(group) or context.has_old_pods_to_delete(group)
