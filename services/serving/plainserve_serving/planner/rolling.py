"""Scaling and rolling updates. The same rules cover groups and the replicas of a role."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from plainserve_serving.spec import RolloutPolicy


class RolloutUnit(NamedTuple):
    """A group or a role replica, as far as scaling and updates care."""

    ordinal: int
    ready: bool
    serving: bool
    """It can answer requests, though it may not be complete."""
    outdated: bool = False
    abandoned: bool = False
    """It is down, on a revision that was never fully rolled out and is no longer wanted."""
    dying: bool = False
    cost: int = 0


class RolloutStep(NamedTuple):
    """The ordinals of the units to remove, add and update next."""

    remove: list[int]
    add: list[int]
    update: list[int]
    """Rebuilt on the new revision, under the same ordinal."""

    def sparing(self, last: Collection[int]) -> "RolloutStep":
        """If it would take all of these units, the same step without the first of them."""
        if not last or not set(last) <= {*self.remove, *self.update}:
            return self
        remove, update = (
            [n for n in some if n != min(last)] for some in (self.remove, self.update)
        )
        return RolloutStep(remove, self.add, update)


def stale(units: Sequence[RolloutUnit], target: RolloutPolicy) -> list[RolloutUnit]:
    """The outdated units outside the partition. `units` is in ordinal order."""
    return [unit for unit in units[target.partition :] if unit.outdated]


def with_surge(target: RolloutPolicy) -> RolloutPolicy:
    """The limits under which a lone unit stays until the new one beside it is ready."""
    return replace(target, max_surge=1, max_unavailable=0)


def decide(
    units: Sequence[RolloutUnit], leaving: Collection[int], target: RolloutPolicy, *, updating: bool
) -> RolloutStep:
    """`leaving` has the ordinals of removed units that still have pods. They count towards the
    total, because those pods still hold their GPUs."""
    ceiling = target.count + min(target.max_surge, len(stale(units, target)))
    if len(units) > ceiling:
        # The next plan judges what is left, which may have another partition.
        return RolloutStep(_scale_down_order(units, target)[: len(units) - ceiling], [], [])
    room = (ceiling if updating else target.count) - len(units) - len(leaving)
    taken = {*leaving, *(unit.ordinal for unit in units)}
    free = (n for n in itertools.count(_first_ordinal(units, target)) if n not in taken)
    add = list(itertools.islice(free, max(room, 0)))
    if not updating or any(ordinal < target.partition for ordinal in add):
        return RolloutStep([], add, [])
    going = _within_budget(units, target)
    # A surge unit has taken the old one's place already. Rebuilding that one as well, only to
    # remove one of the two at the end, would load the model once more for nothing.
    surplus = max(len(units) + len(add) - target.count, 0)
    return RolloutStep(going[:surplus], add, going[surplus:])


def _first_ordinal(units: Sequence[RolloutUnit], target: RolloutPolicy) -> int:
    """A new unit before those of a full partition would push the last of them out of it."""
    protected = units[: target.partition]
    full = len(protected) == target.partition and any(unit.outdated for unit in protected)
    return protected[-1].ordinal + 1 if full else 0


def _scale_down_order(units: Sequence[RolloutUnit], target: RolloutPolicy) -> list[int]:
    protected = {unit.ordinal for unit in units[: target.partition]}
    ranked = sorted(
        units,
        key=lambda u: (not u.dying, u.ordinal in protected, u.serving, u.ready, u.cost, -u.ordinal),
    )
    return [unit.ordinal for unit in ranked]


def _within_budget(units: Sequence[RolloutUnit], target: RolloutPolicy) -> list[int]:
    """New units that are not ready use up the budget, which is what stalls a bad update."""
    candidates = stale(units, target)
    protected_unready = sum(u.outdated and not u.ready for u in units[: target.partition])
    budget = (
        len(units)
        - max(target.count - target.max_unavailable, 0)
        - sum(not unit.outdated and not unit.ready for unit in units)
    )
    going = []
    for unit in sorted(candidates, key=lambda u: (u.serving, u.ready, not u.abandoned, -u.ordinal)):
        if budget > protected_unready or (not unit.serving and (budget > 0 or unit.abandoned)):
            going.append(unit.ordinal)
            budget -= 1
    return going
