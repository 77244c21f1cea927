"""Runs conversions so that no spec, however large, holds up smaller ones or the Lease.

A conversion takes time in proportion to its spec: 5 ms for a usual one, and half a minute for the
largest that the API server stores. So only small ones run in the event loop. The others have one
thread for each class of size, in which namespaces take turns. More threads would only take more of
the interpreter's lock from the event loop.
"""

import asyncio
import bisect
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import TypeVar
from weakref import WeakValueDictionary

from plainserve.api.kinds import ControllerRevision, ModelBooster

T = TypeVar("T")

# The largest of each class but the last, in values. One value takes at most some 35 microseconds.
_CLASSES = (1000, 16_000)
_BYTES_PER_VALUE = 64
# After each system call, the event loop waits this long for a converting thread to yield.
_SWITCH_SECONDS = 0.0005


class Conversions:
    def __init__(self) -> None:
        self._threads = [asyncio.Lock() for _ in _CLASSES]
        self._turns: WeakValueDictionary[tuple[str, int], asyncio.Lock] = WeakValueDictionary()
        sys.setswitchinterval(_SWITCH_SECONDS)

    async def run(
        self,
        convert: Callable[[], T],
        booster: ModelBooster,
        revisions: Iterable[ControllerRevision],
    ) -> T:
        """`convert` must be pure. It may read the ModelBooster's spec and these revisions."""
        # A revision holds a spec, and that again in each template.
        stored = sum(_values(bytes(revision.data)) for revision in revisions) // 2
        size = bisect.bisect(_CLASSES, _values(bytes(booster.raw_spec)) + stored)
        if size == 0:
            return convert()
        turn = self._turns.setdefault((booster.namespace, size), asyncio.Lock())
        async with turn, self._threads[size - 1]:
            return await _in_thread(convert)


def _values(text: bytes) -> int:
    return sum(map(text.count, b",[{")) + len(text) // _BYTES_PER_VALUE


async def _in_thread(convert: Callable[[], T]) -> T:
    """Unlike an executor's threads, this one does not delay the end of the process."""
    result: Future[T] = Future()

    def run() -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(convert())
            except Exception as error:
                result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(result)
