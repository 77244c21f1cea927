"""Follows the pods that are starting, and publishes their progress at a bounded cost."""

import asyncio
import collections
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime

from prometheus_client import Gauge, Histogram

from plainserve.adapters.membership import is_trial, membership
from plainserve.api import names
from plainserve.api.meta import utc_now
from plainserve.api.pod import Pod
from plainserve.api.status import Progress, Stage
from plainserve.failure.startup import PodProgress, hides_progress, is_shown_beside_failure
from plainserve.kube.client import Client
from plainserve.kube.pacing import BurstDetector
from plainserve_extractor.classifier import History, startup
from plainserve_extractor.classifier.classification import Classification
from plainserve_extractor.classifier.startup import Readings, Step
from plainserve_extractor.controller import Updates
from plainserve_extractor.controller.readers import read_progress

WAITING = Gauge("plainserve_progress_waiting", "Starting pods whose new step is not published yet.")

# A step that is over sooner is not worth a write.
_SETTLE_SECONDS = 1
# Each of 100 pods is read within 15 s. No faster, since a read may lead to two status writes.
_BETWEEN_READS_SECONDS = 0.135
_REREAD_SECONDS = 3

log = logging.getLogger(__name__)

STAGE_SECONDS = Histogram(
    "plainserve_startup_stage_seconds",
    "Time that a pod spent in a stage, recorded when it becomes Ready.",
    ["stage"],
    buckets=(1, 5, 15, 30, 60, 120, 300, 600, 1200, 1800, 3600),
)


class _StageTimer:
    """Times the stages of one start-up, by the times in the pod and its log."""

    def __init__(self) -> None:
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._open: tuple[str, datetime] | None = None

    def note(self, progress: Progress) -> None:
        if progress.since:
            self._close(progress.since)
            self._open = progress.stage, progress.since

    def finish(self, ready_at: datetime) -> None:
        self._close(ready_at)
        for stage, seconds in self._seconds.items():
            STAGE_SECONDS.labels(stage).observe(seconds)

    def _close(self, at: datetime) -> None:
        if self._open and (seconds := (at - self._open[1]).total_seconds()) > 0:
            self._seconds[self._open[0]] += seconds


@dataclass(slots=True, eq=False)
class _TrackedStep:
    """One step of one pod."""

    pod: Pod
    step: Step
    timer: _StageTimer
    has_failed: bool = False
    is_new: bool = True
    readings: Readings = field(default_factory=Readings)


class ProgressTracker:
    """Publishes the stage of each starting pod. That is never urgent, so it waits out bursts."""

    def __init__(
        self,
        updates: Updates,
        reader: Client | None,
        on_read: Callable[[Pod, Classification | None], None],
    ) -> None:
        """After each read, `on_read` is given the pod's early failure, or None."""
        self._updates, self._reader, self._on_read = updates, reader, on_read
        self._bursts = BurstDetector()
        self._steps: dict[str, _TrackedStep] = {}
        self._new: asyncio.Queue[tuple[float, _TrackedStep, bool]] = asyncio.Queue()
        self._to_read: asyncio.Queue[tuple[float, _TrackedStep]] = asyncio.Queue()
        WAITING.set_function(lambda: sum(tracked.is_new for tracked in self._steps.values()))

    def pods(self) -> Iterator[PodProgress]:
        """Those of models, without their trials'."""
        starting = (update for update in self._updates.values() if isinstance(update, PodProgress))
        return (pod for pod in starting if not names.is_trial_pod(pod.workload, pod.pod))

    def count_by_stage(self) -> dict[tuple[str, ...], float]:
        stages = ((p.namespace, p.workload, p.progress.stage) for p in self.pods() if p.progress)
        return dict(collections.Counter(stages))

    def on_pod(self, pod: Pod, history: History, *, is_first_sight: bool) -> None:
        self._bursts.record_activity()
        tracked, step = self._steps.get(pod.uid), startup.step_of(pod, history)
        if step is None:
            if tracked and pod.ready and not is_trial(pod):
                tracked.timer.finish(pod.changed_at("Ready") or utc_now())
            self.forget(pod)
            return
        if tracked is None or tracked.step != step:
            tracked = self._steps[pod.uid] = _TrackedStep(
                pod, step, tracked.timer if tracked else _StageTimer()
            )
            tracked.timer.note(_progress(tracked))
            self._new.put_nowait((self._bursts.clock(), tracked, is_first_sight))
        tracked.pod = pod
        tracked.has_failed = history.failure is not None and hides_progress(history.failure)

    def forget(self, pod: Pod) -> None:
        if self._steps.pop(pod.uid, None):
            self._publish(pod, None)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._announce_new_steps())
            while self._reader:
                due, tracked = await self._to_read.get()
                if await self._wait_if_current(tracked, due):
                    tasks.create_task(self._read(self._reader, tracked))
                    await asyncio.sleep(_BETWEEN_READS_SECONDS)

    async def _announce_new_steps(self) -> None:
        while True:
            began, tracked, is_first_sight = await self._new.get()
            if not await self._wait_if_current(tracked, began + _SETTLE_SECONDS):
                continue
            will_read = self._reader is not None and tracked.step.source is not None
            if will_read:
                self._to_read.put_nowait((began, tracked))
            # After our own restart, the log may show that the pod is much further on.
            if not (will_read and is_first_sight):
                self._show(tracked)

    async def _wait_if_current(self, tracked: _TrackedStep, due: float) -> bool:
        """Waits until `due` and then for a pause, unless the pod has left this step."""
        if self._is_current(tracked):
            await asyncio.sleep(max(due - self._bursts.clock(), 0))
            await self._bursts.wait(due, trickle=False)
        return self._is_current(tracked)

    async def _read(self, client: Client, tracked: _TrackedStep) -> None:
        try:
            tracked.readings = await read_progress(
                client, tracked.pod, tracked.step, tracked.readings
            )
            if self._is_current(tracked):
                self._show(tracked)
                self._on_read(
                    tracked.pod,
                    startup.early_failure_of(tracked.pod, tracked.step, tracked.readings),
                )
        except Exception:  # one odd log must not stop the others from being read
            log.exception("cannot read progress", extra={"pod": "/".join(tracked.pod.key)})
        self._to_read.put_nowait((self._bursts.clock() + _REREAD_SECONDS, tracked))

    def _is_current(self, tracked: _TrackedStep) -> bool:
        return self._steps.get(tracked.pod.uid) is tracked

    def _show(self, tracked: _TrackedStep) -> None:
        progress, tracked.is_new = _progress(tracked), False
        tracked.timer.note(progress)
        is_shown = not tracked.has_failed or is_shown_beside_failure(progress)
        self._publish(tracked.pod, progress if is_shown else None)

    def _publish(self, pod: Pod, progress: Progress | None) -> None:
        last = self._updates.get(("progress", pod.uid))
        if progress is None and last is None:
            return
        update = PodProgress(pod.namespace, pod.name, pod.uid, membership(pod).workload, progress)
        if progress is None:
            self._updates.remove(("progress", pod.uid), update)
        elif update != last:
            self._updates.publish(("progress", pod.uid), update)


def _progress(tracked: _TrackedStep) -> Progress:
    return startup.progress_of(tracked.pod.name, tracked.step, tracked.readings)


# Prometheus sees no increase in a series that first appears with a value.
for _stage in Stage:
    STAGE_SECONDS.labels(_stage)
