"""Puts the planner's steps together, and reads the actions off the resulting layout."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from plainserve.api import labels
from plainserve.api.names import Slot
from plainserve.api.pod import Pod, has_lost_node
from plainserve_serving.manifests.children import PodToCreate
from plainserve_serving.planner import last_group, quota, recovery, rollout
from plainserve_serving.planner.context import Findings, PlanInput, Preconditions
from plainserve_serving.planner.layout import Group, Layout, observe
from plainserve_serving.planner.role_turns import RoleTurns


class Deletion(NamedTuple):
    """A pod to delete. Force ends the wait for a kubelet that will never answer."""

    pod: Pod
    force: bool = False


@dataclass(frozen=True, slots=True)
class Plan:
    """The layout that the model is to have, and the pods to create and delete for it."""

    groups: Collection[int] | None
    """The groups that the layouts and pods cover, or None for the whole model."""
    previous: Layout
    pods: Mapping[Slot, Pod]
    layout: Layout
    context: PlanInput
    """With the current revision as it is after this plan."""
    create: list[PodToCreate]
    delete: list[Deletion]
    recreations: int
    made_room: bool
    """The pods that made way for new ones have just gone, so a refused pod is worth a new try."""
    preconditions: Preconditions
    group_requeue_at: Mapping[int, datetime]
    """When these groups need another plan, even if nothing else changes."""
    requeue_at: datetime | None
    """When the plan will change even if nothing else does."""

    @property
    def is_empty(self) -> bool:
        """It asks for no write, and for no further plan at once."""
        at_once = self.requeue_at is not None and self.requeue_at <= self.context.now
        return not (self.create or self.delete or at_once)

    @property
    def has_news(self) -> bool:
        """It does more than take note of some groups' pods."""
        return self.groups is None or bool(self.create or self.delete or self.recreations)

    def revisions_in_use(self) -> set[str]:
        condemned = (pod for g in self.layout.groups.values() for pod in g.condemned.values())
        return {
            self.context.spec.revision.name,
            self.context.current_revision,
            *self.context.kept,
            *(group.revision for group in self.layout.groups.values()),
            # Also where the role is as in the spec: once it is not, only the revision has it.
            *(replica.revision for _, replica in self.layout.replicas()),
            # A restart forgets that a pod was condemned, if its deletion has not gone out.
            *(pod.metadata.labels.get(labels.REVISION, "") for pod in condemned),
        }


def plan(previous: Layout, pods: Mapping[Slot, Pod], context: PlanInput) -> Plan:
    layout = observe_pods(previous, pods, context)
    findings = Findings(Preconditions(absent=list(_vanished(layout, pods))))
    _drop_departed(layout)
    context = replace(context, current_revision=context.next_current_revision(layout))
    moved = rollout.scale_groups(layout, context, findings)
    decided = _plan_each_group(previous, pods, layout, context, None, findings)
    # A step that involves no pod brings no event to start the next.
    silent = moved and not (decided.create or decided.delete)
    return replace(decided, requeue_at=context.now) if silent else decided


def plan_groups(previous: Layout, pods: Mapping[Slot, Pod], context: PlanInput) -> Plan | None:
    """The plan for some groups of a model that is being neither scaled nor updated.

    None if their pods show that it is after all, which takes a plan of the whole.
    """
    layout = observe_pods(previous, pods, context)
    if any(map(context.is_outdated, layout.groups.values())):
        return None
    findings = Findings(Preconditions(absent=list(_vanished(layout, pods))))
    return _plan_each_group(previous, pods, layout, context, previous.groups.keys(), findings)


def observe_pods(previous: Layout, pods: Mapping[Slot, Pod], context: PlanInput) -> Layout:
    layout = observe(previous, pods, context.origin)
    for slot, replica in layout.replicas():
        if template := context.template(slot.role, replica):
            replica.size = template.size
        replica.found_incomplete &= len(replica.pods) < replica.size
    for slot, pod in pods.items():
        recorded = pod.metadata.annotations.get(labels.GROUP_REVISION)
        if recorded and slot.group not in previous.groups and context.revision(recorded):
            layout.groups[slot.group].revision = recorded
    return layout


def _vanished(layout: Layout, pods: Mapping[Slot, Pod]) -> Iterator[Slot]:
    for entry, replica in layout.replicas():
        if replica.found_incomplete or not all(pod.terminating for pod in replica.gone):
            slots = (entry._replace(position=position) for position in range(replica.size))
            yield from (slot for slot in slots if slot not in pods)


def _plan_each_group(
    previous: Layout,
    pods: Mapping[Slot, Pod],
    layout: Layout,
    context: PlanInput,
    groups: Collection[int] | None,
    findings: Findings,
) -> Plan:
    members = layout.members()
    turns = RoleTurns(members, context)
    for group in reversed(members):
        rollout.scale_roles(group, context, findings, turns)
    last_group.hand_over(layout, context, findings)
    members = layout.members()
    for group in members:
        recovery.recover(group, context, findings)
    order_of = quota.share_quota(members, context) if context.exhausted else None
    departed = _drop_departed(layout)
    create = [order for group in members for order in _orders(group, context, findings)]
    if order_of:
        create.sort(key=lambda order: order_of(order.slot))
    condemned = {slot: pod for g in layout.groups.values() for slot, pod in g.condemned.items()}
    stuck = _stuck(condemned, context.now, findings)
    delete = [Deletion(pod) for pod in condemned.values() if not pod.terminating]
    delete += [Deletion(pod, force=True) for pod in stuck if has_no_kubelet(pod)]
    return Plan(
        previous=previous,
        pods=pods,
        groups=groups,
        layout=layout,
        context=replace(context, current_revision=context.next_current_revision(layout)),
        create=create,
        delete=delete,
        recreations=findings.recreations,
        made_room=findings.made_room,
        preconditions=findings.preconditions,
        group_requeue_at=findings.requeue_at,
        # No pod event will tell of the room that a departed group has left.
        requeue_at=context.now if departed else min(findings.requeue_at.values(), default=None),
    )


def _drop_departed(layout: Layout) -> bool:
    departed = [
        group.ordinal for group in layout.groups.values() if group.retired and not group.condemned
    ]
    for ordinal in departed:
        del layout.groups[ordinal]
    return bool(departed)


def scale_target(group: Group, context: PlanInput) -> Slot | None:
    """The one pod that stands for its group in the scale selector."""
    for role in context.wanted_roles(group):
        if (role, 0) in group.replicas:
            return Slot(group.ordinal, role, 0, 0)
        if replicas := group.of_role(role):
            return Slot(group.ordinal, role, min(replicas), 0)
    return None


def _orders(group: Group, context: PlanInput, findings: Findings) -> Iterator[PodToCreate]:
    incomplete = [(key, r) for key, r in group.replicas.items() if len(r.pods) < r.size]
    if group.draining or not incomplete:
        return
    # A new worker must not find the old entry pod at its address.
    blocked = {(slot.role, slot.replica) for slot in group.condemned}
    target = scale_target(group, context)
    for key, replica in sorted(incomplete, key=lambda item: item[0]):
        template = context.template(key[0], replica)
        if key in blocked or template is None or template.hash in context.rejected:
            continue
        if replica.not_before is not None and replica.not_before > context.now:
            findings.requeue(group.ordinal, replica.not_before)
            continue
        for position in range(replica.size):
            if position not in replica.pods:
                slot = Slot(group.ordinal, *key, position)
                yield PodToCreate(
                    slot,
                    replica.revision,
                    template,
                    replica.attempts,
                    slot == target,
                    replica.forgiven,
                )


def _stuck(condemned: Mapping[Slot, Pod], now: datetime, findings: Findings) -> Iterator[Pod]:
    for slot, pod in condemned.items():
        if (at := pod.stuck_at) and at <= now:
            yield pod
        elif at:
            findings.requeue(slot.group, at)


def has_no_kubelet(pod: Pod) -> bool:
    """Then nobody will finish its deletion."""
    target = pod.condition("DisruptionTarget")
    return not pod.ended and (
        has_lost_node(pod)
        or (target is not None and target.reason == "DeletionByTaintManager" and not pod.ready)
    )
