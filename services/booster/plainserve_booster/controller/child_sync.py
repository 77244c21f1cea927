"""Writes all the children of one ModelBooster, and remembers which of them were rejected."""

import contextlib
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial

from plainserve.api import kinds
from plainserve.api.kinds import ControllerRevision, ModelBooster
from plainserve.api.meta import (
    Json,
    Object,
    ObjectWithSpec,
    adoption,
    controller_reference,
    utc_now,
)
from plainserve.failure.causes import Source, rule_for
from plainserve.kube import revisions
from plainserve.kube.backoff import WriteBackoff
from plainserve.kube.client import Client
from plainserve.kube.errors import ApiError
from plainserve.text import one_line, sentence
from plainserve.validation.violation import InvalidSpecError, Violation, parse_path
from plainserve_booster.controller.caches import Caches
from plainserve_booster.controller.child_writer import ChildWriter, NameTakenError, Outcome
from plainserve_booster.controller.template_history import TemplateHistory
from plainserve_booster.controller.traffic import Traffic
from plainserve_booster.conversion import former_routes
from plainserve_booster.conversion.children import ChildManifests
from plainserve_booster.revisions.desired import Desired

# No watch tells us when a foreign object with a child's name goes, so we poll.
_WAIT_SECONDS = 3
_UNDONE = rule_for("WriteUndone", Source.FIELDS)

_Write = Callable[[], Awaitable[Outcome]]


class ChildSync:
    """Writes the children of one spec: a ModelBooster's present one, or its last valid one."""

    def __init__(self, client: Client, caches: Caches, desired: Desired, orphans: set[str]) -> None:
        self.desired = desired
        self.orphans = orphans
        """The UIDs of the ownerless children that `desired` takes into account."""
        self.serving_is_behind = True
        """The ModelServing does not have this generation's spec yet."""
        self._client = client
        self._caches = caches
        self._writer = ChildWriter(client, caches)
        self._history = TemplateHistory(client, caches)
        self._traffic = Traffic(client, caches, desired)
        self._children: ChildManifests | None = None
        self._backoff: WriteBackoff[str] = WriteBackoff()
        self._record_backoff: WriteBackoff[str] = WriteBackoff()
        self._rejected: dict[str, str] = {}

    @property
    def url(self) -> str:
        return self._children.url if self._children else ""

    @property
    def write_error(self) -> str:
        """Why children cannot be written, or do not stay as they were written."""
        undone = f"The {{}} keeps being changed or deleted. {_UNDONE.hint}"
        persistent = {
            k: error or undone.format(k) for k, error in self._backoff.persistent_errors().items()
        }
        return one_line(" ".join((persistent | self._rejected).values()))

    async def write(
        self, booster: ModelBooster, restored: str, *, prune: bool = True
    ) -> float | None:
        """Returns the seconds until a child is to be tried again. None of them stops the others.

        Raises InvalidSpecError if the API server finds the ModelServing invalid.
        """
        if (children := await self._wanted(booster, restored)) is None:
            return _WAIT_SECONDS
        self._backoff.forget_settled(utc_now())
        outcomes = {
            kind.name: await self._try_write(booster, kind, names, write)
            for kind, names, write in self._writes(booster, children)
        }
        moved_in = self._traffic.after_writes(booster)
        desired, kind = self.desired, kinds.CONTROLLER_REVISION
        # A spec is valid once the API server has taken its ModelServing.
        if not self.serving_is_behind and outcomes[kind.name] is not Outcome.WAITING:
            await self._record_spec(booster)
        done = Outcome.WAITING not in outcomes.values()
        serving = self._caches.running(booster).get(desired.model.child_name)
        if prune:
            await self._history.prune(booster, desired.revision_name, serving if done else None)
        now = utc_now()
        again_in: float | None = None if done else _WAIT_SECONDS
        if at := self._backoff.next_look(now):
            again_in = (at - now).total_seconds()
        return min(filter(None, (again_in, moved_in)), default=None)

    async def _wanted(self, booster: ModelBooster, restored: str) -> ChildManifests | None:
        """None if we may not see which pods serve. Any write might then cut callers off."""
        try:
            children = await self._traffic.children(booster, restored)
        except ApiError as error:
            if not error.refused:
                raise
            self._rejected[kinds.POD.name] = sentence(f"The pods cannot be read: {error.message}")
            return None
        self._rejected.pop(kinds.POD.name, None)
        if self._children and _heads(children) != _heads(self._children):
            self._backoff = WriteBackoff()  # what follows repeats no write
        self._children = children
        return children

    async def _record_spec(self, booster: ModelBooster) -> None:
        """Stores the spec as the last valid one. The model runs without, so no error is shown."""
        name, spec = self.desired.revision_name, self.desired.accepted_spec
        if self._record_backoff.allows(name, utc_now()):
            with contextlib.suppress(ApiError):
                if await self._history.record(booster, name, spec) is Outcome.UNCHANGED:
                    return
            self._record_backoff.record(name, utc_now())

    async def _try_write(
        self, booster: ModelBooster, kind: kinds.Kind[Object], names: Collection[str], write: _Write
    ) -> Outcome:
        if not self._backoff.allows(kind.name, utc_now()):
            return Outcome.WAITING
        try:
            adopted = bool(self.orphans) and await self._adopt(booster, kind, names)
            outcome = await write()
        except NameTakenError as error:
            problem = self._rejected[kind.name] = str(error)
        except ApiError as error:
            if not (error.refused or error.server_error):
                raise
            if error.invalid and kind is kinds.MODEL_SERVING:
                raise InvalidSpecError(self.desired.traced(_violations(error))) from error
            problem = sentence(f"The {kind.name} cannot be written: {error.message}")
            if error.refused:  # an error of the server's own is shown only once it has lasted
                self._rejected[kind.name] = problem
        else:
            self._rejected.pop(kind.name, None)
            if adopted or outcome is Outcome.WRITTEN:
                self._backoff.record(kind.name, utc_now())
            else:
                self._backoff.forget_error(kind.name)
            return outcome
        self._backoff.record(kind.name, utc_now(), problem)
        return Outcome.WAITING

    async def _adopt(
        self, booster: ModelBooster, kind: kinds.Kind[Object], names: Collection[str]
    ) -> bool:
        """Adopts the orphans of these names. One with another name may be a user's own copy."""
        orphans = [
            child
            for child in self._caches.owned(kind, booster)
            if child.controller is None
            and child.uid in self.orphans
            and (child.name in names or kind is kinds.CONTROLLER_REVISION)
        ]
        # In an orphan deletion, children may lose their owner before we see that it is going.
        if not (orphans and await self._client.is_live(kinds.MODEL_BOOSTER, booster)):
            return False
        owner = kinds.MODEL_BOOSTER
        reference = controller_reference(owner.api_version, owner.name, booster)
        for child in orphans:
            changes = adoption(child, reference)
            adopted: Object
            if isinstance(child, ControllerRevision):
                adopted = await revisions.patch_metadata(self._client, child, changes)
            else:
                adopted = await self._client.patch(kind, child, {"metadata": changes})
            self._caches.store(kind).remember_write(adopted)
        return True

    def _writes(
        self, booster: ModelBooster, children: ChildManifests
    ) -> list[tuple[kinds.Kind[Object], list[str], _Write]]:
        """Each kind, with its names and its write. Templates are stored before pods use them."""
        desired, caches = self.desired, self._caches
        store = partial(self._history.store, booster, desired.revision_name, desired.stored)
        manifests: list[tuple[kinds.Kind[ObjectWithSpec], list[Json]]] = [
            (kinds.MODEL_SERVING, [children.serving]),
            (kinds.SERVICE, [children.service] if children.service else []),
        ]
        if caches.servers.served:
            manifests.append((kinds.MODEL_SERVER, [children.server]))
        if caches.routes.served:
            stored = caches.owned(kinds.MODEL_ROUTE, booster)
            manifests.append((kinds.MODEL_ROUTE, former_routes.with_former(children.route, stored)))
        write = partial(self._write_kind, booster)
        return [
            (kinds.CONTROLLER_REVISION, [desired.revision_name], store),
            *((kind, _names(wanted), partial(write, kind, wanted)) for kind, wanted in manifests),
        ]

    async def _write_kind(
        self, booster: ModelBooster, kind: kinds.Kind[ObjectWithSpec], wanted: Sequence[Json]
    ) -> Outcome:
        """Leaves the model with these children of this kind, written in turn, and with no other."""
        outcome = Outcome.UNCHANGED
        for manifest in wanted:
            match await self._writer.write(booster, kind, manifest):
                case Outcome.WAITING:
                    return Outcome.WAITING
                case Outcome.WRITTEN:
                    outcome = Outcome.WRITTEN
        await self._writer.delete_others(booster, kind, _names(wanted))
        if kind is kinds.MODEL_SERVING:
            self.serving_is_behind = False
        if kind is kinds.MODEL_ROUTE and outcome is Outcome.WRITTEN:
            routes = self._caches.routes.store.all()
            for route in former_routes.in_the_way(wanted[-1], routes):
                await self._client.delete(kind, route)
        return outcome


def _names(manifests: Sequence[Json]) -> list[str]:
    return [manifest["metadata"]["name"] for manifest in manifests]


def _heads(children: ChildManifests) -> list[Json]:
    """Their metadata, which has the hashes of their specs."""
    return [c["metadata"] for c in (children.serving, children.service, children.server) if c]


def _violations(error: ApiError) -> list[Violation]:
    unknown = [
        Violation(parse_path(path), "is unknown to the ModelServing CRD of this cluster")
        for path in error.unknown_fields
    ]
    # When it skips its CEL rules, the server says so in a cause of its own, with no field.
    causes = [
        Violation(parse_path(c.field), c.message)
        for c in error.causes
        if c.field.startswith(("spec", "metadata"))
    ]
    return unknown or causes or [Violation(("spec",), error.message)]
