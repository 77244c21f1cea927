"""Runs a reconciler over a work queue, and owns its retries, logs and metrics.

When a service stops, `finish` and `write_all` give its last writes a bounded time.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

from prometheus_client import Counter, Gauge, Histogram

from plainserve.api.meta import Key
from plainserve.kube.errors import ApiError, KubeError
from plainserve.kube.queue import WorkQueue

T = TypeVar("T")

RECONCILE_SECONDS = Histogram("plainserve_reconcile_seconds", "Time per reconcile.", ["controller"])
RECONCILE_ERRORS = Counter(
    "plainserve_reconcile_errors", "Reconciles that failed and will be retried.", ["controller"]
)
QUEUE_DEPTH = Gauge("plainserve_queue_depth", "Models that wait for a reconcile.", ["controller"])

# Workers mostly wait for the API server, so there are many more than cores.
_WORKERS = 16
# A reconcile that takes longer, as behind a webhook that hangs, goes on without its worker.
_SLOW_SECONDS = 0.25
_MOST_PER_NAMESPACE = 64
# At a stop: the wait for a write that is on its way, and how many of a backlog go at a time.
_ANSWER_SECONDS = 1
_WRITERS = 16

log = logging.getLogger(__name__)


Reconcile = Callable[[Key], Awaitable[float | None]]
"""Returns the seconds until it wants to run again, or None. If it raises, the key is retried."""


class Controller:
    """A pool of workers that reconcile the keys that are added. Namespaces take turns."""

    def __init__(self, name: str) -> None:
        self._queue: WorkQueue[Key] | None = None
        self._seconds = RECONCILE_SECONDS.labels(name)
        self._errors = RECONCILE_ERRORS.labels(name)
        QUEUE_DEPTH.labels(name).set_function(lambda: len(self._queue or ()))

    def add(self, key: Key, delay: float = 0) -> None:
        """A standby keeps no queue: each run begins with all keys."""
        if self._queue is not None:
            self._queue.add(key, delay)

    async def run(self, reconcile: Reconcile, keys: Iterable[Key]) -> None:
        queue = self._queue = WorkQueue(lane_of=_namespace, most_per_lane=_MOST_PER_NAMESPACE)
        for key in keys:
            queue.add(key)
        try:
            async with asyncio.TaskGroup() as tasks:

                async def work() -> None:
                    while True:
                        task = tasks.create_task(self._handle(queue, reconcile, await queue.take()))
                        await asyncio.wait([task], timeout=_SLOW_SECONDS)

                for _ in range(_WORKERS):
                    tasks.create_task(work())
        finally:
            self._queue = None

    async def _handle(self, queue: WorkQueue[Key], reconcile: Reconcile, key: Key) -> None:
        began = time.monotonic()
        try:
            again_in = await reconcile(key)
        except Exception as error:  # one bad object must not stop the others
            self._report(key, error)
            queue.failed(key)
        else:
            queue.done(key, again_in)
        self._seconds.observe(time.monotonic() - began)

    def _report(self, key: Key, error: Exception) -> None:
        context = {"object": "/".join(key), "error": str(error)}
        if isinstance(error, ApiError) and (error.conflict or error.not_found):
            log.debug("the cache was behind", extra=context)
            return
        self._errors.inc()
        if isinstance(error, KubeError):
            log.warning("reconcile failed", extra=context)
        else:
            log.error("reconcile failed", extra=context, exc_info=error)


def _namespace(key: Key) -> str:
    return key[0]


async def finish(write: Coroutine[Any, Any, T]) -> T:
    """Awaits a write. If the caller is cancelled, the write first gets a moment to end.

    A request that has left is stored in any case, and what follows it, such as its Event, would be
    lost.
    """
    task = asyncio.create_task(write)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await _wait_or_cancel([task], _ANSWER_SECONDS)
        raise


async def write_all(
    items: Iterable[T], write: Callable[[T], Awaitable[None]], seconds: float
) -> None:
    """Writes a backlog in its order, several at a time, for at most that long."""
    backlog = iter(list(items))

    async def work() -> None:
        for item in backlog:
            await write(item)

    await _wait_or_cancel([asyncio.create_task(work()) for _ in range(_WRITERS)], seconds)


async def _wait_or_cancel(tasks: list[asyncio.Task[T]], seconds: float) -> None:
    try:
        await asyncio.wait(tasks, timeout=seconds)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
