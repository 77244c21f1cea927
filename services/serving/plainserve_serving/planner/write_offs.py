"""Tells which role replicas that are down must not use up a disruption budget.

A drain waits for what it has taken, or it would empty a cluster that has no room for the pods. It
does not wait for a replica that has never run, has failed by itself, or is stuck in a bad update.
In doubt it waits.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from plainserve.api.names import Slot
from plainserve.api.reasons import CRASHES, DISRUPTIONS, Reason
from plainserve.failure import Failure
from plainserve_serving.planner.context import PlanInput
from plainserve_serving.planner.layout import Layout, Replica

_OWN_FAULTS = CRASHES | {Reason.ENGINE_NOT_READY}
# This bounds the annotation. Further replicas use the budget up, which only allows less.
_MOST = 1000


@dataclass(frozen=True, slots=True)
class WriteOffs:
    """Replicas go by the slot of their entry pod. One that is in neither field is starting."""

    slots: frozenset[Slot] = frozenset()
    served: Mapping[Slot, frozenset[str]] = field(default_factory=dict)
    """The UIDs of the pods with which a replica was last ready. Empty once one has been taken."""
    proven: frozenset[str] = frozenset()
    """The role hashes in use with which a replica has been ready."""

    def encode(self) -> str:
        return ",".join(map(_name, sorted(self.slots)))


def entries(record: str) -> set[str]:
    """The names of the replicas in what `encode` gave."""
    return set(filter(None, record.split(",")))


def restore(record: str | None, layout: Layout) -> WriteOffs:
    """After a restart, any other replica that is down may have been evicted meanwhile."""
    if record is None:
        return WriteOffs()
    names, known = entries(record), [entry for entry, _ in layout.replicas()]
    slots = frozenset(entry for entry in known if _name(entry) in names)
    return WriteOffs(slots, {entry: frozenset() for entry in known if entry not in slots})


def follow(before: WriteOffs, layout: Layout, context: PlanInput) -> WriteOffs:
    replicas = dict(layout.replicas())
    ready = {entry: replica for entry, replica in replicas.items() if replica.ready}
    served = {entry: _uids(replica) for entry, replica in ready.items()}
    proven = frozenset(
        r.role_hash
        for entry, r in replicas.items()
        # What an update began from counts as proven, also where a restart has forgotten that.
        if entry in ready or r.role_hash in before.proven or r.revision == context.current_revision
    )
    serving_roles = {entry.role for entry in ready}
    # One that starts to serve makes up for one that was taken, as it may have got its GPUs.
    newcomers = Counter(entry.role for entry in ready if entry not in before.served)
    disrupted = _disrupted_groups(before, layout, context, replicas.keys() - ready.keys())
    slots = []
    for entry, replica in replicas.items():
        if entry in ready:
            continue
        failures, uids = _failures(entry, replica, context), before.served.get(entry)
        failing = bool(failures) or _cannot_be_created(entry, replica, context)
        if uids is not None and newcomers[entry.role]:
            newcomers[entry.role] -= 1
            uids = None
        if uids is None:
            gives_up = failing or entry in before.slots
        else:
            broke = any(f.reason in _OWN_FAULTS and f.pod_uid in uids for f in failures)
            bad_update = failing and entry.role in serving_roles and replica.role_hash not in proven
            gives_up = bad_update or (broke and entry.group not in disrupted)
        if gives_up:
            slots.append(entry)
        elif uids is not None:
            served[entry] = uids if uids == _uids(replica) else frozenset()
    return WriteOffs(frozenset(sorted(slots)[:_MOST]), served, proven)


def _disrupted_groups(
    before: WriteOffs, layout: Layout, context: PlanInput, down: Iterable[Slot]
) -> set[int]:
    """In these, a pod may have crashed only because its peer was taken."""
    groups = {entry.group for entry in down if before.served.get(entry) == frozenset()}
    groups |= {slot.group for slot, f in context.failures.items() if f.reason in DISRUPTIONS}
    for group in layout.groups.values():
        pods = [pod for replica in group.replicas.values() for pod in replica.pods.values()]
        if any(pod.disrupted for pod in (*pods, *group.condemned.values())):
            groups.add(group.ordinal)
    return groups


def _failures(entry: Slot, replica: Replica, context: PlanInput) -> list[Failure]:
    slots = (entry._replace(position=position) for position in range(replica.size))
    return [context.failures[slot] for slot in slots if slot in context.failures]


def _cannot_be_created(entry: Slot, replica: Replica, context: PlanInput) -> bool:
    return len(replica.pods) < replica.size and (
        bool(context.exhausted)
        or replica.role_hash in context.rejected
        or entry.group in context.blocked
    )


def _uids(replica: Replica) -> frozenset[str]:
    return frozenset(pod.uid for pod in replica.pods.values())


def _name(entry: Slot) -> str:
    return f"{entry.group}-{entry.role}-{entry.replica}"
