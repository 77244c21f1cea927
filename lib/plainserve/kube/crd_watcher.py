"""Follows a CRD as it is installed, changed or removed while we run."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec

from plainserve.api.kinds import Kind
from plainserve.api.meta import Object, Record
from plainserve.kube.client import Client
from plainserve.kube.informer import Informer

T = TypeVar("T", bound=Object)
R = TypeVar("R", bound=Record)


class _Schema(Record, frozen=True):
    """Only what decides which fields are kept, since Kthena's schemas run to a megabyte."""

    properties: "dict[str, _Schema]" = msgspec.field(default_factory=dict)
    items: "_Schema | None" = None
    additional_properties: "_Schema | bool" = False
    open_ended: bool = msgspec.field(default=False, name="x-kubernetes-preserve-unknown-fields")

    def field(self, name: str) -> "_Schema | None":
        """None for a field that the API server drops."""
        if name in self.properties:
            return self.properties[name]
        if isinstance(self.additional_properties, _Schema):
            return self.additional_properties
        return _ANYTHING if self.open_ended or self.additional_properties else None

    def prune(self, value: object) -> object:
        if isinstance(value, dict):
            kept = ((name, schema) for name in value if (schema := self.field(name)))
            return {name: schema.prune(value[name]) for name, schema in kept}
        if isinstance(value, list | tuple) and self.items:
            return [self.items.prune(item) for item in value]
        return value


_ANYTHING = _Schema(open_ended=True)


class _Validation(Record, frozen=True):
    root: _Schema = msgspec.field(default_factory=_Schema, name="openAPIV3Schema")


class _Version(Record, frozen=True):
    name: str
    served: bool = False
    schema: _Validation = msgspec.field(default_factory=_Validation)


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
        schema = self._section(section)
        return schema is not None and schema.field(field) is not None

    def prune_status(self, status: R) -> R:
        """The status as the API server would store it.

        Kthena's CRDs and our older ones drop some fields, so writing those would never end.
        """
        schema = self._section("status") or _ANYTHING
        return msgspec.convert(schema.prune(msgspec.to_builtins(status)), type(status))

    def _section(self, name: str) -> _Schema | None:
        version = self._version()
        return version.schema.root.field(name) if version else None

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
