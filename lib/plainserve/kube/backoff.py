"""Delays between retries, and between writes that fail or that something undoes."""

import random
from collections.abc import Hashable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True)
class Backoff:
    """A delay in seconds that starts at `first` and doubles with each failure, up to `longest`."""

    first: float
    longest: float

    def delay(self, failures: int) -> float:
        """Seconds to wait after that many failures in a row."""
        if failures <= 0:
            return 0
        return min(self.first * 2.0 ** min(failures - 1, 32), self.longest)

    def jittered(self, failures: int) -> float:
        """The delay, shortened at random so that clients do not all retry at once."""
        return self.delay(failures) * random.uniform(0.5, 1)


_BACKOFF = Backoff(first=0.5, longest=15)
# The fifth try comes after 3.5 s, by when a hiccup of the API server is over.
_PERSISTENT_TRIES = 5
# A write that nobody has asked for in this time has worked.
_FORGET_AFTER = timedelta(seconds=5)
_POLL = timedelta(seconds=2)


@dataclass(slots=True)
class _Write:
    needed_at: datetime
    due_at: datetime
    tries: int = 0
    error: str = ""
    pending: bool = False
    """It has been held back, or its last try failed."""


class WriteBackoff(Generic[K]):
    """Slows down the writes that one object needs again and again. The first repeat is free."""

    def __init__(self) -> None:
        self._writes: dict[K, _Write] = {}

    def allows(self, key: K, now: datetime) -> bool:
        write = self._writes.get(key)
        if write is None or write.due_at <= now:
            return True
        write.needed_at, write.pending = now, True
        return False

    def record(self, key: K, now: datetime, error: str = "") -> None:
        """The write has been sent. A success after errors starts the count anew."""
        last = self._writes.get(key)
        tries = last.tries + 1 if last and (error or not last.error) else 1
        due_at = now + timedelta(seconds=_BACKOFF.delay(tries - 1))
        self._writes[key] = _Write(now, due_at, tries, error, pending=bool(error))

    def forget_error(self, key: K) -> None:
        """The write that failed has worked after all, or is no longer needed."""
        if key in self._writes and self._writes[key].error:
            del self._writes[key]

    def forget_settled(self, now: datetime) -> None:
        self._writes = {k: w for k, w in self._writes.items() if now - w.needed_at < _FORGET_AFTER}

    def persistent_errors(self) -> dict[K, str]:
        """The writes that have been needed too often, each with its last error, if it had one."""
        return {k: w.error for k, w in self._writes.items() if w.tries >= _PERSISTENT_TRIES}

    def next_look(self, now: datetime) -> datetime | None:
        """When to ask again for the writes that are outstanding, or to see that they have held."""
        times = (
            min(write.due_at, now + _POLL) if write.pending and write.due_at > now else now + _POLL
            for write in self._writes.values()
            if write.pending or write.tries >= _PERSISTENT_TRIES
        )
        return min(times, default=None)
