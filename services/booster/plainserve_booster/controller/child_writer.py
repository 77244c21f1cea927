"""Creates, repairs and deletes single children of a ModelBooster, never anyone else's object."""

from collections.abc import Collection
from enum import Enum, auto

from plainserve.api import kinds, labels
from plainserve.api.kinds import ModelBooster
from plainserve.api.meta import Json, Object, ObjectWithSpec, utc_now
from plainserve.failure.message import being_deleted
from plainserve.kube.client import Client
from plainserve.kube.errors import ApiError
from plainserve_booster.controller.caches import Caches, belongs_to
from plainserve_booster.conversion import drift


class NameTakenError(Exception):
    """Another's object, or one whose deletion does not end, has the name that a child needs."""


class Outcome(Enum):
    """The result of writing a child."""

    UNCHANGED = auto()
    WRITTEN = auto()
    WAITING = auto()
    """An object that is going, or has yet to be adopted, holds the name."""


class ChildWriter:
    """One per ModelBooster and spec. It remembers which stored states it has found right."""

    def __init__(self, client: Client, caches: Caches) -> None:
        self._client = client
        self._caches = caches
        self._verified: dict[tuple[str, str], object] = {}

    async def write(
        self, booster: ModelBooster, kind: kinds.Kind[ObjectWithSpec], wanted: Json
    ) -> Outcome:
        """Creates or repairs the child. Raises NameTakenError or ApiError."""
        name = wanted["metadata"]["name"]
        stored = self._caches.store(kind).get((booster.namespace, name))
        if stored is None:
            if kind is kinds.MODEL_SERVING and await self._is_deleted(booster):
                return Outcome.WAITING
            try:
                return self._remember(kind, wanted, await self._client.create(kind, wanted))
            except ApiError as error:
                if error.conflict:  # most caches hold only labelled objects
                    stored = await self._client.get(kind, booster.namespace, name)
                if stored is None:
                    raise
        if stored.held_by and stored.stuck_at and stored.stuck_at <= utc_now():
            raise NameTakenError(being_deleted(stored.held_by, f"{kind.name} {name}"))
        if stored.terminating or _is_leftover(stored, booster):
            return Outcome.WAITING
        if not belongs_to(stored, booster):
            raise NameTakenError(
                f"A {kind.name} named {name} exists and belongs to something else. "
                "Delete it, or give this model another name."
            )
        if stored.controller is None:
            return Outcome.WAITING
        if self._verified.get((kind.name, name)) == _fingerprint(wanted, stored):
            return Outcome.UNCHANGED
        patch = drift.repair(wanted, stored)
        if patch is None:
            self._verified[kind.name, name] = _fingerprint(wanted, stored)
            return Outcome.UNCHANGED
        if kind is kinds.MODEL_ROUTE and "modelName" in patch["spec"]:
            await self._client.delete(kind, stored)  # that field cannot change
            return Outcome.WAITING
        return self._remember(kind, wanted, await self._client.patch(kind, stored, patch))

    async def delete_others(
        self, booster: ModelBooster, kind: kinds.Kind[ObjectWithSpec], names: Collection[str]
    ) -> None:
        """Deletes the children of this kind that have another name."""
        for child in self._caches.owned(kind, booster):
            if child.name not in names and child.controller and not child.terminating:
                await self._client.delete(kind, child)

    async def _is_deleted(self, booster: ModelBooster) -> bool:
        """Whether the ModelBooster is deleted, though our cache shows only that its child is.

        A new child of the same name can hide the old one's deletion from the garbage collector,
        which then leaves the pods running.
        """
        is_new = not booster.status.conditions
        return not (is_new or await self._client.is_live(kinds.MODEL_BOOSTER, booster))

    def _remember(
        self, kind: kinds.Kind[ObjectWithSpec], wanted: Json, written: ObjectWithSpec
    ) -> Outcome:
        # No watch would tell us more of a child that a webhook has stripped of this label.
        if kind is kinds.MODEL_SERVING or labels.MODEL_UID in written.metadata.labels:
            # What defaults and webhooks made of our write is right too, or we would never stop.
            self._verified[kind.name, written.name] = _fingerprint(wanted, written)
            self._caches.store(kind).remember_write(written)
        return Outcome.WRITTEN


def _is_leftover(child: Object, booster: Object) -> bool:
    """The child belongs to a deleted ModelBooster of the same name, and is about to go too."""
    owner = child.controller
    if owner is None or owner.kind != kinds.MODEL_BOOSTER.name:
        return False
    return owner.name == booster.name and owner.uid != booster.uid


def _fingerprint(wanted: Json, child: ObjectWithSpec) -> object:
    metadata = child.metadata
    return (
        wanted["metadata"],  # with the hash of the wanted spec
        metadata.uid,
        child.raw_spec,
        metadata.labels,
        metadata.annotations,
        metadata.owner_references,
    )
