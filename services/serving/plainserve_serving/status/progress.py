"""Chooses the progress that a ModelServing shows, and how soon a new percentage is written."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from plainserve.api import names
from plainserve.api.kinds import ModelServing
from plainserve.api.meta import EPOCH
from plainserve.api.names import Slot
from plainserve.api.pod import Pod
from plainserve.api.status import Progress, Stage
from plainserve.failure import Failure
from plainserve.failure.startup import PodProgress, hides_progress, is_shown_beside_failure
from plainserve_serving.planner.layout import Layout

_ORDER: dict[str, int] = {stage: place for place, stage in enumerate(Stage)}
_LEAST_INTERVAL = timedelta(seconds=15)
# So that all models together write at most two percentages a second.
_INTERVAL_PER_MODEL = timedelta(seconds=0.5)
# Longer than a restart of the extractor takes.
_STALE_AFTER = timedelta(seconds=30)


class ProgressReports(NamedTuple):
    """What the extractor says now."""

    reports: Mapping[str, PodProgress]
    """On this model's pods, by their UID."""
    models: int
    """How many models have a pod that is starting."""


class ProgressPacer:
    """A new stage is shown at once. Other changes wait until the last one is old enough."""

    def __init__(self) -> None:
        self.due_at: datetime | None = None
        """When what is shown may change although no report comes."""
        self._stored: Progress | None = None
        self._stored_at = EPOCH
        self._silent_since: datetime | None = None

    def show(
        self, pods: "StartingPods", loading_models: int | None, now: datetime
    ) -> Progress | None:
        """`loading_models` is None while the extractor is silent."""
        stored, wanted = pods.stored, pods.furthest_behind()
        self._silent_since = (self._silent_since or now) if loading_models is None else None
        if self._silent_since and wanted:
            stale_at = self._silent_since + _STALE_AFTER
            self.due_at = stale_at if now < stale_at else None
            return wanted if self.due_at else replace(wanted, percent=None, detail="")
        if stored != self._stored:
            self._stored, self._stored_at = stored, now
        due_at = self._stored_at + max(_LEAST_INTERVAL, (loading_models or 0) * _INTERVAL_PER_MODEL)
        is_minor = stored and wanted and stored != wanted and stored.stage == wanted.stage
        self.due_at = due_at if is_minor and now < due_at else None
        return stored if self.due_at else wanted


class StartingPods:
    """The extractor's reports on one model, checked against our own view of its pods."""

    def __init__(
        self,
        serving: ModelServing,
        reports: Mapping[str, PodProgress],
        layout: Layout,
        failures: Mapping[Slot, Failure],
    ) -> None:
        """`reports` are by the pod's UID."""
        self._name, self._reports = serving.name, reports
        self._layout, self._failures = layout, failures
        stored = serving.status.progress
        pod = self._starting(stored) if stored else None
        is_own = pod and stored and (stored.since or EPOCH) >= pod.metadata.creation_timestamp
        self.stored = stored if is_own else None
        """The progress in the stored status, if its pod is still starting."""
        # After a restart of either service, the stored progress stands until there is news.
        self._unreported = (
            [self.stored]
            if self.stored and pod and pod.uid not in reports and not self._has_failed(pod.name)
            else []
        )

    def furthest_behind(self) -> Progress | None:
        return min([*self._unreported, *self._first_reported()], key=self._place, default=None)

    def _first_reported(self) -> Iterable[Progress]:
        reported = ((r.progress, uid) for uid, r in self._reports.items() if r.progress)
        for progress, uid in sorted(reported, key=lambda item: self._place(item[0])):
            if (pod := self._starting(progress)) and pod.uid == uid:
                return [progress]
        return []

    def _starting(self, progress: Progress) -> Pod | None:
        slot = names.slot_of(self._name, progress.location)
        replica = self._layout.replica(slot) if slot else None
        pod = replica.pods.get(slot.position) if slot and replica else None
        if pod is None or pod.ready or pod.terminating:
            return None
        return None if self._has_failed(pod.name) and not is_shown_beside_failure(progress) else pod

    def _has_failed(self, pod_name: str) -> bool:
        slot = names.slot_of(self._name, pod_name)
        failure = self._failures.get(slot) if slot else None
        return failure is not None and hides_progress(failure)

    def _place(self, progress: Progress) -> tuple[int, int, bool, int, str]:
        """Among equals the pod that is shown stays, as another would cost a write."""
        name, stage = progress.location, _ORDER.get(progress.stage, len(_ORDER))
        is_shown = self.stored is not None and name == self.stored.location
        return stage, progress.percent or 0, not is_shown, len(name), name
