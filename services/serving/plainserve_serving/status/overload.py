"""Chooses the overload that a ModelServing shows, and bounds how long one outlives its report."""

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from plainserve.api.meta import whole_seconds
from plainserve.api.pod import Pod
from plainserve.api.status import AVAILABLE, Overload, ServingStatus
from plainserve.failure.overload import with_overload

# Long enough for the extractor to restart and find the overload again, which then costs no write.
UNCONFIRMED_FOR = timedelta(seconds=150)


class OverloadReports(NamedTuple):
    """What the extractor says now."""

    reports: Mapping[str, Overload]
    """On this model's pods, by their UID."""
    stream: int
    """Another number means another stream, whose extractor may not have read the pods yet."""


class ShownOverload:
    """The overload in one model's status."""

    def __init__(self, stored: Overload | None) -> None:
        self.due_at: datetime | None = None
        """When what is shown ends, unless a report confirms it."""
        self._shown = stored
        self._confirmed_by: int | None = None

    def update(
        self, told: OverloadReports | None, pod_named: Callable[[str], Pod | None], now: datetime
    ) -> Overload | None:
        """`told` is None while the extractor is silent."""

        def serving_uid(overload: Overload) -> str | None:
            pod = pod_named(overload.location)
            return pod.uid if pod and pod.ready and not pod.terminating else None

        shown, reports = self._shown, told.reports if told else {}
        standing = [each for uid, each in reports.items() if serving_uid(each) == uid]
        if told and standing:
            # The pod that is shown stays, as another would cost a write.
            place = shown.location if shown else ""
            first = min(standing, key=lambda each: (each.location != place, each.location))
            self._shown = replace(first, since=(shown and shown.since) or whole_seconds(now))
            self._confirmed_by, self.due_at = told.stream, None
            return self._shown
        has_cleared = told is not None and told.stream == self._confirmed_by
        self.due_at = self.due_at or now + UNCONFIRMED_FOR
        if shown is None or has_cleared or not serving_uid(shown) or now >= self.due_at:
            self._shown, self.due_at = None, None
        return self._shown


def with_shown(status: ServingStatus, overload: Overload | None) -> ServingStatus:
    """A condition that is False keeps its message, which tells of something more pressing."""
    if overload is None or status.model_status is None:
        return status
    conditions = tuple(
        replace(c, message=with_overload(c.message, overload))
        if c.type == AVAILABLE and c.holds
        else c
        for c in status.conditions
    )
    model = replace(status.model_status, overload=overload)
    return replace(status, conditions=conditions, model_status=model)
