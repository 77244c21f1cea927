"""The resource types that plainserve reads or writes, and where the API server keeps them."""

from dataclasses import dataclass
from typing import Generic, TypeVar
from urllib.parse import quote

import msgspec

from plainserve.api import decoding
from plainserve.api.meta import Json, Object, ObjectWithSpec
from plainserve.api.pod import Pod
from plainserve.api.status import BoosterStatus, ServingStatus

WORKLOAD_GROUP = "workload.serving.volcano.sh"

T_co = TypeVar("T_co", bound=Object, covariant=True)


class ModelServing(ObjectWithSpec, frozen=True):
    status: ServingStatus = msgspec.field(default_factory=ServingStatus)


class ModelBooster(ObjectWithSpec, frozen=True):
    status: BoosterStatus = msgspec.field(default_factory=BoosterStatus)


class ControllerRevision(Object, frozen=True):
    data: msgspec.Raw = msgspec.Raw(b"{}")

    def __post_init__(self) -> None:
        Object.__post_init__(self)
        msgspec.structs.force_setattr(self, "data", decoding.own_copy(self.data))


@dataclass(frozen=True)
class Kind(Generic[T_co]):
    api_version: str
    name: str
    plural: str
    record: type[T_co]

    @property
    def crd_name(self) -> str:
        return f"{self.plural}.{self.api_version.partition('/')[0]}"

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        parts = ["/apis" if "/" in self.api_version else "/api", self.api_version]
        if namespace:
            parts += ["namespaces", quote(namespace, safe="")]
        parts += [self.plural, quote(name, safe=""), subresource]
        return "/".join(part for part in parts if part)

    def manifest(self, metadata: Json, **fields: object) -> Json:
        return {"apiVersion": self.api_version, "kind": self.name, "metadata": metadata, **fields}


POD = Kind("v1", "Pod", "pods", Pod)
SERVICE = Kind("v1", "Service", "services", ObjectWithSpec)
EVENT = Kind("v1", "Event", "events", Object)
CONTROLLER_REVISION = Kind(
    "apps/v1", "ControllerRevision", "controllerrevisions", ControllerRevision
)
DISRUPTION_BUDGET = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", ObjectWithSpec)
MODEL_SERVING = Kind(f"{WORKLOAD_GROUP}/v1alpha1", "ModelServing", "modelservings", ModelServing)
MODEL_BOOSTER = Kind(f"{WORKLOAD_GROUP}/v1alpha1", "ModelBooster", "modelboosters", ModelBooster)
POD_GROUP = Kind("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups", ObjectWithSpec)
MODEL_SERVER = Kind(
    "networking.serving.volcano.sh/v1alpha1", "ModelServer", "modelservers", ObjectWithSpec
)
MODEL_ROUTE = Kind(
    "networking.serving.volcano.sh/v1alpha1", "ModelRoute", "modelroutes", ObjectWithSpec
)
