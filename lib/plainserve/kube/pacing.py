"""Holds back the work that can wait, for as long as the cluster is busy.

Events, updates of counts and log reads are done in the pauses between bursts of urgent work. They
share one API server with the writes that report a failure, where every request delays those.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable, Callable, Hashable
from enum import IntEnum, auto
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)

# A busy API server stalls now and then, so after a longer burst only a longer pause counts.
SHORTEST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 0.5
PATIENCE_SECONDS = 10
# If no pause comes, overdue work is done at this interval.
TRICKLE_SECONDS = 0.5


class BurstDetector:
    """Detects bursts of activity, and the pauses between them. PacedQueue goes by it."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.clock = clock
        self.burst_began = self._quiet_from = -math.inf

    def record_activity(self) -> None:
        """Records urgent work, which begins a burst or lengthens the present one."""
        now = self.clock()
        if now >= self._quiet_from:
            self.burst_began = now
        pause = SHORTEST_PAUSE_SECONDS + now - self.burst_began
        self._quiet_from = now + min(pause, LONGEST_PAUSE_SECONDS)

    @property
    def quiet(self) -> bool:
        return self.clock() >= self._quiet_from

    async def wait(self, since: float, *, trickle: bool = True) -> None:
        """Waits for a pause, or until PATIENCE_SECONDS after the time `since`.

        With `trickle`, an overdue caller waits TRICKLE_SECONDS more, which limits its rate.
        """
        while not self.quiet:
            if self.clock() - since >= PATIENCE_SECONDS:
                await asyncio.sleep(TRICKLE_SECONDS if trickle else 0)
                return
            await asyncio.sleep(self._quiet_from - self.clock())


class Urgency(IntEnum):
    """How long a key may be held back. Keys of one urgency are served in the order they came."""

    NOW = auto()
    SOON = auto()
    """In the next pause, or after 10 s without one."""
    LATER = auto()
    """In the next pause. After 10 s without one, two keys a second."""


class PacedQueue(Generic[K]):
    """A queue of keys that serves the urgent ones at once, and the others in a pause.

    A key that is added again keeps its place, unless it has become more urgent.
    """

    def __init__(self, bursts: BurstDetector) -> None:
        self._bursts = bursts
        self._added_at: dict[Urgency, dict[K, float]] = {urgency: {} for urgency in Urgency}
        self._taking = asyncio.Lock()
        self._has_keys = asyncio.Event()
        self._wait_for_pause: asyncio.Timeout | None = None

    def count(self, urgency: Urgency) -> int:
        return len(self._added_at[urgency])

    def add(self, key: K, urgency: Urgency) -> None:
        if any(key in self._added_at[other] for other in Urgency if other <= urgency):
            return
        self.discard(key)
        self._added_at[urgency][key] = self._bursts.clock()
        self._has_keys.set()
        if urgency is Urgency.NOW and self._wait_for_pause and not self._wait_for_pause.expired():
            self._wait_for_pause.reschedule(0)

    def discard(self, key: K) -> None:
        for keys in self._added_at.values():
            keys.pop(key, None)

    async def run(self, work: Callable[[K], Awaitable[None]], workers: int = 1) -> None:
        async def serve() -> None:
            while True:
                await work(await self.take())

        async with asyncio.TaskGroup() as tasks:
            for _ in range(workers):
                tasks.create_task(serve())

    async def take(self) -> K:
        # One taker at a time, so that the pace does not depend on the number of workers.
        async with self._taking:
            while True:
                await self._has_keys.wait()
                await self._wait_for_first_key()
                if (urgency := self._most_urgent()) is not None:
                    key = next(iter(self._added_at[urgency]))
                    self.discard(key)
                    return key
                self._has_keys.clear()

    async def _wait_for_first_key(self) -> None:
        urgency = self._most_urgent()
        if urgency is None or urgency is Urgency.NOW:
            return
        since = next(iter(self._added_at[urgency].values()))
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None) as self._wait_for_pause:
                    await self._bursts.wait(since, trickle=urgency is Urgency.LATER)
        finally:
            self._wait_for_pause = None

    def _most_urgent(self) -> Urgency | None:
        return next((urgency for urgency, keys in self._added_at.items() if keys), None)
