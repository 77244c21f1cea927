"""Broadcasts the latest value of each key to gRPC streams: a snapshot, a marker, then changes.

The backlog of a slow subscriber holds one value per key. Only the last values of removed keys can
pile up there, so past a limit the subscriber is cut off and must subscribe again.
"""

import asyncio
import itertools
from collections.abc import AsyncGenerator, Collection, Hashable
from typing import Generic, NamedTuple, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

# A value is at most a few kilobytes, which keeps a chunk far below gRPC's 4 MiB.
CHUNK_SIZE = 200
MAX_REMOVED_BACKLOG = 20_000
# A message costs both ends more than its contents. A lone change leaves at once, and those that
# follow it within this time leave together.
_GATHER_SECONDS = 0.05


class TooSlowError(Exception):
    """A subscriber fell too far behind, and must subscribe again."""


class Chunk(NamedTuple, Generic[V]):
    """The values of one message to a subscriber, or the marker that ends the snapshot."""

    values: list[V]
    snapshot_complete: bool = False


class _Backlog(Generic[K, V]):
    def __init__(self) -> None:
        self.values: dict[K, V] = {}
        self.filled = asyncio.Event()
        self.overflowed = False


class Broadcaster(Generic[K, V]):
    """The current value of each key, and the subscribers who are sent its changes."""

    def __init__(self) -> None:
        self._current: dict[K, V] = {}
        self._backlogs: set[_Backlog[K, V]] = set()

    def get(self, key: K) -> V | None:
        return self._current.get(key)

    def values(self) -> Collection[V]:
        return self._current.values()

    def publish(self, key: K, value: V) -> None:
        self._current[key] = value
        self._send(key, value)

    def remove(self, key: K, farewell: V | None = None) -> None:
        """Drops a key. If `farewell` is given, subscribers get it as the key's last value."""
        self._current.pop(key, None)
        if farewell is not None:
            self._send(key, farewell)

    def _send(self, key: K, value: V) -> None:
        for backlog in self._backlogs:
            if len(backlog.values) > len(self._current) + MAX_REMOVED_BACKLOG:
                backlog.overflowed = True
                backlog.values.clear()
            if not backlog.overflowed:
                backlog.values[key] = value
            backlog.filled.set()

    async def subscribe(self) -> AsyncGenerator[Chunk[V], None]:
        backlog: _Backlog[K, V] = _Backlog()
        self._backlogs.add(backlog)
        try:
            snapshot = list(self._current.values())
            while snapshot:
                chunk, snapshot = snapshot[:CHUNK_SIZE], snapshot[CHUNK_SIZE:]
                yield Chunk(chunk)
            yield Chunk([], snapshot_complete=True)
            while True:
                await backlog.filled.wait()
                if backlog.overflowed:
                    raise TooSlowError
                keys = list(itertools.islice(backlog.values, CHUNK_SIZE))
                values = [backlog.values.pop(key) for key in keys]
                if not backlog.values:
                    backlog.filled.clear()
                yield Chunk(values)
                if len(values) < CHUNK_SIZE:
                    await asyncio.sleep(_GATHER_SECONDS)
        finally:
            self._backlogs.remove(backlog)
