"""Follows a CRD as it is installed, changed or removed while we run."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec

from plainserve.api.kinds import Kind
from plainserve.api.meta import Object, Record
from plainserve.api.status import ModelStatus, Status
from plainserve.kube.client import Client
from plainserve.kube.informer import Informer

T = TypeVar("T", bound=Object)


class _Section(Record, frozen=True):
    # Only the names are wanted, and Kthena's schemas run to a megabyte.
    properties: "dict[str, _Section]" = msgspec.field(default_factory=dict)
    open_ended: bool = msgspec.field(default=False, name="x-kubernetes-preserve-unknown-fields")


class _Root(Record, frozen=True):
    properties: dict[str, _Section] = msgspec.field(default_factory=dict)


class _Schema(Record, frozen=True):
    root: _Root = msgspec.field(default_factory=_Root, name="openAPIV3Schema")


class _Version(Record, frozen=True):
    name: str
    served: bool = False
    schema: _Schema = msgspec.field(default_factory=_Schema)


class _Spec(Record, frozen=True):
    versions: tuple[_Version, ...] = ()


class _Status(Record, frozen=True):
    conditions: list[dict[str, object]] | None = None


class _Crd(Object, frozen=True):
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)

    @property
    def established(self) -> bool:
        conditions = self.status.conditions or ()
        return any((c["type"], c["status"]) == ("Established", "True") for c in conditions)


S = TypeVar("S", bound=Status)

_FAILURE_SUMMARY = ("modelStatus", "lastFailureInfo", "summary")
_ROLLBACK = ("modelStatus", "rollback")
_OWN_FIELDS = (
    ("recent_failures", "recentFailures", ()),
    ("replicas", "replicas", None),
    ("label_selector", "labelSelector", ""),
    ("last_good_revision", "lastGoodRevision", ""),
)
_CRD = Kind(
    "apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", _Crd
)


class CrdWatcher:
    """Watches the CRD of one kind, and tells whether it is served and which fields it keeps."""

    def __init__(self, client: Client, kind: Kind[Object]) -> None:
        self._kind = kind
        self._informer = Informer(client, _CRD, fields=f"metadata.name={kind.crd_name}")
        self.synced = self._informer.synced

    async def run(self) -> None:
        await self._informer.run()

    async def catch_up(self) -> None:
        await self._informer.catch_up()

    def on_change(self, handler: Callable[[], None]) -> None:
        self._informer.store.on_change(lambda _old, _new: handler())

    @property
    def served(self) -> bool:
        return self._version() is not None

    def has_field(self, section: str, field: str) -> bool:
        """Whether the schema keeps a field directly under `spec` or `status`."""
        return self._has_path(section, field)

    def _has_path(self, section: str, *path: str) -> bool:
        version = self._version()
        schema = version.schema.root.properties.get(section) if version else None
        for name in path:
            if schema is None or schema.open_ended:
                break
            schema = schema.properties.get(name)
        return schema is not None

    def prune_status(self, status: S) -> S:
        """The status as the API server would store it. Kthena's CRDs prune the common status."""
        replace, model = msgspec.structs.replace, status.model_status
        unset = {
            attribute: empty
            for attribute, field, empty in _OWN_FIELDS
            if getattr(status, attribute, empty) != empty and not self.has_field("status", field)
        }
        status = replace(status, **unset)
        if self.has_field("status", "modelStatus"):
            return replace(status, model_status=model and self._without_newer_fields(model))
        return replace(status, url="", address=None, grpc_url="", components={}, model_status=None)

    def _without_newer_fields(self, model: ModelStatus) -> ModelStatus:
        """The first release's CRDs prune progress, rollbacks and the parts of a message."""
        replace, info = msgspec.structs.replace, model.last_failure_info
        if model.progress and not self._has_path("status", "modelStatus", "progress"):
            model = replace(model, progress=None)
        if model.rollback and not self._has_path("status", *_ROLLBACK):
            model = replace(model, rollback=None)
        if info is None or self._has_path("status", *_FAILURE_SUMMARY):
            return model
        info = replace(info, summary="", evidence="", violations=(), unlisted_violations=0)
        return replace(model, last_failure_info=info)

    def _version(self) -> _Version | None:
        crd = self._informer.store.get(("", self._kind.crd_name))
        if crd is None or crd.terminating or not crd.established:
            return None
        wanted = self._kind.api_version.partition("/")[2]
        return next((v for v in crd.spec.versions if v.name == wanted and v.served), None)


class OptionalInformer(Generic[T]):
    """An informer for a kind whose CRD may be absent. It runs only while the CRD is served."""

    def __init__(self, client: Client, informer: Informer[T]) -> None:
        self.kind = informer.kind
        self.store = informer.store
        self.definition = CrdWatcher(client, informer.kind)
        self.synced = asyncio.Event()
        self.served = False
        """The CRD is served, and the store holds its objects."""
        self._informer = informer
        self._handlers: list[Callable[[], None]] = []
        self._changed = asyncio.Event()
        self.definition.on_change(self._changed.set)

    def on_definition_change(self, handler: Callable[[], None]) -> None:
        self._handlers.append(handler)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.definition.run())
            await self.definition.synced.wait()
            while True:
                self._changed.clear()
                if self.definition.served:
                    await self._follow(tasks)
                else:
                    self._announce(served=False)
                    self.store.clear()
                    await self._changed.wait()

    async def catch_up(self) -> None:
        # If the CRD goes meanwhile, the informer stops and would never answer.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(5):
                await asyncio.gather(
                    self.definition.catch_up(),
                    *([self._informer.catch_up()] if self.served else []),
                )

    async def _follow(self, tasks: asyncio.TaskGroup) -> None:
        self._informer.synced.clear()
        watching = tasks.create_task(self._informer.run())
        announcing = tasks.create_task(self._announce_when_listed())
        await self._changed.wait()
        watching.cancel()
        announcing.cancel()

    async def _announce_when_listed(self) -> None:
        await self._informer.synced.wait()
        self._announce(served=True)

    def _announce(self, *, served: bool) -> None:
        self.served = served
        self.synced.set()
        for handler in self._handlers:
            handler()
