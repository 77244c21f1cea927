"""Stores a ModelBooster's pod templates in ControllerRevisions, so that they outlive a release."""

import contextlib

import msgspec

from plainserve.api import kinds, labels
from plainserve.api.kinds import ControllerRevision, ModelServing
from plainserve.api.meta import Json, Object, controller_reference
from plainserve.api.revisions import encode, without_needed_copies
from plainserve.api.status import AVAILABLE
from plainserve.kube.client import Client
from plainserve.kube.errors import ApiError
from plainserve.kube.informer import list_all
from plainserve.kube.revisions import patch_metadata
from plainserve_booster.controller.caches import Caches
from plainserve_booster.controller.child_writer import Outcome
from plainserve_booster.conversion.children import uid_in
from plainserve_booster.revisions.stored_templates import StoredTemplates

_KIND = kinds.CONTROLLER_REVISION
# Of a model whose updates keep failing: the last templates that served, and the latest tries.
_MAX_FORMER = 10


class TemplateHistory:
    """Former templates stay until an update is complete, so that undoing it restarts nothing."""

    def __init__(self, client: Client, caches: Caches) -> None:
        self._client = client
        self._caches = caches

    def newest_first(self, booster: Object) -> list[ControllerRevision]:
        return self._oldest_first(booster)[::-1]

    async def read_restored(self, booster: Object) -> dict[str, list[list[Json]]]:
        """The roles of the pods behind a restored Service, if nothing else tells of them.

        Release 8605d91 stored no revision for a ModelBooster, but its ModelServing has some.
        """
        caches = self._caches
        orphans = [s for s in caches.owned(kinds.SERVICE, booster) if s.controller is None]
        if not orphans or caches.running(booster) or self._oldest_first(booster):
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
        if stored is None or stored.metadata.annotations.get(labels.ACCEPTED_SPEC, "") == spec:
            return Outcome.UNCHANGED
        changes = {"annotations": {labels.ACCEPTED_SPEC: spec or None}}
        store.remember_write(await patch_metadata(self._client, stored, changes))
        return Outcome.WRITTEN

    async def prune(self, booster: Object, in_use: str, serving: ModelServing | None) -> None:
        stored = {revision.name: revision for revision in self._oldest_first(booster)}
        spare = without_needed_copies(stored, [in_use])
        former = [revision for name, revision in spare.items() if name != in_use]
        if not (serving and _is_rolled_out(serving)):
            former = former[1 : 1 - _MAX_FORMER]
        for revision in former:
            # One that stays does no harm, and the next reconcile tries again.
            with contextlib.suppress(ApiError):
                await self._client.delete(_KIND, revision)

    def _oldest_first(self, booster: Object) -> list[ControllerRevision]:
        owned = self._caches.owned(_KIND, booster)
        return sorted(owned, key=lambda r: (r.metadata.creation_timestamp, r.version))


def _is_rolled_out(serving: ModelServing) -> bool:
    status = serving.status
    return (
        status.observed_generation == serving.metadata.generation
        and status.holds(AVAILABLE)
        and status.current_revision == status.update_revision
    )
