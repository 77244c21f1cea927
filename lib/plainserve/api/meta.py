"""The metadata that every Kubernetes object has, cut down to the fields that we read."""

from datetime import UTC, datetime, timedelta
from typing import Any, TypeAlias

import msgspec

from plainserve.api import decoding

Json: TypeAlias = dict[str, Any]
Key: TypeAlias = tuple[str, str]
"""A namespace and a name."""

EPOCH = datetime.fromtimestamp(0, UTC)

_STUCK_AFTER = timedelta(seconds=30)


class Record(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel", gc=False):
    """An immutable value with Kubernetes' field spelling. Unknown fields are skipped."""


class OwnerReference(Record, frozen=True):
    kind: str
    name: str
    uid: str
    controller: bool = False
    api_version: str = ""
    block_owner_deletion: bool = False


class ObjectMeta(Record, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime = EPOCH
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    annotations: dict[str, str] = msgspec.field(default_factory=dict)
    owner_references: tuple[OwnerReference, ...] = ()
    finalizers: tuple[str, ...] = ()


class Object(Record, frozen=True):
    metadata: ObjectMeta

    def __post_init__(self) -> None:
        # It repeats the whole manifest, and would double the size of a cached object.
        self.metadata.annotations.pop("kubectl.kubernetes.io/last-applied-configuration", None)

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def key(self) -> Key:
        return self.metadata.namespace, self.metadata.name

    @property
    def version(self) -> int:
        return version_number(self.metadata.resource_version)

    @property
    def terminating(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def held_by(self) -> list[str]:
        """Its finalizers, but for the garbage collector's own."""
        return [f for f in self.metadata.finalizers if f not in ("orphan", "foregroundDeletion")]

    @property
    def stuck_at(self) -> datetime | None:
        """When its deletion counts as one that does not finish."""
        deadline = self.metadata.deletion_timestamp
        return deadline and deadline + _STUCK_AFTER

    @property
    def controller(self) -> OwnerReference | None:
        for reference in self.metadata.owner_references:
            if reference.controller:
                return reference
        return None

    def is_controlled_by(self, uid: str) -> bool:
        controller = self.controller
        return controller is not None and controller.uid == uid


class ObjectWithSpec(Object, frozen=True):
    """An object whose spec stays undecoded, as most events change only the status.

    It also means that a malformed spec can be reported instead of failing the decoder.
    """

    raw_spec: msgspec.Raw = msgspec.field(default=msgspec.Raw(b"{}"), name="spec")

    def __post_init__(self) -> None:
        Object.__post_init__(self)
        msgspec.structs.force_setattr(self, "raw_spec", decoding.own_copy(self.raw_spec))

    def decode_spec(self) -> Json:
        spec: Json = msgspec.json.decode(self.raw_spec)
        return spec


def version_number(resource_version: str) -> int:
    """Orders the resource versions of one resource type. Kubernetes issues rising decimals."""
    return int(resource_version) if resource_version.isdecimal() else 0


def controller_reference(api_version: str, kind: str, owner: Object, *, block: bool = True) -> Json:
    reference: Json = {
        "apiVersion": api_version,
        "kind": kind,
        "name": owner.name,
        "uid": owner.uid,
        "controller": True,
    }
    return reference | {"blockOwnerDeletion": True} if block else reference


def adoption(child: Object, reference: Json) -> Json:
    """The metadata of a patch that gives an ownerless child a controller, and keeps its other
    owners. It fails if the child has changed, as another may have adopted it."""
    others = [owner for owner in child.metadata.owner_references if owner.uid != reference["uid"]]
    return {
        "ownerReferences": [*msgspec.to_builtins(others), reference],
        "resourceVersion": child.metadata.resource_version,
    }


def utc_now() -> datetime:
    return datetime.now(UTC)


def whole_seconds(time: datetime) -> datetime:
    """A time as the API server stores it."""
    return time.replace(microsecond=0)


def timestamp(time: datetime) -> str:
    """A time in UTC as the API server writes it."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ")
