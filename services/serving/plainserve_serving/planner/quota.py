"""Gives a tight quota to whole groups, since parts of several groups serve nothing."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from fractions import Fraction

from plainserve.api.meta import Json
from plainserve.api.names import Slot
from plainserve_serving.manifests.pod_group import pod_amounts
from plainserve_serving.planner.context import PlanInput
from plainserve_serving.planner.layout import Group, ReplicaKey


def share_quota(groups: list[Group], context: PlanInput) -> Callable[[Slot], tuple[int, ...]]:
    """Makes room for the group that is first in line. Gives the order in which to create pods."""
    vital = {group.ordinal: _vital_gaps(group, context) for group in groups}
    for group in groups:
        group.could_serve |= not vital[group.ordinal]
    lapsed = {group.ordinal for group in groups if group.could_serve and vital[group.ordinal]}
    partial = [group for group in groups if _missing(group) and not _is_paused(group, context)]
    line = sorted(
        (group for group in partial if not _is_blocked(group, context)),
        # A revision that has served comes before one that may not fit at all.
        key=lambda g: (
            g.ordinal not in lapsed,
            g.revision != context.current_revision,
            _missing(g),
            g.ordinal,
        ),
    )
    for first in line[:1]:
        gaps = vital[first.ordinal]
        # A group that has served gives nothing up for another's extra replicas.
        donors = [
            g
            for g in partial
            if g is not first and vital[g.ordinal] and (gaps or not g.could_serve)
        ]
        _make_room(first, gaps or list(first.replicas), donors, context)
    places = {group.ordinal: place for place, group in enumerate(line)}

    def order_of(slot: Slot) -> tuple[int, ...]:
        is_vital = (slot.role, slot.replica) in vital[slot.group]
        refills = is_vital and slot.group in lapsed and slot.group in places
        return not refills, places.get(slot.group, len(places)), slot.group, not is_vital

    return order_of


def _make_room(
    first: Group, gaps: list[ReplicaKey], donors: list[Group], context: PlanInput
) -> None:
    """Takes the donors' pods, if the gaps can be filled with their quota and not without."""
    needed = list(_templates(first, gaps, context, present=False))
    held = [t for g in donors for t in _templates(g, g.replicas, context, present=True)]
    short = []
    for entry, left in context.exhausted.items():
        needs, frees = ([use_of(template, entry) for template in pods] for pods in (needed, held))
        lacking = sum(filter(None, needs)) - left
        if lacking > sum(filter(None, frees)) and None not in frees:
            return
        if lacking > 0 or None in needs:
            short.append(entry)
    for group in donors:
        for key in group.replicas:
            templates = _templates(group, [key], context, present=True)
            if any(use_of(template, entry) != 0 for template in templates for entry in short):
                group.condemn(key)


def _templates(
    group: Group, keys: Iterable[ReplicaKey], context: PlanInput, *, present: bool
) -> Iterator[Json]:
    """One for each pod that these replicas have, or else for each that they lack."""
    for key in keys:
        replica = group.replicas[key]
        if template := context.template(key[0], replica):
            positions = (p for p in range(replica.size) if (p in replica.pods) == present)
            yield from map(template.at, positions)


def _vital_gaps(group: Group, context: PlanInput) -> list[ReplicaKey]:
    """Of each role that has no whole replica, the one that is nearest to it."""
    gaps = []
    for role in context.wanted_roles(group):
        lacks = [(r.size - len(r.pods), ordinal) for ordinal, r in group.of_role(role).items()]
        missing, ordinal = min(lacks, default=(0, 0))
        gaps += [(role, ordinal)] if missing else []
    return gaps


def _missing(group: Group) -> int:
    return sum(replica.size - len(replica.pods) for replica in group.replicas.values())


def _is_paused(group: Group, context: PlanInput) -> bool:
    return group.draining or any(
        replica.role_hash in context.rejected or (replica.not_before or context.now) > context.now
        for replica in group.replicas.values()
    )


def _is_blocked(group: Group, context: PlanInput) -> bool:
    """No quota would complete it, as a name that it needs is not free."""
    return group.ordinal in context.blocked or any(
        pod.stuck_at and pod.stuck_at <= context.now and (slot.role, slot.replica) in group.replicas
        for slot, pod in group.condemned.items()
    )


def use_of(template: Json, entry: str) -> Fraction | None:
    """What a pod takes of an entry of a ResourceQuota, or None if its template does not tell.

    A LimitRange may add any resource but an extended one, as a GPU is.
    """
    if entry in ("pods", "count/pods"):
        return Fraction(1)
    side = "limits" if entry.startswith("limits.") else "requests"
    resource = entry.removeprefix(f"{side}.")
    return pod_amounts(template, side).get(resource, Fraction(0) if "/" in resource else None)


def may_fit(template: Json, refused: Json, room: Mapping[str, Fraction]) -> bool:
    """Whether a pod is worth trying, after a quota with this much room has refused another."""
    for entry, left in room.items():
        use = use_of(template, entry)
        # Unless the templates explain the refusal, their figures cannot be trusted.
        if use != 0 and (use is None or not use <= left < (use_of(refused, entry) or 0)):
            return False
    return True
