"""What the booster knows from serving: its newest summary of each model, and whether it runs.

`SummaryStore` orders the summaries against the stored ModelServings, so that no status goes
backwards. `ServingWatch` tells when serving is down, since the statuses are then stale.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from enum import Enum, auto

from plainserve.api.kinds import ModelBooster, ModelServing
from plainserve.api.meta import Key
from plainserve.api.status import Status
from plainserve.kube.client import Client
from plainserve.kube.errors import KubeError
from plainserve.kube.lease import LEASE
from plainserve_booster import status
from plainserve_booster.controller.caches import Caches

# Serving follows up on a pending write. This bounds the wait if it freezes instead.
PENDING_SECONDS = 45
# After its stream has ended, a write that did happen reaches our watch well within this.
ORPHANED_SECONDS = 2
_POLL_SECONDS = 1
# By then a serving that has come back has stored what changed while it was away.
_CATCH_UP_SECONDS = 10
# The API server may be what keeps serving down, so the marks do not all go out at once.
_MARKS_PER_SECOND = 20

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Summary:
    """The status of a ModelServing, as serving has pushed it."""

    uid: str
    version: int
    pending: bool
    """Serving has yet to store this status."""
    status: Status
    stream: Hashable
    expires: float = 0


class SummaryStore:
    """The latest summary of each ModelServing, and a count of the streams that bring them."""

    def __init__(self) -> None:
        self._latest: dict[Key, Summary] = {}
        self.open_streams = self.streams_opened = 0

    def has(self, stored: ModelServing) -> bool:
        summary = self._latest.get(stored.key)
        return summary is not None and summary.uid == stored.uid

    def offer(self, stored: ModelServing, summary: Summary, now: float) -> bool:
        """Keeps the summary, unless it is older than what we know or is about another object."""
        known = self._latest.get(stored.key)
        if summary.uid != stored.uid or (
            known and known.uid == summary.uid and summary.version < known.version
        ):
            return False
        if summary.pending and summary.version < stored.version:
            return False  # its write has happened already, or will fail
        summary.expires = now + PENDING_SECONDS
        self._latest[stored.key] = summary
        return True

    def newest(self, stored: ModelServing, now: float) -> tuple[Status, float | None]:
        """The newest status, and the seconds after which to ask again, if it is provisional."""
        summary = self._latest.get(stored.key)
        if summary is not None and summary.uid == stored.uid:
            if summary.pending and now < summary.expires:
                return summary.status, summary.expires - now
            if not summary.pending and summary.version > stored.version:
                return summary.status, None
        return stored.status, None

    def stream_opened(self) -> None:
        self.open_streams += 1
        self.streams_opened += 1

    def stream_ended(self, stream: Hashable, now: float) -> list[Key]:
        """The ModelServings whose pending summaries will now never be followed up."""
        self.open_streams -= 1
        orphaned = [key for key, s in self._latest.items() if s.pending and s.stream == stream]
        for key in orphaned:
            self._latest[key].expires = min(self._latest[key].expires, now + ORPHANED_SECONDS)
        return orphaned

    def forget(self, key: Key) -> None:
        self._latest.pop(key, None)

    def clear(self) -> None:
        self._latest.clear()


class _State(Enum):
    UP = auto()
    DOWN = auto()
    UNSURE = auto()
    """Each status stays marked or unmarked as it is, until serving reports on its model."""


class ServingWatch:
    """Tells whether serving runs. There is one for each term as the leader.

    An open stream shows that it does. Without one, its Lease does, as the stream alone may be down.
    """

    def __init__(
        self,
        client: Client,
        caches: Caches,
        summaries: SummaryStore,
        find_lease: Callable[[], Awaitable[Key]],
        stale_seconds: float,
        enqueue: Callable[[Key, float], None],
    ) -> None:
        """Serving counts as down after `stale_seconds` seconds without a sign of it."""
        self._client = client
        self._boosters = caches.boosters.store
        self._summaries = summaries
        self._find_lease = find_lease
        self._stale_seconds = stale_seconds
        self._enqueue = enqueue
        self._state = _State.UNSURE
        self._lease_version: int | None = None
        self._streams_at_start = self._streams_seen = summaries.streams_opened
        summaries.clear()

    def is_stale(self, booster: ModelBooster, serving: ModelServing | None) -> bool:
        if self._state is _State.UP or (serving and self._summaries.has(serving)):
            return False
        return self._state is _State.DOWN or status.is_marked_stale(booster)

    async def run(self) -> None:
        silent_since, back_since = time.monotonic(), None
        while True:
            runs, now = await self._has_given_sign(), time.monotonic()
            if runs is not False:
                silent_since = now
            if runs and self._state is not _State.UP:
                back_since = back_since or now
                self._state = _State.UNSURE
                if now - back_since >= _CATCH_UP_SECONDS:
                    self._count_as_up()
            elif now - silent_since >= self._stale_seconds and self._state is not _State.DOWN:
                back_since = None
                self._count_as_down()
            await asyncio.sleep(_POLL_SECONDS)

    async def _has_given_sign(self) -> bool | None:
        """Whether serving has given a sign since the last call. None if we cannot tell."""
        summaries, seen = self._summaries, self._streams_seen
        self._streams_seen = summaries.streams_opened
        if summaries.open_streams or summaries.streams_opened > seen:
            self._lease_version = None
            return True
        try:
            lease = await self._client.get(LEASE, *await self._find_lease())
        except KubeError:
            return None
        if lease is None:
            # It runs without an election, so only a stream that has ended tells of it.
            return False if seen > self._streams_at_start else None
        before, self._lease_version = self._lease_version, lease.version
        return bool(lease.spec.holder_identity) and before not in (None, lease.version)

    def _count_as_up(self) -> None:
        self._state = _State.UP
        for booster in filter(status.is_marked_stale, self._boosters.all()):
            self._enqueue(booster.key, 0)

    def _count_as_down(self) -> None:
        log.warning("serving is not running, so the statuses are marked as stale")
        self._state = _State.DOWN
        self._summaries.clear()
        for position, booster in enumerate(self._boosters.all()):
            self._enqueue(booster.key, position / _MARKS_PER_SECOND)
