"""Keeps at most one failure for each slot, which is a pod's name, whichever pod has it now.

A failure is a pod's own while their UIDs match. Otherwise that pod is a replacement, and has
inherited it.
"""

from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from plainserve.api import names
from plainserve.api.meta import Object
from plainserve.api.names import Slot
from plainserve.api.pod import Pod
from plainserve.failure import Failure
from plainserve.failure.ending import is_disproved, is_over
from plainserve.failure.lifetime import merge_failure
from plainserve_serving.planner.child_index import Groups
from plainserve_serving.planner.layout import Layout


class Report(NamedTuple):
    """The extractor's word that a failure stands, or has cleared."""

    failure: Failure
    cleared: bool = False


def in_groups(failures: Mapping[Slot, Failure], groups: Groups) -> dict[Slot, Failure]:
    return {slot: f for slot, f in failures.items() if groups is None or slot.group in groups}


def drop_absent(
    failures: Mapping[Slot, Failure], pods: Mapping[Slot, Pod], snapshot: Container[str]
) -> dict[Slot, Failure]:
    """Applies a complete snapshot, which lists the UIDs of the pods that have a failure."""
    return {
        slot: failure
        for slot, failure in failures.items()
        if failure.pod_uid in snapshot or not is_disproved(failure, pods.get(slot))
    }


def merge(
    failures: Mapping[Slot, Failure], owner: Object, reports: Iterable[Report]
) -> dict[Slot, Failure]:
    merged = dict(failures)
    for failure, cleared in reports:
        slot = names.slot_of(owner.name, failure.pod)
        if slot is None or failure.workload_uid != owner.uid:
            continue
        old = merged.get(slot)
        if old is not None and old.version > failure.version:
            continue
        if cleared:
            merged.pop(slot, None)
        else:
            merged[slot] = merge_failure(old, failure)
    return merged


def expire(
    failures: Mapping[Slot, Failure], layout: Layout, pods: Mapping[Slot, Pod], *, streaming: bool
) -> dict[Slot, Failure]:
    """Drops what our own view of the pods shows to be over."""

    def stands(slot: Slot, failure: Failure) -> bool:
        replica = layout.replica(slot)
        if (
            replica is None
            or slot.position >= replica.size
            or failure.revision not in ("", replica.revision)
        ):
            return False
        return not is_over(
            failure, pods.get(slot), replica_ready=replica.ready, streaming=streaming
        )

    return {slot: failure for slot, failure in failures.items() if stands(slot, failure)}
