"""One generation of a ModelBooster: its children, or those of the last valid one if it is not."""

import time
from functools import partial

from plainserve.api import kinds
from plainserve.api.kinds import ModelBooster, ModelServing
from plainserve.api.status import FailureInfo
from plainserve.failure.status import invalid_spec
from plainserve.kube.backoff import Backoff
from plainserve.kube.client import Client
from plainserve.validation.violation import InvalidSpecError
from plainserve_booster.controller.caches import Caches
from plainserve_booster.controller.child_sync import ChildSync
from plainserve_booster.controller.conversions import Conversions
from plainserve_booster.controller.template_history import TemplateHistory
from plainserve_booster.conversion.children import scheduling_inputs
from plainserve_booster.conversion.model import Images
from plainserve_booster.revisions.desired import Desired, Existing, desired_of, last_valid_of
from plainserve_booster.revisions.helper_image import cannot_pull_helper

# What the API server calls invalid depends on the cluster, as on the version of a CRD.
_RETRY = Backoff(first=2, longest=60)


class Generation:
    """`convert` comes first. What our own checks refuse is not tried again."""

    def __init__(
        self, client: Client, caches: Caches, conversions: Conversions, images: Images
    ) -> None:
        self.sync: ChildSync | None = None
        """None if our own checks refuse the spec."""
        self.invalid: FailureInfo | None = None
        self._client = client
        self._caches = caches
        self._conversions = conversions
        self._images = images
        self._history = TemplateHistory(client, caches)
        self._repairs: ChildSync | None = None
        """By the last valid spec, while this one is invalid."""
        self._refusals, self._retry_at = 0, 0.0
        self._identity = ("", 0)
        self._orphans: set[str] = set()
        self._revisions: set[str] = set()
        self._helper_was_gone = False

    async def convert(self, booster: ModelBooster) -> None:
        self._identity = booster.uid, booster.metadata.generation
        self._orphans = self._caches.orphans(booster)
        existing = await self._existing(booster)
        self._revisions = {revision.name for revision in existing.revisions}
        convert = partial(_desired_or_invalid, booster, self._images, existing)
        result = await self._conversions.run(convert, booster, existing.revisions)
        if isinstance(result, FailureInfo):
            self.invalid = result
            await self._find_last_valid(booster)
            return
        self.sync = ChildSync(self._client, self._caches, result, self._orphans)
        serving = existing.running.get(result.model.child_name)
        self._helper_was_gone = cannot_pull_helper(result.stored.templates, serving)

    def is_outdated(self, booster: ModelBooster) -> bool:
        """The spec has changed, or something else that the children were made from."""
        if self._identity != (booster.uid, booster.metadata.generation):
            return True
        # A child that a restore has brought back since may show which templates the pods have.
        if not self._caches.orphans(booster) <= self._orphans:
            return True
        if self.sync is None:
            return False
        desired, running = self.sync.desired, self._caches.running(booster)
        if scheduling_inputs(booster, running.values()) != desired.scheduling:
            return True
        if desired.replaces_helper:
            # The former helper images are named only while a stored template has them.
            stored = {revision.name for revision in self._history.newest_first(booster)}
            if desired.revision_name in stored and not self._revisions <= stored:
                return True
        serving = running.get(desired.model.child_name)
        return not self._helper_was_gone and cannot_pull_helper(desired.stored.templates, serving)

    def serving(self, booster: ModelBooster) -> ModelServing | None:
        """While the spec is invalid, it is whichever one still runs."""
        running = self._caches.running(booster)
        if self.sync and not self.invalid:
            return running.get(self.sync.desired.model.child_name)
        return next(iter(running.values()), None)

    async def write(self, booster: ModelBooster) -> float | None:
        """Writes the children. Returns the seconds until it wants to run again, if it does."""
        if self.sync and self._retry_at <= time.monotonic():
            try:
                again_in = await self.sync.write(booster)
            except InvalidSpecError as error:
                self.invalid = invalid_spec(error.violations)
                self._refusals += 1
                self._retry_at = time.monotonic() + _RETRY.delay(self._refusals)
                if self._refusals == 1:
                    await self._find_last_valid(booster)
            else:
                # A try that got no verdict does not overrule the last one.
                if not self.sync.serving_is_behind or self.sync.unwritable:
                    self.invalid, self._repairs, self._refusals = None, None, 0
                return again_in
        again_in = await self._repair(booster)
        retry_in = max(self._retry_at - time.monotonic(), 0.001) if self.sync else None
        return min(filter(None, (again_in, retry_in)), default=None)

    async def _repair(self, booster: ModelBooster) -> float | None:
        try:
            # Pruning would delete the templates of a refused spec, which each retry stores again.
            return await self._repairs.write(booster, prune=False) if self._repairs else None
        except InvalidSpecError:
            self._repairs = None  # the API server refuses that spec too
            return None

    async def _find_last_valid(self, booster: ModelBooster) -> None:
        existing = await self._existing(booster)
        if not (existing.running or existing.revisions):
            return  # it has never been valid, and need not wait for another turn
        find = partial(last_valid_of, booster, self._images, existing)
        if desired := await self._conversions.run(find, booster, existing.revisions):
            self._repairs = ChildSync(self._client, self._caches, desired, self._orphans)

    async def _existing(self, booster: ModelBooster) -> Existing:
        restored, caches = await self._history.read_restored(booster), self._caches
        return Existing(
            caches.running(booster),
            self._history.newest_first(booster),
            has_volcano=caches.pod_groups.served,
            routes=caches.owned(kinds.MODEL_ROUTE, booster),
            restored=restored,
        )


def _desired_or_invalid(
    booster: ModelBooster, images: Images, existing: Existing
) -> Desired | FailureInfo:
    try:
        return desired_of(booster, images, existing)
    except InvalidSpecError as error:
        return invalid_spec(error.violations)
