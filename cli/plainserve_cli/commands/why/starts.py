"""Reads how far a model's pods have got with starting, and what keeps them from it."""

import asyncio
from collections.abc import Sequence

from plainserve.api.meta import utc_now
from plainserve.api.pod import Pod
from plainserve.api.status import Progress, Stage
from plainserve.kube.client import Client
from plainserve_cli.commands.why.adapters.base import View
from plainserve_extractor.controller.public import EvidenceRequest, read_progress
from plainserve_extractor.public import (
    Readings,
    Step,
    Thresholds,
    classify,
    next_source,
    obstacle_of,
    progress_of,
    step_of,
)

# Of a model's starting pods, those that are furthest behind. The rest most likely fare alike.
_MOST_PODS = 4
_READERS = 8
_STAGES: list[str] = list(Stage)


class StartLoader:
    """Keeps its readings, so that a further look reads only what a log has gained."""

    def __init__(self, client: Client, *, read_logs: bool) -> None:
        self._client = client
        self._read_logs = read_logs
        self._readers = asyncio.Semaphore(_READERS)
        self._readings: dict[tuple[str, Step], Readings] = {}
        self._earlier: dict[tuple[str, Step], Readings] = {}

    async def attach(self, views: Sequence[View]) -> None:
        self._earlier, self._readings = self._readings, {}
        unknown = (view for view in views if view.stored_failure() or not view.stored_progress())
        await asyncio.gather(*map(self._attach, unknown))

    async def _attach(self, view: View) -> None:
        starting = sorted(_starting(view), key=lambda start: _STAGES.index(start[1].stage))
        found = await asyncio.gather(*(self._read(view, *start) for start in starting[:_MOST_PODS]))
        view.observed_progress = min(
            found, key=lambda p: (_STAGES.index(p.stage), p.percent or 0), default=None
        )

    async def _read(self, view: View, pod: Pod, step: Step) -> Progress:
        readings = self._earlier.get((pod.uid, step), Readings())
        sources = set()
        # The log may show that the engine listens, and then the Events tell what its probe met.
        while self._read_logs and (source := next_source(step, readings, utc_now())):
            if source in sources:
                break
            sources.add(source)
            async with self._readers:
                readings = await read_progress(self._client, pod, step, readings)
        self._readings[pod.uid, step] = readings
        if obstacle := obstacle_of(pod, step, readings):
            view.obstacles[pod.uid] = EvidenceRequest(pod, obstacle)
        return progress_of(pod.name, step, readings)


def _starting(view: View) -> list[tuple[Pod, Step]]:
    """A pod that has a failure is explained by that."""
    histories = ((p, classify(None, p, utc_now(), Thresholds())) for p in view.slots().values())
    return [
        (pod, step)
        for pod, history in histories
        if history.failure is None and (step := step_of(pod, history))
    ]
