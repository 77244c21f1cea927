"""Kthena's runtime sidecar, which an entry pod gets when the booster has --runtime-image."""

from collections.abc import Sequence

from plainserve.api.meta import Json
from plainserve.engines.engine import Worker, literal
from plainserve_booster.conversion import containers
from plainserve_booster.conversion.model import Model

NAME = "runtime"
DEFAULT_PORT = "8100"


def container(model: Model, worker: Worker, image: str, env: Sequence[Json]) -> Json:
    variables, engine = model.variables, model.engine.endpoint(worker.config)
    port = int(variables.get("RUNTIME_PORT", DEFAULT_PORT))
    engine_url = variables.get("RUNTIME_URL", f"{engine.scheme}://localhost:{engine.port}")
    settings = [
        *("--port", str(port)),
        *("--engine", model.backend["type"].lower()),
        *("--engine-base-url", engine_url),
        *("--engine-metrics-path", variables.get("RUNTIME_METRICS_PATH", "/metrics")),
    ]
    sidecar = containers.container(model, NAME, image, env) | {
        "args": [*literal(settings), "--pod", "$(POD_NAME).$(NAMESPACE)", "--model", model.name],
        "ports": [{"containerPort": port, "protocol": "TCP"}],
        "resources": containers.small_requests(containers.patch_for(worker, NAME)),
    }
    if not model.disaggregated:
        health = {"httpGet": {"path": "/health", "port": port}}
        sidecar["readinessProbe"] = health | {"initialDelaySeconds": 5, "periodSeconds": 10}
    return sidecar
