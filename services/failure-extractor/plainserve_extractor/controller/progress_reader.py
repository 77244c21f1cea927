"""Reads the next stretch of a starting container's log, or its pod's Events."""

import asyncio
from dataclasses import replace
from datetime import timedelta

from prometheus_client import Counter

from plainserve.api import kinds
from plainserve.api.meta import utc_now
from plainserve.api.pod import Pod
from plainserve.kube.client import Client
from plainserve.kube.errors import KubeError
from plainserve_extractor.classifier import startup
from plainserve_extractor.classifier.startup import Readings, Step
from plainserve_extractor.controller.event_reader import list_events
from plainserve_extractor.diagnosis import stages
from plainserve_extractor.diagnosis.stages import LogProgress

READS = Counter(
    "plainserve_progress_reads", "Reads of starting pods' logs and Events.", ["source", "result"]
)

_READ_SECONDS = 3
# vLLM logs up to 4,000 lines and 600 KB while it starts, at the level DEBUG.
_MOST_LINES, _MOST_BYTES = 5000, 1024 * 1024


async def read_progress(client: Client, pod: Pod, step: Step, known: Readings) -> Readings:
    """If the read fails, what is known stands."""
    now = utc_now()
    source = startup.next_source(step, known, now)
    try:
        async with asyncio.timeout(_READ_SECONDS):
            if source == "log":
                known = replace(known, log=await _read_log(client, pod, step, known.log))
                # A probe is called overdue only once its Events have been read.
                now = min(now, known.log.listening_since or now)
            else:
                events = await list_events(client, pod.namespace, {"uid": pod.uid})
                known = replace(known, event=startup.telling_event(step, events))
    except (KubeError, TimeoutError) as error:
        READS.labels(source, "timeout" if isinstance(error, TimeoutError) else "error").inc()
        return known
    READS.labels(source, "ok").inc()
    return replace(known, read_at=now)


async def _read_log(client: Client, pod: Pod, step: Step, known: LogProgress) -> LogProgress:
    query = {
        "container": step.container,
        "timestamps": "true",
        "tailLines": str(_MOST_LINES),
        "limitBytes": str(_MOST_BYTES),
    }
    if known.read_to:
        query["sinceTime"] = known.read_to.isoformat()
    log = bytearray()
    async with client.stream("GET", kinds.POD.path(pod.namespace, pod.name, "log"), query) as body:
        while len(log) < _MOST_BYTES and (piece := await body.read(_MOST_BYTES)):
            log += piece
    found = stages.advance(known, log.decode(errors="replace"), utc_now())
    if len(log) >= _MOST_BYTES and known.read_to and found.read_to == known.read_to:
        # One second holds more than we read, such as a huge progress bar, so the rest is skipped.
        return replace(found, read_to=known.read_to + timedelta(seconds=1))
    return found
