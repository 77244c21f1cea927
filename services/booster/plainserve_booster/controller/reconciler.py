"""Reconciles one ModelBooster: convert it, write its children, then its status."""

import time
from dataclasses import dataclass, replace

from plainserve.api import kinds, labels
from plainserve.api.checks.violation import InvalidSpecError
from plainserve.api.failure.info import invalid_spec
from plainserve.api.failure.stored import read_stored
from plainserve.api.kinds import ModelBooster, ModelServing
from plainserve.api.message import being_deleted
from plainserve.api.meta import Key, utc_now
from plainserve.api.reasons import Reason
from plainserve.api.status import ACTIVE, AVAILABLE, FailureInfo
from plainserve.kube.client import Client
from plainserve.kube.events import EventRecorder
from plainserve.kube.lull import Lull
from plainserve_booster import status
from plainserve_booster.controller.caches import Caches
from plainserve_booster.controller.child_sync import ChildSync
from plainserve_booster.controller.summaries import SummaryStore
from plainserve_booster.controller.template_history import TemplateHistory
from plainserve_booster.conversion.children import scheduling_inputs
from plainserve_booster.conversion.desired import Desired, desired_of
from plainserve_booster.conversion.model import Images


@dataclass(frozen=True, slots=True)
class _Generation:
    """What came of reading one generation of a ModelBooster. An invalid one is not tried again."""

    uid: str
    number: int
    sync: ChildSync | None
    """None if it is invalid."""
    invalid: FailureInfo | None = None


class Reconciler:
    """Keeps each ModelBooster's children and status in line with its spec."""

    def __init__(
        self,
        client: Client,
        caches: Caches,
        summaries: SummaryStore,
        events: EventRecorder,
        lull: Lull,
        images: Images,
    ) -> None:
        self._client = client
        self._caches = caches
        self._summaries = summaries
        self._events = events
        self._lull = lull
        self._images = images
        self._history = TemplateHistory(client, caches)
        self._generations: dict[Key, _Generation] = {}

    async def reconcile(self, key: Key) -> float | None:
        booster = self._caches.boosters.store.get(key)
        if booster is None or booster.terminating:
            self._generations.pop(key, None)  # the garbage collector removes the children
            if booster:
                await self._follow_deletion(booster)
            return None
        generation = self._generations.get(key)
        try:
            if generation is None or self._is_outdated(generation, booster):
                generation = self._generations[key] = await self._convert(booster)
            retry_in = await generation.sync.write(booster) if generation.sync else None
        except InvalidSpecError as error:
            invalid = invalid_spec(error.violations)
            generation = _Generation(booster.uid, booster.metadata.generation, None, invalid)
            self._generations[key], retry_in = generation, None
        observed, provisional_for = self._observe(booster, generation)
        await self._write_status(booster, observed)
        return min(filter(None, (retry_in, provisional_for)), default=None)

    async def _follow_deletion(self, booster: ModelBooster) -> None:
        serving = next((s.status for s in self._caches.servings_of(booster)), None)
        if booster.held_by or (serving and "foregroundDeletion" in booster.metadata.finalizers):
            url = booster.status.url if self._caches.owned(kinds.SERVICE, booster) else ""
            deleting = being_deleted(booster.held_by)
            await self._write_status(booster, status.Observed(serving, url=url, deleting=deleting))

    async def _write_status(self, booster: ModelBooster, observed: status.Observed) -> None:
        before = booster.status
        wanted = self._caches.definition.as_stored(status.summarise(booster, observed, utc_now()))
        if wanted == before:
            return
        self._lull.disturb()
        written = await self._client.replace_status(kinds.MODEL_BOOSTER, booster, wanted)
        self._caches.boosters.store.remember_write(written)
        if active := wanted.condition(ACTIVE):
            self._events.failure_shown(
                booster, before.condition(ACTIVE), active, before.failure, wanted.failure
            )
        self._events.rollback_shown(booster, before, wanted)

    def _is_outdated(self, generation: _Generation, booster: ModelBooster) -> bool:
        if (generation.uid, generation.number) != (booster.uid, booster.metadata.generation):
            return True
        if (sync := generation.sync) is None:
            return False
        running = self._caches.running(booster).values()
        if scheduling_inputs(booster, running) != sync.desired.scheduling:
            return True
        # A child that a restore has brought back since may show which templates the pods have.
        return not self._caches.orphans(booster) <= sync.orphans or sync.desired.needs_new_helper(
            booster, self._serving(booster, sync.desired)
        )

    async def _convert(self, booster: ModelBooster) -> _Generation:
        """Raises InvalidSpecError."""
        restored = await self._history.read_restored(booster)
        desired = desired_of(
            booster,
            self._images,
            self._caches.running(booster),
            self._history.read(booster),
            has_volcano=self._caches.pod_groups.served,
            restored=restored,
        )
        sync = ChildSync(self._client, self._caches, desired, self._caches.orphans(booster))
        return _Generation(booster.uid, booster.metadata.generation, sync)

    def _observe(
        self, booster: ModelBooster, generation: _Generation
    ) -> tuple[status.Observed, float | None]:
        """Also the seconds for which a summary that has not been stored yet may be believed."""
        sync = generation.sync
        desired = sync.desired if sync else None
        url = sync.desired.children.url if sync and not sync.keeps_port else booster.status.url
        serving = self._serving(booster, desired)
        owned = self._caches.servings_of(booster)
        formers = (s.status for s in owned if s is not serving)
        observed = status.Observed(
            lagging=bool(sync and sync.serving_is_behind and not sync.unwritable),
            invalid=generation.invalid,
            unwritable=sync.unwritable if sync else "",
            url=url if self._caches.owned(kinds.SERVICE, booster) else "",
            former=next(formers, None),
            selector=labels.scale_selector(serving.name) if serving else "",
        )
        if serving is None:
            return replace(observed, lagging=False), None
        newest, provisional_for = self._summaries.newest(serving, time.monotonic())
        available = newest.condition(AVAILABLE)
        if available is None:
            return replace(observed, lagging=False), None
        lagging = observed.lagging or 0 < newest.observed_generation < serving.metadata.generation
        observed = replace(observed, serving=newest, lagging=lagging)
        rejected = available.reason == Reason.INVALID_SPEC and not lagging
        if rejected and desired and (stored := read_stored(available, newest.failure)):
            invalid = invalid_spec(desired.traced(stored.violations), stored.unlisted_violations)
            observed = replace(observed, invalid=invalid)
        return observed, provisional_for

    def _serving(self, booster: ModelBooster, desired: Desired | None) -> ModelServing | None:
        """While the spec is invalid, it is whichever one still runs."""
        running = self._caches.running(booster)
        return (
            running.get(desired.model.child_name) if desired else next(iter(running.values()), None)
        )
