"""Stores a ModelServing's status, and tells the booster and the Events of it."""

import asyncio

from plainserve.api import kinds, message
from plainserve.api.kinds import ModelServing
from plainserve.api.meta import Key
from plainserve.api.status import AVAILABLE, Copies, ModelStatus, ServingStatus
from plainserve.kube.client import Client
from plainserve.kube.events import EventRecorder
from plainserve_serving.caches import Caches
from plainserve_serving.deferrals import Deferrals
from plainserve_serving.summaries import Summaries


class StatusWriter:
    def __init__(
        self,
        client: Client,
        caches: Caches,
        summaries: Summaries,
        events: EventRecorder,
        deferrals: Deferrals,
    ) -> None:
        self._client = client
        self._caches = caches
        self._summaries = summaries
        self._events = events
        self._deferrals = deferrals

    async def write(
        self, serving: ModelServing, wanted: ServingStatus, *, may_wait: bool = False
    ) -> None:
        wanted = self._caches.definition.as_stored(wanted)
        if wanted == serving.status:
            self._deferrals.unchanged(serving.key)
        elif not self._deferrals.puts_off(
            serving.key, urgent=not may_wait or is_news(serving.status, wanted)
        ):
            self._summaries.writing(serving, wanted)
            await asyncio.sleep(0)  # lets the summary leave before our own request is built
            written = await self._client.replace_status(kinds.MODEL_SERVING, serving, wanted)
            self._caches.servings.store.remember_write(written)
            if available := wanted.condition(AVAILABLE):
                self._events.failure_shown(serving, serving.status.condition(AVAILABLE), available)
            serving = written
        self._summaries.stored(serving)

    def forget(self, key: Key) -> None:
        self._summaries.forget(key)
        self._deferrals.forget(key)


def is_news(stored: ServingStatus, wanted: ServingStatus) -> bool:
    """False if only counts, lists and the choice among like failures have changed."""
    places = {status.failure and status.failure.location for status in (stored, wanted)}
    same_place = len(places) == 1

    def headline(status: ServingStatus) -> object:
        model, info = status.model_status or ModelStatus(), status.failure
        conditions = [(c.type, c.status, c.reason) for c in status.conditions]
        # Another fault in the same place, or better evidence of it, is news too.
        parsed = message.parse(info.message) if info and same_place else None
        # So is the loss of the last group, but not for a model that has never been up.
        was_up = any(component.latest_ready_revision for component in status.components.values())
        copies = model.copies or Copies()
        lost = was_up and copies.failed_copies == copies.total_copies
        return status.observed_generation, conditions, model.states, lost, parsed and parsed.text

    return headline(stored) != headline(wanted)
