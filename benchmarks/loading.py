"""What it costs to follow 1,000 pods that are loading, each in a model of its own."""

import asyncio
import dataclasses
import random
import statistics
import time
from collections import Counter
from collections.abc import AsyncIterator
from functools import partial

from aiohttp import web

from benchmarks import fleets
from benchmarks.fleets import BOOSTERS, Fleet
from benchmarks.rig import Rig, cpu_seconds, each, node_with_logs
from benchmarks.rows import Row, ratios
from benchmarks.usage import all_requests, writes_among
from plainserve.api.kinds import ModelBooster

_PODS = 1000
# Each log is read once in 135 s. The first pass finds new stages, and the second new percentages.
_WINDOWS, _WINDOW_SECONDS = 5, 25
_FAILURES_PER_WINDOW = 20
# As much as vLLM logs at the level DEBUG before it loads the weights.
_PRELUDE_LINES = 600


class _Logs:
    """Empty until the spells begin, so that those pay for each new stage and percentage."""

    began: float | None = None

    def lines(self, request: web.Request) -> list[str]:
        if self.began is None:
            return []
        percent = min(int((time.monotonic() - self.began) / 4), 99)
        chatter = f"(Worker pid=444) DEBUG [compilation/decorators.py:528] Traced file {'x' * 80}"
        bar = f"Loading safetensors checkpoint shards: {percent:3}% Completed | {percent}/100 ["
        return [bar] if "sinceTime" in request.query else [*[chatter] * _PRELUDE_LINES, bar]


async def _median_latency(rig: Rig, fleet: Fleet) -> float:
    # Reads resume at fixed times after a pod's event, so a fixed gap would meet one every time.
    times, gap = [], partial(random.Random(1).uniform, 0.2, 0.6)
    async with rig.watch(BOOSTERS.kind) as parents:
        for pod in sorted(fleet.pods)[:_FAILURES_PER_WINDOW]:
            times.append(await fleet.set_one(parents, pod, ready=False))
            await asyncio.sleep(0.2)
            await fleet.set_one(parents, pod, ready=True)
            await asyncio.sleep(gap())
    return statistics.median(times)


def _is_starting(parent: ModelBooster) -> bool:
    """Until its pod has a status, a model waits for the scheduler, which does not run here."""
    progress = parent.status.progress
    return bool(progress and progress.stage != "Scheduling" and not parent.status.failure)


def _listed(requests: Counter[str]) -> str:
    return ", ".join(f"{count} {what}" for what, count in requests.most_common())


async def _at_rest(rig: Rig) -> Row:
    """Other reads are only listed, as the metric cannot tell them from renewed watches."""
    await asyncio.sleep(5)
    before = all_requests(rig)
    await asyncio.sleep(_WINDOW_SECONDS)
    sent = all_requests(rig) - before
    counted = writes_among(sent) + sent["GET pods/log"] + sent["GET events"]
    return Row("Nothing loads: reads and writes", [counted], 0, "", _listed(sent))


async def measure(rig: Rig) -> AsyncIterator[Row]:
    singles = dataclasses.replace(BOOSTERS, manifest=partial(fleets.booster, groups=1))
    bystanders, loading = Fleet(rig, BOOSTERS, 2), Fleet(rig, singles, _PODS, _PODS)
    for fleet in (bystanders, loading):
        await fleet.create()
    await bystanders.set_all(ready=True)
    await rig.rest()
    extractor, shares, spells, while_loading = rig.services.extractor.pid, [], [], []
    logs = _Logs()
    async with node_with_logs(rig, loading.pods, logs.lines), rig.watch(BOOSTERS.kind) as parents:
        await each(loading.pods, partial(rig.write_status, ready=False, ending=None))
        # A thousand pods that start at once cost a write each. That burst is not what is measured.
        await parents.until_each(loading.parents, _is_starting)
        logs.began = time.monotonic()
        for _ in range(_WINDOWS):
            used, sent = cpu_seconds(extractor), all_requests(rig)
            await asyncio.sleep(_WINDOW_SECONDS)
            shares.append(100 * (cpu_seconds(extractor) - used) / _WINDOW_SECONDS)
            spells.append(all_requests(rig) - sent)
            while_loading.append(await _median_latency(rig, bystanders))
        await loading.set_all(ready=True)
    yield Row("1,000 pods load: extractor, busiest spell", [max(shares)], 10, "% CPU")
    busiest = max(spells, key=Counter.total)
    rate = busiest.total() / _WINDOW_SECONDS
    yield Row("1,000 pods load: API requests, busiest spell", [rate], 30, "/s", _listed(busiest))
    await rig.rest()
    at_rest = [await _median_latency(rig, bystanders) for _ in range(_WINDOWS)]
    # The allowance is the spread between two runs at rest.
    yield ratios("One failure, while they load / at rest", while_loading, at_rest, 1.15, "ms")
    await rig.rest()
    yield await _at_rest(rig)
    for fleet in (bystanders, loading):
        await fleet.delete()
