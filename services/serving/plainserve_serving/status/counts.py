"""Running totals of groups and failures, so that a pod event recounts only what it touches."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from plainserve.api.decoding import shared
from plainserve.api.names import Slot
from plainserve.api.pod import Pod
from plainserve.api.reasons import is_wait
from plainserve.failure import Failure
from plainserve.failure.ranking import Precedence, find_culprits, precedence
from plainserve_serving.planner import rolling
from plainserve_serving.planner.context import PlanInput
from plainserve_serving.planner.layout import Group, Layout
from plainserve_serving.planner.rolling import RolloutUnit


class GroupCount(IntEnum):
    """Things that are counted in groups. A plain Enum is slow to hash."""

    MEMBERS = auto()
    READY = auto()
    SERVING = auto()
    OUTDATED = auto()
    UPDATED = auto()
    DRAINING = auto()
    """It still has old pods to delete."""
    UPDATING = auto()
    """It drains, or has old role replicas outside their partition."""


class ReplicaBucket(NamedTuple):
    """What role replicas must have in common to be counted together."""

    role: str
    revision: str
    current: bool
    """Its role is as in the spec, even if other roles have changed since its revision."""
    ready: bool
    placed: bool


class ReplicaCounts:
    """How many groups and role replicas are in each state."""

    def __init__(self) -> None:
        self._totals: Counter[Hashable] = Counter()
        self._per_group: dict[int, tuple[Hashable, ...]] = {}
        self.units: dict[int, RolloutUnit] = {}
        self.waiting: set[int] = set()
        """The groups that are not ready, retired ones included."""

    def __getitem__(self, what: GroupCount) -> int:
        return self._totals[what]

    def replicas(self) -> Iterator[tuple[ReplicaBucket, int]]:
        return (
            (bucket, n)
            for bucket, n in self._totals.items()
            if isinstance(bucket, ReplicaBucket) and n
        )

    def recount(self, group: Group, context: PlanInput) -> None:
        unit = None if group.retired else context.group_unit(group)
        if unit is not None:
            self.units[group.ordinal] = unit
        counted = shared((*_facts(group, unit, context), *_buckets(group, context)))
        self._totals.subtract(self._per_group.get(group.ordinal, ()))
        self._totals.update(counted)
        self._per_group[group.ordinal] = counted
        (self.waiting.discard if GroupCount.READY in counted else self.waiting.add)(group.ordinal)


def _facts(group: Group, unit: RolloutUnit | None, context: PlanInput) -> Iterator[GroupCount]:
    spec = context.spec
    sheds_old_pods = context.has_old_pods_to_delete(group)
    outdated = unit is not None and unit.outdated
    has_stale_roles = (
        outdated
        and spec.by_role
        and any(
            rolling.stale(context.replica_units(group, role), target)
            for role, target in spec.roles.items()
        )
    )
    facts = {
        GroupCount.MEMBERS: unit is not None,
        GroupCount.READY: unit is not None and unit.ready,
        GroupCount.SERVING: unit is not None and unit.serving,
        GroupCount.OUTDATED: outdated,
        GroupCount.UPDATED: unit is not None and not outdated and not sheds_old_pods,
        GroupCount.DRAINING: sheds_old_pods,
        GroupCount.UPDATING: sheds_old_pods or has_stale_roles,
    }
    return (fact for fact, holds in facts.items() if holds)


def _buckets(group: Group, context: PlanInput) -> Iterator[ReplicaBucket]:
    spec = context.spec
    for (role, _), replica in group.replicas.items():
        placed = any(pod.scheduled for pod in replica.pods.values())
        yield ReplicaBucket(
            role, replica.revision, spec.is_current(role, replica.role_hash), replica.ready, placed
        )


class Culprit(NamedTuple):
    """The failure that explains why a role replica is down."""

    precedence: Precedence
    slot: Slot
    failure: Failure


class FailureIndex:
    """What the status needs to know of all failures, updated one group at a time."""

    def __init__(self, roles: Sequence[str]) -> None:
        self._roles = roles
        self._culprits: dict[str, dict[int, Culprit]] = {}
        """By role and group, the one that ranks first."""
        self.first_by_role: dict[str, Culprit] = {}
        self.affected_groups: set[int] = set()
        self.failed_groups: dict[int, frozenset[str]] = {}
        """With the revisions that have failed in each. A wait affects a group, and fails none."""
        self.failed_revisions: Counter[str] = Counter()

    def update(
        self,
        groups: Iterable[int],
        failures: Mapping[Slot, Failure],
        pods: Mapping[Slot, Pod],
        layout: Layout,
    ) -> None:
        """These groups now have these failures, and no others."""
        for group in groups:
            self.affected_groups.discard(group)
            self.failed_revisions -= Counter(self.failed_groups.pop(group, ()))
            for found in self._culprits.values():
                found.pop(group, None)
        first = self.first_by_role = self._first_of_the_rest()
        for slot, failure in find_culprits(failures, pods):
            culprit = Culprit(precedence(slot, failure, self._roles), slot, failure)
            found = self._culprits.setdefault(slot.role, {})
            found[slot.group] = min(culprit, found.get(slot.group, culprit))
            first[slot.role] = min(culprit, first.get(slot.role, culprit))
            self.affected_groups.add(slot.group)
            if not is_wait(failure):
                revision = replica.revision if (replica := layout.replica(slot)) else ""
                revisions = self.failed_groups.get(slot.group, frozenset())
                self.failed_revisions[revision] += revision not in revisions
                self.failed_groups[slot.group] = shared(revisions | {revision})

    def _first_of_the_rest(self) -> dict[str, Culprit]:
        """A role's first stays the first, unless its own group has been taken out."""
        return {
            role: first if first.slot.group in rest else min(rest.values())
            for role, first in self.first_by_role.items()
            if (rest := self._culprits[role])
        }
