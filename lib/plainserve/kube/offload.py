"""Moves the pure work on a large object off the event loop, which also renews the Lease.

Threads share the interpreter, so this makes no work faster. It lets other work go on beside it.
"""

import asyncio
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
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

    def __init__(self) -> None:
        sys.setswitchinterval(_SWITCH_SECONDS)
        self._threads = ThreadPoolExecutor(_THREADS, "offload")
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def for_object(self, namespace: str, *, large: bool) -> Compute:
        return partial(self._in_thread, namespace) if large else _at_once

    async def _in_thread(self, namespace: str, work: Callable[[], T]) -> T:
        async with self._turns.setdefault(namespace, asyncio.Lock()):
            return await asyncio.get_running_loop().run_in_executor(self._threads, work)


async def _at_once(work: Callable[[], T]) -> T:
    return work()
