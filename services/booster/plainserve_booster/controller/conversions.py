"""Runs conversions so that no spec, however large, holds up smaller ones or the Lease.

A conversion takes time in proportion to its spec: 5 ms for a usual one, and half a minute for the
largest that the API server stores. So only small ones run in the event loop. The others have one
thread for each class of size, in which namespaces take turns. More threads would only take more of
the interpreter's lock from the event loop.
"""

import bisect
from collections.abc import Callable, Iterable
from typing import TypeVar

from plainserve.api.kinds import ControllerRevision, ModelBooster
from plainserve.kube.offload import Offload

T = TypeVar("T")

# The largest of each class but the last, in values. One value takes at most some 35 microseconds.
_CLASSES = (1000, 16_000)
_BYTES_PER_VALUE = 64


class Conversions:
    """The threads of one term as the leader."""

    def __init__(self) -> None:
        self._threads = [Offload(threads=1) for _ in _CLASSES]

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
        compute = self._threads[size - 1].for_object(booster.namespace, large=size > 0)
        return await compute(convert)


def _values(text: bytes) -> int:
    return sum(map(text.count, b",[{")) + len(text) // _BYTES_PER_VALUE
