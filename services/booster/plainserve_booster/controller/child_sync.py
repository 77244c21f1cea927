"""Writes all the children of one ModelBooster, and remembers which of them were rejected."""

import contextlib
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from plainserve.api import kinds
from plainserve.api.kinds import ControllerRevision, ModelBooster, ModelServing
from plainserve.api.meta import (
    Json,
    Object,
    ObjectWithSpec,
    adoption,
    controller_reference,
    utc_now,
)
from plainserve.api.reasons import Reason
from plainserve.api.status import AVAILABLE
from plainserve.failure.causes import Source, rule_for
from plainserve.failure.quota import never_fits
from plainserve.failure.status import read_stored
from plainserve.kube import revisions
from plainserve.kube.backoff import WriteBackoff
from plainserve.kube.client import Client
from plainserve.kube.errors import ApiError
from plainserve.text import one_line, sentence
from plainserve.validation.violation import InvalidSpecError, Violation, parse_path
from plainserve_booster.controller.caches import Caches
from plainserve_booster.controller.child_writer import ChildWriter, NameTakenError, Outcome
from plainserve_booster.controller.template_history import TemplateHistory
from plainserve_booster.conversion import drift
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
        self.holds_traffic = False
        """The Service and the ModelServer stay with the former pods until the new ones serve."""
        self._client = client
        self._caches = caches
        self._writer = ChildWriter(client, caches)
        self._history = TemplateHistory(client, caches)
        self._backoff: WriteBackoff[str] = WriteBackoff()
        self._record_backoff: WriteBackoff[str] = WriteBackoff()
        self._rejected: dict[str, str] = {}

    @property
    def write_error(self) -> str:
        """Why children cannot be written, or do not stay as they were written."""
        undone = f"The {{}} keeps being changed or deleted. {_UNDONE.hint}"
        persistent = {
            k: error or undone.format(k) for k, error in self._backoff.persistent_errors().items()
        }
        return one_line(" ".join((persistent | self._rejected).values()))

    async def write(self, booster: ModelBooster, *, prune: bool = True) -> float | None:
        """Returns the seconds until a child is to be tried again. None of them stops the others.

        Raises InvalidSpecError if the API server finds the ModelServing invalid.
        """
        self._backoff.forget_settled(utc_now())
        outcomes = {
            kind.name: await self._try_write(booster, kind, name, write)
            for kind, name, write in self._writes(booster)
        }
        desired, kind = self.desired, kinds.CONTROLLER_REVISION
        # A spec is valid once the API server has taken its ModelServing.
        if not self.serving_is_behind and outcomes[kind.name] is not Outcome.WAITING:
            await self._record_spec(booster)
        done = Outcome.WAITING not in outcomes.values()
        serving = self._caches.running(booster).get(desired.model.child_name)
        if prune:
            await self._history.prune(booster, desired.revision_name, serving if done else None)
        now = utc_now()
        if at := self._backoff.next_look(now):
            return (at - now).total_seconds()
        return None if done else _WAIT_SECONDS

    async def _record_spec(self, booster: ModelBooster) -> None:
        """Stores the spec as the last valid one. The model runs without, so no error is shown."""
        name, spec = self.desired.revision_name, self.desired.accepted_spec
        if self._record_backoff.allows(name, utc_now()):
            with contextlib.suppress(ApiError):
                if await self._history.record(booster, name, spec) is Outcome.UNCHANGED:
                    return
            self._record_backoff.record(name, utc_now())

    async def _try_write(
        self, booster: ModelBooster, kind: kinds.Kind[Object], name: str | None, write: _Write
    ) -> Outcome:
        if not self._backoff.allows(kind.name, utc_now()):
            return Outcome.WAITING
        try:
            adopted = bool(self.orphans) and await self._adopt(booster, kind, name)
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
        self, booster: ModelBooster, kind: kinds.Kind[Object], name: str | None
    ) -> bool:
        """Adopts the orphan of that name. One with another name may be a user's own copy."""
        orphans = [
            child
            for child in self._caches.owned(kind, booster)
            if child.controller is None
            and child.uid in self.orphans
            and (child.name == name or kind is kinds.CONTROLLER_REVISION)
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

    def _writes(self, booster: ModelBooster) -> list[tuple[kinds.Kind[Object], str | None, _Write]]:
        """Each child's kind, name and write. Templates are stored before pods come from them."""
        desired, children = self.desired, self.desired.children
        manifests: list[tuple[kinds.Kind[ObjectWithSpec], Json | None]] = [
            (kinds.MODEL_SERVING, children.serving),
            (kinds.SERVICE, children.service),
        ]
        manifests += [(kinds.MODEL_SERVER, children.server)] if self._caches.servers.served else []
        manifests += [(kinds.MODEL_ROUTE, children.route)] if self._caches.routes.served else []
        store = partial(self._history.store, booster, desired.revision_name, desired.stored)
        write = partial(self._write_kind, booster)
        return [
            (kinds.CONTROLLER_REVISION, desired.revision_name, store),
            *(
                (
                    kind,
                    wanted["metadata"]["name"] if wanted else None,
                    partial(write, kind, wanted),
                )
                for kind, wanted in manifests
            ),
        ]

    async def _write_kind(
        self, booster: ModelBooster, kind: kinds.Kind[ObjectWithSpec], wanted: Json | None
    ) -> Outcome:
        """Leaves the model with the wanted child of this kind, if any, and with no other."""
        if kind is not kinds.MODEL_SERVING:
            self.holds_traffic = self._must_hold_traffic(booster)
            if self.holds_traffic and self._caches.owned(kind, booster):
                return Outcome.UNCHANGED
        name = wanted["metadata"]["name"] if wanted else None
        outcome = await self._writer.write(booster, kind, wanted) if wanted else Outcome.UNCHANGED
        serving = self._caches.running(booster).get(self.desired.model.child_name)
        # After a backend's rename, the former model runs until the new one can have pods.
        if kind is not kinds.MODEL_SERVING or (serving and _can_have_pods(serving)):
            await self._writer.delete_others(booster, kind, name)
        if kind is kinds.MODEL_SERVING:
            self.serving_is_behind &= outcome is Outcome.WAITING
        return outcome

    def _must_hold_traffic(self, booster: ModelBooster) -> bool:
        caches, children = self._caches, self.desired.children
        if not (running := caches.running(booster)):
            return False
        new_pods_serve = _new_pods_serve(self.desired.model.child_name, running)
        wanted = {kinds.SERVICE: children.service, kinds.MODEL_SERVER: children.server}
        return (self.serving_is_behind or not new_pods_serve) and any(
            drift.moves_traffic(manifest, child)
            for kind, manifest in wanted.items()
            for child in caches.owned(kind, booster)
            if child.controller
        )


def _can_have_pods(serving: ModelServing) -> bool:
    """Serving has tried its pods, and at most a full quota stands in their way."""
    available = serving.status.condition(AVAILABLE)
    if available is None or not _is_accepted(serving):
        return False
    if available.reason != Reason.CREATION_FAILED:
        return True
    stored = read_stored(available, serving.status.failure)
    if stored is None or stored.failure.cause != "QuotaExceeded":
        return False
    return not never_fits(stored.failure.evidence)


def _new_pods_serve(name: str, running: Mapping[str, ModelServing]) -> bool:
    """The newest revision of the ModelServing `name` serves, or no former pod is left."""
    serving = running.get(name)
    if serving is None or len(running) > 1 or not _is_accepted(serving):
        return False
    status = serving.status
    ready = {role.latest_ready_revision for role in status.components.values() if role.replicas}
    return status.current_revision == status.update_revision or ready == {status.update_revision}


def _is_accepted(serving: ModelServing) -> bool:
    available = serving.status.condition(AVAILABLE)
    return (
        available is not None
        and serving.status.observed_generation == serving.metadata.generation
        and available.reason != Reason.INVALID_SPEC
    )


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
