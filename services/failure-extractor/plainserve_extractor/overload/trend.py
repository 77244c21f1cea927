"""Turns the readings of one pod into an overload that is slow to come and slow to go."""

from dataclasses import dataclass, replace
from statistics import mode
from typing import NamedTuple

from plainserve.api.status import Overload, OverloadCause
from plainserve.engines import queues
from plainserve.engines.queue import Load, Metrics, Queue

READINGS = 7
"""So many in a row make an overload."""
# As in the alert PlainserveModelOverloaded.
_FULL_CACHE = 0.9
# An engine may be too busy to answer every time.
_MISSES = 4
_QUEUES = queues()

METRICS = frozenset(name for queue in _QUEUES for name in queue.metrics)


class Reading(NamedTuple):
    """A load, and the engine whose metrics gave it."""

    queue: Queue
    load: Load


@dataclass(frozen=True, slots=True)
class Trend:
    """What the last readings of a pod have shown."""

    level: int = 0
    """Up to READINGS. Each reading with a backlog adds one."""
    causes: tuple[OverloadCause, ...] = ()
    """Of the last readings that had a backlog."""
    refused: float | None = None
    misses: int = 0
    overload: Overload | None = None

    @property
    def is_unreadable(self) -> bool:
        return self.misses >= _MISSES


def reading_of(metrics: Metrics, role: str) -> Reading | None:
    return next((Reading(q, load) for q in _QUEUES if (load := q.load(metrics, role))), None)


def after(trend: Trend, reading: Reading | None, pod: str) -> Trend:
    """`reading` is None if the pod gave none."""
    if reading is None:
        missed = replace(trend, misses=trend.misses + 1)
        return Trend(misses=_MISSES) if missed.is_unreadable else missed
    cause, refused = _cause(reading.load, trend.refused), reading.load.refused
    if cause is None:
        # One empty queue ends a suspicion. An overload ends once the empty ones have the lead.
        if trend.overload and trend.level > 1:
            return replace(trend, level=trend.level - 1, refused=refused, misses=0)
        return Trend(refused=refused)
    level, causes = min(trend.level + 1, READINGS), (*trend.causes, cause)[-READINGS:]
    overload = trend.overload
    # A cause stays while any reading bears it out, since a cache may hover around full.
    if level == READINGS and not (overload and overload.cause in causes):
        overload = _described(mode(causes), reading.queue, pod)
    return Trend(level, causes, refused, 0, overload)


def _cause(load: Load, refused_before: float | None) -> OverloadCause | None:
    refuses = refused_before is not None and load.refused > refused_before
    if not (load.has_waiting or refuses):
        return None
    if load.cache_usage >= _FULL_CACHE:
        return OverloadCause.KV_CACHE_FULL
    return OverloadCause.REQUESTS_WAITING if load.has_waiting else OverloadCause.REQUESTS_REFUSED


def _described(cause: OverloadCause, queue: Queue, pod: str) -> Overload:
    match cause:
        case OverloadCause.REQUESTS_WAITING:
            summary, fix = f"requests keep waiting in the queue of {pod}", queue.more_slots
        case OverloadCause.KV_CACHE_FULL:
            summary, fix = f"requests keep finding the KV cache of {pod} full", queue.more_cache
        case OverloadCause.REQUESTS_REFUSED:
            summary, fix = f"the queue limit of {pod} keeps refusing requests", queue.longer_queue
    return Overload(cause.value, pod, summary, f"Add replicas, or {fix}.")
