"""Reads the queues of ready engines at a bounded cost, and publishes their overloads."""

import asyncio
import logging
import time
from collections import OrderedDict
from dataclasses import dataclass, field

import aiohttp

from plainserve.api import labels
from plainserve.api.pod import Pod
from plainserve.failure.overload import PodOverload
from plainserve_extractor.controller import Updates
from plainserve_extractor.controller.scrape import new_session, scrape
from plainserve_extractor.overload.targets import metrics_url
from plainserve_extractor.overload.trend import READINGS, Trend, after, reading_of

# Of each lane.
_READS_AT_ONCE = 8

log = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class _Target:
    pod: Pod
    url: str
    trend: Trend = field(default_factory=Trend)


class _Lane:
    """Pods that are read in turn. If there are too many for its rate, each is read less often."""

    def __init__(self, interval: float, per_second: int) -> None:
        self._interval, self._pause = interval, 1 / per_second
        self._due: OrderedDict[_Target, float] = OrderedDict()
        self._added = asyncio.Event()

    def add(self, target: _Target) -> None:
        self._due[target] = time.monotonic() + self._interval
        self._added.set()

    def discard(self, target: _Target) -> None:
        self._due.pop(target, None)

    async def next(self) -> _Target:
        await asyncio.sleep(self._pause)
        while True:
            if not self._due:
                self._added.clear()
                await self._added.wait()
            elif (early := next(iter(self._due.values())) - time.monotonic()) > 0:
                await asyncio.sleep(early)
            else:
                return self._due.popitem(last=False)[0]


class OverloadTracker:
    """It has three lanes, so that idle pods and unreachable ones do not hold up the busy ones."""

    def __init__(self, updates: Updates, seconds: float) -> None:
        """`seconds` is how long a backlog must last."""
        self._updates = updates
        self._targets: dict[str, _Target] = {}
        self._busy = _Lane(seconds / (READINGS - 1), per_second=20)
        self._quiet = _Lane(seconds / 2, per_second=20)
        self._unreadable = _Lane(seconds * 5, per_second=2)
        self._lanes = self._busy, self._quiet, self._unreadable

    def on_pod(self, old: Pod | None, new: Pod | None) -> None:
        url = metrics_url(new) if new else None
        known = self._targets.get(old.uid) if old else None
        if known and new and (new.uid, url) == (known.pod.uid, known.url):
            known.pod = new
            return
        if known:
            self._forget(known)
        if new and url:
            target = self._targets[new.uid] = _Target(new, url)
            self._quiet.add(target)

    async def run(self, wanted: asyncio.Event) -> None:
        """Nothing is read until someone has asked, which nobody does of a lone extractor."""
        await wanted.wait()
        async with new_session() as session, asyncio.TaskGroup() as tasks:
            for lane in self._lanes:
                tasks.create_task(self._follow(lane, session))

    async def _follow(self, lane: _Lane, session: aiohttp.ClientSession) -> None:
        room = asyncio.Semaphore(_READS_AT_ONCE)
        async with asyncio.TaskGroup() as tasks:
            while await room.acquire():
                read = tasks.create_task(self._read(await lane.next(), session))
                read.add_done_callback(lambda _: room.release())

    async def _read(self, target: _Target, session: aiohttp.ClientSession) -> None:
        pod, reading = target.pod, None
        try:
            role = pod.metadata.labels.get(labels.ROLE, "")
            reading = reading_of(await scrape(session, target.url), role)
        except Exception as error:  # one odd answer must not stop the others, nor be quoted
            about = {"pod": "/".join(pod.key), "error": type(error).__name__}
            log.warning("cannot read an engine's metrics", extra=about)
        if self._targets.get(pod.uid) is not target:
            return
        self._advance(target, after(target.trend, reading, pod.name))
        if target.trend.is_unreadable:
            self._unreadable.add(target)
        else:
            (self._busy if target.trend.level else self._quiet).add(target)

    def _forget(self, target: _Target) -> None:
        del self._targets[target.pod.uid]
        for lane in self._lanes:
            lane.discard(target)
        self._advance(target, Trend())

    def _advance(self, target: _Target, trend: Trend) -> None:
        pod, before, target.trend = target.pod, target.trend.overload, trend
        if trend.overload == before:
            return
        workload = pod.controller.name if pod.controller else ""
        update = PodOverload(pod.namespace, pod.name, pod.uid, workload, trend.overload)
        if trend.overload:
            self._updates.publish(("overload", pod.uid), update)
        else:
            self._updates.remove(("overload", pod.uid), update)
