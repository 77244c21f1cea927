"""Stores a ModelBooster's pod templates in ControllerRevisions, so that they outlive a release."""

import contextlib

import msgspec

from plainserve.api import kinds, labels
from plainserve.api.kinds import ControllerRevision, ModelServing
from plainserve.api.meta import Json, Object, controller_reference
from plainserve.api.revisions import (
    by_original_name,
    encode,
    last_accepted_first,
    mark_as_last,
    without_needed_copies,
)
from plainserve.kube.client import Client
from plainserve.kube.errors import ApiError
from plainserve.kube.informer import list_all
from plainserve.kube.revisions import patch_metadata
from plainserve_booster.controller.caches import Caches
from plainserve_booster.controller.child_writer import Outcome
from plainserve_booster.conversion.children import uid_in
from plainserve_booster.revisions.history import superfluous
from plainserve_booster.revisions.stored_templates import StoredTemplates

_KIND = kinds.CONTROLLER_REVISION


class TemplateHistory:
    """Former templates stay with their specs, so that an undo replaces no pod that runs them."""

    def __init__(self, client: Client, caches: Caches) -> None:
        self._client = client
        self._caches = caches

    def newest_first(self, booster: Object) -> list[ControllerRevision]:
        return last_accepted_first(self._caches.owned(_KIND, booster))

    async def read_restored(self, booster: Object) -> dict[str, list[list[Json]]]:
        """The roles of the pods behind a restored Service, if nothing else tells of them.

        Release 8605d91 stored no revision for a ModelBooster, but its ModelServing has some.
        """
        caches = self._caches
        orphans = [s for s in caches.owned(kinds.SERVICE, booster) if s.controller is None]
        if not orphans or caches.running(booster) or caches.owned(_KIND, booster):
            return {}
        selected = {s.decode_spec().get("selector", {}).get(labels.MODEL_UID) for s in orphans}
        selector = {"labelSelector": labels.SERVING_NAME}
        revisions, _ = await list_all(self._client, _KIND, booster.namespace, selector)
        found: dict[str, list[list[Json]]] = {}
        for revision in revisions:
            with contextlib.suppress(KeyError, TypeError, AttributeError):
                roles = msgspec.json.decode(revision.data)["data"]
                if uid_in(roles) in selected:
                    name = revision.metadata.labels[labels.SERVING_NAME]
                    found.setdefault(name, []).append(roles)
        return found

    async def store(self, booster: Object, name: str, stored: StoredTemplates) -> Outcome:
        store = self._caches.store(_KIND)
        if store.get((booster.namespace, name)) is not None:
            return Outcome.UNCHANGED
        owner = kinds.MODEL_BOOSTER
        metadata = {
            "name": name,
            "namespace": booster.namespace,
            "labels": {labels.MODEL_NAME: booster.name, labels.MODEL_UID: booster.uid},
            "ownerReferences": [controller_reference(owner.api_version, owner.name, booster)],
        }
        manifest = _KIND.manifest(metadata, data=encode(stored), revision=1)
        try:
            store.remember_write(await self._client.create(_KIND, manifest))
        except ApiError as error:
            if not error.conflict:
                raise
            # Its name is a hash of this model's UID too, so it is ours, out of the cache's sight.
            holder = await self._client.get(_KIND, booster.namespace, name)
            if holder is not None and labels.MODEL_UID not in holder.metadata.labels:
                await self._client.delete(_KIND, holder)
            return Outcome.WAITING
        return Outcome.WRITTEN

    async def record(self, booster: Object, name: str, spec: str) -> Outcome:
        """Notes the last valid spec on the revision of its templates. Empty for their own spec."""
        store = self._caches.store(_KIND)
        stored = store.get((booster.namespace, name))
        if stored is None:
            return Outcome.UNCHANGED
        order = mark_as_last(name, by_original_name(self._by_name(booster)))
        if not order and stored.metadata.annotations.get(labels.ACCEPTED_SPEC, "") == spec:
            return Outcome.UNCHANGED
        changes = {"annotations": {labels.ACCEPTED_SPEC: spec or None} | order}
        store.remember_write(await patch_metadata(self._client, stored, changes))
        return Outcome.WRITTEN

    async def prune(self, booster: Object, in_use: str, serving: ModelServing | None) -> None:
        spare = without_needed_copies(self._by_name(booster), [in_use])
        for revision in superfluous(list(spare.values()), in_use, serving):
            # One that stays does no harm, and the next reconcile tries again.
            with contextlib.suppress(ApiError):
                await self._client.delete(_KIND, revision)

    def _by_name(self, booster: Object) -> dict[str, ControllerRevision]:
        return {revision.name: revision for revision in self.newest_first(booster)}
