"""Kthena's names for the parts of a ModelServing, and the way back from a name."""

import re
from typing import NamedTuple

MAX_LABEL_LENGTH = 63

_POD_SUFFIX = re.compile(r"([0-9]{1,10})-(.+)-([0-9]{1,10})-([0-9]{1,10})")


class Slot(NamedTuple):
    """A pod's place in a ModelServing. A replacement takes the same slot."""

    group: int
    role: str
    replica: int
    position: int
    """0 for the entry pod, then the workers."""


def group_name(serving: str, group: int) -> str:
    return f"{serving}-{group}"


def role_id(role: str, replica: int) -> str:
    return f"{role}-{replica}"


def pod_name(serving: str, slot: Slot) -> str:
    return f"{serving}-{slot.group}-{slot.role}-{slot.replica}-{slot.position}"


def trial_pod_name(serving: str, digest: str) -> str:
    return f"{serving}-trial-{digest}"


def is_trial_pod(serving: str, pod: str) -> bool:
    """The model's own pods have their group's number in that place."""
    return pod.startswith(trial_pod_name(serving, ""))


def slot_of(serving: str, pod: str) -> Slot | None:
    if not pod.startswith(serving + "-"):
        return None
    match = _POD_SUFFIX.fullmatch(pod, len(serving) + 1)
    if match is None:
        return None
    return Slot(int(match[1]), match[2], int(match[3]), int(match[4]))


def longest_serving_name(groups: int, role: str, replicas: int, workers: int) -> int:
    """How long a ModelServing's name may be, so that its last pod's name is still a DNS label."""
    last = Slot(max(groups - 1, 0), role, max(replicas - 1, 0), workers)
    return MAX_LABEL_LENGTH - len(pod_name("", last))
