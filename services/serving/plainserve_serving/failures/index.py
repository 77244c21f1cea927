"""The failure to blame in each role replica, with running totals over the groups."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from plainserve.api.decoding import shared
from plainserve.api.names import Slot
from plainserve.api.pod import Pod
from plainserve.api.reasons import is_wait
from plainserve.failure import Failure
from plainserve.failure.ranking import Precedence, find_culprits, precedence
from plainserve_serving.planner.layout import Layout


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
