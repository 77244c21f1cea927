"""Chooses the one failure to show. The choice does not depend on the order of arrival."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import TypeAlias

from plainserve.api.meta import EPOCH
from plainserve.api.names import Slot
from plainserve.api.pod import Pod
from plainserve.api.reasons import CRASHES, Reason, is_wait
from plainserve.failure import Failure

_TERMINATIONS = CRASHES | {Reason.TERMINATED}

Precedence: TypeAlias = tuple[bool, int, int, str, int]


def rank(
    failures: Mapping[Slot, Failure], pods: Mapping[Slot, Pod], roles: Sequence[str]
) -> list[tuple[Slot, Failure]]:
    """The culprit of each role replica that has a failure. The first is the one to show."""
    found = find_culprits(failures, pods)
    return sorted(found, key=lambda item: precedence(item[0], item[1], roles))


def find_culprits(
    failures: Mapping[Slot, Failure], pods: Mapping[Slot, Pod]
) -> Iterable[tuple[Slot, Failure]]:
    """In each role replica, the failure that explains the others."""
    culprits: dict[tuple[int, str, int], tuple[Slot, Failure]] = {}
    for slot, failure in sorted(
        failures.items(), key=lambda item: _blame(item[0], item[1], pods.get(item[0]))
    ):
        culprits.setdefault(slot[:3], (slot, failure))
    return culprits.values()


def precedence(slot: Slot, failure: Failure, roles: Sequence[str]) -> Precedence:
    """Among the culprits of several role replicas, the lowest is shown."""
    position = roles.index(slot.role) if slot.role in roles else len(roles)
    return _is_weak(failure), slot.group, position, slot.role, slot.replica


def _blame(slot: Slot, failure: Failure, pod: Pod | None) -> tuple[bool, int, bool, datetime, int]:
    """The order within one role replica. The lowest is the culprit."""
    inherited = pod is not None and pod.uid != failure.pod_uid and pod.version > failure.version
    if failure.reason == Reason.ENGINE_NOT_READY:
        return inherited, 2, True, EPOCH, slot.position
    if failure.reason in _TERMINATIONS:
        return inherited, 1, False, failure.first_seen_time, slot.position
    # The pod is lost or never started, and its peers fail for want of it.
    return inherited, 0, _is_weak(failure), EPOCH, slot.position


def _is_weak(failure: Failure) -> bool:
    """The failure may be nothing, or only the effect of another failure."""
    return (
        is_wait(failure)
        or failure.reason == Reason.ENGINE_NOT_READY
        # Volcano marks the members of a gang that would fit, if only the others did too.
        or (failure.reason == Reason.SCHEDULING_FAILED and failure.raw_reason == "Schedulable")
    )
