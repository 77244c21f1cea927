"""Deployment, StatefulSet and LeaderWorkerSet, cut down to the fields that `why` reads."""

import msgspec

from plainserve.api.kinds import Kind
from plainserve.api.meta import Object, Record
from plainserve.api.status import Status


class _Selector(Record, frozen=True):
    match_labels: dict[str, str] = msgspec.field(default_factory=dict)


class _RollingUpdate(Record, frozen=True):
    partition: int = 0


class _UpdateStrategy(Record, frozen=True):
    type: str = ""
    rolling_update: _RollingUpdate = _RollingUpdate()


class _GroupTemplate(Record, frozen=True):
    size: int = 1


class _Spec(Record, frozen=True):
    replicas: int = 1
    selector: _Selector = msgspec.field(default_factory=_Selector)
    paused: bool = False
    update_strategy: _UpdateStrategy = _UpdateStrategy()
    leader_worker_template: _GroupTemplate = _GroupTemplate()


class _Status(Status, frozen=True):
    replicas: int = 0
    ready_replicas: int = 0
    updated_replicas: int = 0
    current_revision: str = ""
    update_revision: str = ""


class Workload(Object, frozen=True):
    """Any of the three. A field that a kind lacks keeps its default."""

    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)


DEPLOYMENT = Kind("apps/v1", "Deployment", "deployments", Workload)
STATEFUL_SET = Kind("apps/v1", "StatefulSet", "statefulsets", Workload)
LEADER_WORKER_SET = Kind(
    "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets", Workload
)
