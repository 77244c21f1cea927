"""Stores a ModelServing's status, and tells the booster and the Events of it."""

import asyncio
import contextlib
import math
from collections.abc import Callable

from msgspec.structs import replace
from prometheus_client import Gauge

from plainserve.api import kinds
from plainserve.api.kinds import ModelServing
from plainserve.api.meta import Key
from plainserve.api.status import AVAILABLE, Copies, ModelStatus, ServingStatus
from plainserve.kube import controller
from plainserve.kube.client import Client
from plainserve.kube.errors import KubeError
from plainserve.kube.pacing import BurstDetector, PacedQueue, Urgency
from plainserve.service.events import EventRecorder
from plainserve_serving.controller.caches import Caches
from plainserve_serving.grpc.booster_client import SummarySender

WAITING = Gauge(
    "plainserve_status_writes_waiting",
    "Status updates that only change counts, and wait for a quiet moment.",
)

# A pause may be a hiccup in a storm, so deferred writes go out a few at a time.
_DEFERRED_WRITERS = 4
# The standby waits for the Lease meanwhile.
_FLUSH_SECONDS = 3


class StatusWriter:
    """In a storm it defers the writes that only change counts, or each pod would cost one."""

    def __init__(
        self,
        client: Client,
        caches: Caches,
        summaries: SummarySender,
        events: EventRecorder,
        bursts: BurstDetector,
        enqueue: Callable[[Key], None],
    ) -> None:
        self._client = client
        self._caches = caches
        self._summaries = summaries
        self._events = events
        self._bursts = bursts
        self._enqueue = enqueue
        self._queue: PacedQueue[Key] = PacedQueue(bursts)
        self._deferred: dict[Key, tuple[ModelServing, ServingStatus]] = {}
        self._written_at: dict[Key, float] = {}
        WAITING.set_function(lambda: len(self._deferred))

    async def write(
        self, serving: ModelServing, wanted: ServingStatus, *, may_wait: bool = False
    ) -> ModelServing:
        """Returns the object as it is stored afterwards."""
        key, wanted = serving.key, self._caches.definition.prune_status(wanted)
        if wanted == serving.status:
            self._cancel(key)
            self._summaries.stored(serving)
            return serving
        self._bursts.record_activity()
        # A model's first change in a burst is written, since the storm may be another model's.
        repeats = self._written_at.get(key, -math.inf) >= self._bursts.burst_began
        if may_wait and repeats and not is_significant_change(serving.status, wanted):
            self._deferred[key] = serving, wanted
            self._queue.add(key, Urgency.LATER)
            return serving
        self._cancel(key)
        self._written_at[key] = self._bursts.clock()
        return await controller.finish(self._store(serving, wanted))

    def forget(self, key: Key) -> None:
        self._cancel(key)
        self._written_at.pop(key, None)
        self._summaries.forget(key)

    async def run(self) -> None:
        try:
            await self._queue.run(self._store_deferred, _DEFERRED_WRITERS)
        finally:
            # They may hold failures that have ended, of which no pod tells any more.
            await controller.write_all(self._deferred, self._store_deferred, _FLUSH_SECONDS)

    def _cancel(self, key: Key) -> None:
        self._deferred.pop(key, None)
        self._queue.discard(key)

    async def _store_deferred(self, key: Key) -> None:
        """The resourceVersion keeps this from overwriting a newer status. A reconcile follows, to
        see what came in meanwhile, and to retry if this failed."""
        with contextlib.suppress(KubeError):
            if deferred := self._deferred.pop(key, None):
                await controller.finish(self._store(*deferred))
        self._enqueue(key)

    async def _store(self, serving: ModelServing, wanted: ServingStatus) -> ModelServing:
        self._summaries.writing(serving, wanted)
        await asyncio.sleep(0)  # lets the summary leave before our own request is built
        written = await self._client.replace_status(kinds.MODEL_SERVING, serving, wanted)
        self._caches.servings.store.remember_write(written)
        self._summaries.stored(written)
        if available := wanted.condition(AVAILABLE):
            before = serving.status
            self._events.failure_shown(
                serving, before.condition(AVAILABLE), available, before.failure, wanted.failure
            )
        self._events.update_shown(serving, serving.status, wanted)
        return written


def is_significant_change(stored: ServingStatus, wanted: ServingStatus) -> bool:
    """False if only counts, lists and the choice among like failures have changed."""
    places = {status.failure and status.failure.location for status in (stored, wanted)}
    same_place = len(places) == 1

    def headline(status: ServingStatus) -> object:
        model, info = status.model_status or ModelStatus(), status.failure
        conditions = [(c.type, c.status, c.reason) for c in status.conditions]
        # Another fault in the same place, or better evidence of it, is significant too.
        parts = info and replace(info, message="", model_revision_name="", time=None, attempts=0)
        # So is the loss of the last group, but not for a model that has never been up.
        was_up = any(component.latest_ready_revision for component in status.components.values())
        copies = model.copies or Copies()
        lost = was_up and copies.failed_copies == copies.total_copies
        # These tell what has become of an edit, so they wait for no pause.
        states = model.states, model.rollback, status.last_good_revision, model.update
        return status.observed_generation, conditions, states, lost, same_place and parts

    return headline(stored) != headline(wanted)
