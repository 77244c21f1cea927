"""Moves the pure work on a large object off the event loop, which also renews the Lease.

Threads share the interpreter, so this makes no work faster. It lets other work go on beside it.
"""

import asyncio
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Protocol, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

# A namespace has one at most, so a second serves the rest. More would crowd the event loop out.
_THREADS = 2
# The event loop waits this long for the interpreter after each system call. The default is 5 ms.
_SWITCH_SECONDS = 0.001


class Compute(Protocol):
    """Runs pure work. That must touch nothing that the event loop changes meanwhile."""

    async def __call__(self, work: Callable[[], T], /) -> T: ...


class Offload:
    """Runs large work in threads, where namespaces take turns."""

    def __init__(self, threads: int = _THREADS) -> None:
        sys.setswitchinterval(_SWITCH_SECONDS)
        self._threads = asyncio.Semaphore(threads)
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def for_object(self, namespace: str, *, large: bool) -> Compute:
        return partial(self._in_thread, namespace) if large else _at_once

    async def _in_thread(self, namespace: str, work: Callable[[], T]) -> T:
        """Unlike an executor's threads, this one does not delay the end of the process."""
        result: Future[T] = Future()

        def run() -> None:
            if result.set_running_or_notify_cancel():
                try:
                    result.set_result(work())
                except Exception as error:
                    result.set_exception(error)

        async with self._turns.setdefault(namespace, asyncio.Lock()), self._threads:
            threading.Thread(target=run, daemon=True).start()
            return await asyncio.wrap_future(result)


async def _at_once(work: Callable[[], T]) -> T:
    return work()
