"""What an engine's metrics say of its queue, and which of its settings shorten it.

The recording rules in deploy/monitoring read the same series. Change both together.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple


class Series(NamedTuple):
    """One line of an engine's metrics."""

    labels: Mapping[str, str]
    value: float


Metrics = Mapping[str, Sequence[Series]]
"""By name. A metric that the engine does not export is absent."""


class Load(NamedTuple):
    """One reading of an engine."""

    has_waiting: bool
    cache_usage: float = 0
    """Of the KV cache, from 0 to 1. It is 0 where the engine does not tell."""
    refused: float = 0
    """How many requests its queue limit has refused since it started."""


@dataclass(frozen=True)
class Queue:
    """How to read one engine's queue."""

    metrics: tuple[str, ...]
    load: Callable[[Metrics, str], Load | None]
    """It is also given the pod's role. None if the metrics are not its own, or cannot tell."""
    more_slots: str
    """How to run more requests at once. It follows "Add replicas, or"."""
    more_cache: str = "give the KV cache more memory"
    longer_queue: str = "raise the queue's limit"
    sleep_flag: str = ""
    """With this flag the engine sleeps while it is idle, and a request for its metrics wakes it."""


def highest(series: Sequence[Series]) -> float:
    return max((each.value for each in series), default=0)
