"""The failures that no pod shows and no status stores, in the words that `why` has for them."""

from collections.abc import Collection
from enum import StrEnum

from plainserve.failure import Failure


class Outage(StrEnum):
    """The reasons that only `why` and `wait` give."""

    NO_ENDPOINTS = "ServiceHasNoEndpoints"
    CONTROLLERS_DOWN = "ControllersDown"
    GROUP_RECREATED = "GroupRecreated"


_START_THEM = (
    "Start plainserve's services. If their pods run, read their logs, since they also pause "
    "beside Kthena's controller."
)


def no_endpoints(service: str, *, exists: bool, is_unattended: bool) -> Failure:
    why = "Its selector matches no ready pod of the model." if exists else "It does not exist."
    undo = "The booster restores it by itself, so stop whatever keeps changing it."
    summary = f"the Service {service} has no endpoints"
    hint = _START_THEM if is_unattended else f"{undo} Check that the booster runs."
    return Failure(Outage.NO_ENDPOINTS, summary, pod="", summary=summary, evidence=why, hint=hint)


def unreplaced(missing: int) -> Failure:
    summary = f"{missing_pods(missing)}, and nothing runs that would create pods"
    return Failure(Outage.CONTROLLERS_DOWN, summary, pod="", summary=summary, hint=_START_THEM)


def missing_pods(count: int) -> str:
    return "1 pod is missing" if count == 1 else f"{count} pods are missing"


def stale_status(controllers_down: Collection[str]) -> str:
    names = " and ".join(sorted(controllers_down, reverse=True))
    who = "controllers are" if len(controllers_down) > 1 else "controller is"
    return f"The {who} down ({names}), so the status is stale."
