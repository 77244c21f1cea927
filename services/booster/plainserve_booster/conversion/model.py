"""A valid ModelBooster spec, with its defaults filled in."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from plainserve.api.meta import Json
from plainserve.engines import ENGINES
from plainserve.engines.config import EngineConfig
from plainserve.engines.engine import Engine, Worker
from plainserve.validation.violation import Path
from plainserve_booster.conversion.images import Images as Images
from plainserve_booster.conversion.storage import Storage, storage_of

BACKEND: Path = ("spec", "backend")
DISAGGREGATED = "vLLMDisaggregated"
ROLES = {"server": "leader", "prefill": "prefill", "decode": "decode"}


def worker_of(spec: Json, path: Path, *, disaggregated: bool) -> Worker:
    """Also takes a spec whose faulty values have been set to None."""
    config, replicas = spec.get("config"), spec.get("replicas")
    return Worker(
        spec,
        path,
        role=ROLES.get((spec.get("type") or "").lower(), ""),
        replicas=1 if replicas is None else replicas,
        # As in Kthena, a prefill or decode engine is always one pod.
        pods=1 if disaggregated else spec.get("pods") or 1,
        config=EngineConfig(config if isinstance(config, dict) else None),
    )


@dataclass(frozen=True)
class Model:
    """What the conversion reads a ModelBooster through."""

    name: str
    """The ModelBooster's metadata.name."""
    spec: Json
    workers: Sequence[Worker]
    """In role order: the server, or prefill and then decode."""
    child_name: str
    """Of the ModelServing and the ModelServer."""

    @property
    def backend(self) -> Json:
        backend: Json = self.spec["backend"]
        return backend

    @property
    def engine(self) -> Engine:
        return ENGINES[self.backend["type"]]

    @property
    def disaggregated(self) -> bool:
        return bool(self.backend["type"] == DISAGGREGATED)

    @property
    def public_name(self) -> str:
        return str(self.spec.get("name") or self.name)

    @property
    def served_name(self) -> str:
        named = (self.engine.served_name(worker.config) for worker in reversed(self.workers))
        return next(filter(None, named), self.public_name)

    @cached_property
    def storage(self) -> Storage:
        return storage_of(self.backend)

    @property
    def variables(self) -> dict[str, str]:
        """Those of backend.env that have a literal value."""
        env = self.backend.get("env", ())
        return {item["name"]: item["value"] for item in env if item.get("value")}
