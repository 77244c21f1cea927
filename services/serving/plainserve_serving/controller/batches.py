"""Bounds on the requests that one reconcile makes."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

# After this many writes of one sort, a model goes to the back of the queue, so that a large one
# neither starves the others nor keeps its own status waiting.
WRITES_PER_TURN = 128
CONCURRENT_REQUESTS = 16
_SHARED_REQUESTS = 64


async def in_batches(request: Callable[[T], Awaitable[R]], items: Sequence[T]) -> list[R]:
    """An error is raised once the rest of its batch has ended, so that no request outlives it."""
    results: list[R] = []
    for start in range(0, len(items), CONCURRENT_REQUESTS):
        batch = map(request, items[start : start + CONCURRENT_REQUESTS])
        for outcome in await asyncio.gather(*batch, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
            results.append(outcome)
    return results


class RequestShares:
    """Divides the concurrent requests among the models that create at the same time.

    More would only queue in the API server, each on a TLS connection of its own.
    """

    def __init__(self) -> None:
        self._models = 0

    @contextlib.contextmanager
    def joined(self) -> Iterator[None]:
        self._models += 1
        try:
            yield
        finally:
            self._models -= 1

    @property
    def each(self) -> int:
        """At least one, so that no model waits for another."""
        return min(max(_SHARED_REQUESTS // self._models, 1), CONCURRENT_REQUESTS)
