"""Tells whether serving runs, since the statuses of ModelBoosters are only as fresh as its reports.

An open stream shows that it does. Without one, its Lease does, as the stream alone may be down.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from enum import Enum, auto

from plainserve.api.kinds import ModelBooster, ModelServing
from plainserve.api.meta import Key
from plainserve.kube.client import Client
from plainserve.kube.errors import KubeError
from plainserve.kube.lease import LEASE
from plainserve_booster import status
from plainserve_booster.controller.caches import Caches
from plainserve_booster.controller.summaries import SummaryStore

_POLL_SECONDS = 1
# By then a serving that has come back has stored what changed while it was away.
_CATCH_UP_SECONDS = 10
# The API server may be what keeps serving down, so the marks do not all go out at once.
_MARKS_PER_SECOND = 20

log = logging.getLogger(__name__)


class _State(Enum):
    UP = auto()
    DOWN = auto()
    UNSURE = auto()
    """Each status stays marked or unmarked as it is, until serving reports on its model."""


class ServingWatch:
    """One for each term as the leader."""

    def __init__(
        self,
        client: Client,
        caches: Caches,
        summaries: SummaryStore,
        find_lease: Callable[[], Awaitable[Key]],
        patience: float,
        enqueue: Callable[[Key, float], None],
    ) -> None:
        """Serving counts as down after `patience` seconds without a sign of it."""
        self._client = client
        self._boosters = caches.boosters.store
        self._summaries = summaries
        self._find_lease = find_lease
        self._patience = patience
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
            runs, now = await self._look(), time.monotonic()
            if runs is not False:
                silent_since = now
            if runs and self._state is not _State.UP:
                back_since = back_since or now
                self._state = _State.UNSURE
                if now - back_since >= _CATCH_UP_SECONDS:
                    self._count_as_up()
            elif now - silent_since >= self._patience and self._state is not _State.DOWN:
                back_since = None
                self._count_as_down()
            await asyncio.sleep(_POLL_SECONDS)

    async def _look(self) -> bool | None:
        """Whether serving has given a sign since the last look. None if we cannot tell."""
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
