"""What a group's PodGroup asks Volcano to reserve, given the pods that the group has.

Volcano holds a PodGroup's `minResources` back from other jobs from the moment it admits the group
until the gang is placed, whether or not its pods exist.
"""

from collections.abc import Collection, Iterator

from plainserve.api.meta import Json
from plainserve.api.names import Slot
from plainserve_serving.manifests import pod_group
from plainserve_serving.manifests.pod_group import Gang
from plainserve_serving.planner.context import PlanInput
from plainserve_serving.planner.layout import Group, Replica
from plainserve_serving.spec.revisions import RoleTemplate


def is_complete(group: Group, gang: Gang) -> bool:
    """Enough of its pods exist for Volcano to place it."""
    return all(
        sum(len(replica.pods) == replica.size for replica in group.of_role(role.name).values())
        >= count
        for role, count in gang
    )


def is_held_up(group: Group, context: PlanInput, refused: Collection[Slot]) -> bool:
    """It lacks a pod that is not about to be created."""
    return any(
        replica.role_hash in context.rejected
        or (replica.not_before is not None and replica.not_before > context.now)
        or any(Slot(group.ordinal, *key, position) in refused for position in range(replica.size))
        for key, replica in group.replicas.items()
        if len(replica.pods) < replica.size
    )


def is_unplaced(group: Group) -> bool:
    return not any(map(_placed, group.replicas.values()))


def still_needed(group: Group, gang: Gang) -> Json | None:
    """Of a gang that is placed in part and turned down for the rest, what that rest requests.

    Volcano admits such a gang anew, and would count the placed pods twice: as running, and in
    `minResources`. On a full cluster their replacement peer would then never be admitted.
    """
    pods = (pod for replica in group.replicas.values() for pod in replica.pods.values())
    if is_unplaced(group) or not any(p.condition("PodScheduled") and not p.scheduled for p in pods):
        return None
    rest = [pod for role, count in gang for pod in _unplaced_members(group, role, count)]
    return pod_group.resources_of(rest) if rest else None


def _unplaced_members(group: Group, role: RoleTemplate, count: int) -> Iterator[tuple[Json, int]]:
    nearest = sorted(group.of_role(role.name).values(), key=_placed, reverse=True)[:count]
    for replica in nearest:
        for position in range(role.size):
            if position not in replica.pods or not replica.pods[position].scheduled:
                yield role.at(position), 1


def _placed(replica: Replica) -> int:
    return sum(pod.scheduled for pod in replica.pods.values())
