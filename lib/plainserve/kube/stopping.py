"""Lets writes finish when a service stops. Each wait is bounded, so that the stop ends too."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

T = TypeVar("T")

_ANSWER_SECONDS = 1
_WRITERS = 16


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
