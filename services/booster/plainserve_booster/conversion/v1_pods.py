"""The pod templates of the first release. Nothing here may change, and no new pod comes from it.

That release kept no record of what it made its templates from. Making them again is the one way
to tell whether a ModelServing that it wrote still matches its ModelBooster. Tests hold the result
to objects that it stored.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from plainserve.api.meta import Json
from plainserve.api.quantity import parse_quantity
from plainserve.engines.config import EngineConfig, as_text
from plainserve.engines.engine import Worker, from_pod, literal
from plainserve.engines.vllm import kv_transfer
from plainserve.engines.vllm.flags import flags
from plainserve_booster.conversion import overlay
from plainserve_booster.conversion.model import Images, Model
from plainserve_booster.conversion.storage import cache_volume, folder_of

BACKEND_TYPES = ("vLLM", "vLLMDisaggregated")

_DOWNLOADER = "ghcr.io/volcano-sh/downloader:v1.0.0"
_VLLM = ["vllm", "serve"]
_SIZES = ("tensor-parallel-size", "pipeline-parallel-size", "data-parallel-size")
_PIP_ARGUMENTS = {
    "nixl": "--upgrade --no-cache-dir nixl",
    "mooncake-transfer-engine": "mooncake-transfer-engine",
}
_RAY_PORT = 6379
_RAY_HEAD = (
    f"ray start --head --port={_RAY_PORT} --disable-usage-stats && python3 -c '"
    "import os, time, ray\n"
    'ray.init(address="auto")\n'
    'size = int(os.environ["GROUP_SIZE"])\n'
    'while sum(node["Alive"] for node in ray.nodes()) < size: time.sleep(2)'
    '\' && exec "$@"'
)
_RAY_WORKER = f'until ray start --block --address="$ENTRY_ADDRESS:{_RAY_PORT}"; do sleep 5; done'

_VERIFY_DOWNLOAD = """\
directory=$1
shift
has_model() { for file in "$directory"/*; do [ -e "$file" ] && return 0; done; return 1; }
has_model && exit 0
if [ -f kthena/downloader/app.py ]; then python kthena/downloader/app.py "$@"; fi
has_model && exit 0
printf 'The download left no model in %s\\n' "$directory" >&2
exit 1"""

_DRAIN = """\
import http.client, ssl, sys, time, urllib.request as web
https = web.HTTPSHandler(context=ssl._create_unverified_context())
opener = web.build_opener(web.ProxyHandler({}), https)
def requests():
    lines = opener.open(sys.argv[1], timeout=5).read().decode().splitlines()
    names = ("vllm:num_requests_running", "vllm:num_requests_waiting")
    return sum(float(line.split()[-1]) for line in lines if line.startswith(names))
try:
    requests()
    time.sleep(5)
    while requests(): time.sleep(5)
except (OSError, http.client.HTTPException):
    pass"""


def pod_template(
    model: Model, worker: Worker, images: Images, labels: Mapping[str, str], *, entry: bool
) -> Json:
    # That release passed the flags on as they were written.
    worker = replace(worker, config=EngineConfig(worker.spec.get("config")))
    backend, downloader = model.backend, f"{model.name}-model-downloader"
    source, mount_path = cache_volume(backend.get("cacheURI"))
    mount = {"name": f"{backend['name']}-weights", "mountPath": mount_path}
    directory = f"{mount_path}/{folder_of(backend['modelURI'])}"
    download = _container(model, downloader, images.chosen_downloader or _DOWNLOADER) | {
        "volumeMounts": [mount],
        "args": literal(["--source", backend["modelURI"], "--output-dir", directory]),
    }
    verify = download | {
        "name": "verify-downloader",
        "command": ["sh", "-c", _VERIFY_DOWNLOAD, "verify-download", *literal([directory])],
    }
    headless = f"{backend['name']}-vllm-worker"
    name = ("vllm" if model.disaggregated else "engine") if entry else headless
    engine = _container(model, name, worker.spec["image"], _engine_env(worker)) | {
        **_command(model, worker, directory, entry=entry),
        **_given(resources=worker.spec.get("resources")),
        "volumeMounts": [mount, {"name": "dshm", "mountPath": "/dev/shm"}],
        **(_server_fields(model, worker) if entry else {}),
    }
    sidecars = [_runtime(model, worker, images.runtime)] if entry and images.runtime else []
    spec = {
        "initContainers": [download, verify],
        "containers": [*sidecars, engine],
        "volumes": [
            {"name": mount["name"], **source},
            {"name": "dshm", "emptyDir": {"medium": "Memory"}},
        ],
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 300,
        **_given(runtimeClassName=backend.get("runtimeClassName")),
        **_given(affinity=worker.spec.get("affinity"), tolerations=worker.spec.get("tolerations")),
    }
    aliases: dict[str, Sequence[str]] = {
        headless: [] if entry else [name],
        **dict.fromkeys(("engine", "vllm"), (name,)),
        **dict.fromkeys(("downloader", downloader), (downloader, "verify-downloader")),
        **({"runtime": []} if images.runtime and not entry else {}),
    }
    patch = overlay.for_pod(worker.spec.get("podTemplate", {}), aliases, "" if entry else headless)
    return overlay.merge(
        overlay.merge({"spec": spec}, patch), {"metadata": {"labels": dict(labels)}}
    )


def _given(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}


def _container(model: Model, name: str, image: str, own_env: Sequence[Json] = ()) -> Json:
    theirs = model.backend.get("env", [])
    overridden = {variable["name"] for variable in theirs}
    env = [variable for variable in own_env if variable["name"] not in overridden] + theirs
    return {
        "name": name,
        "image": image,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        **_given(env=env, envFrom=model.backend.get("envFrom")),
    }


def _command(model: Model, worker: Worker, directory: str, *, entry: bool) -> Json:
    values, spans_pods = dict(worker.config.values), worker.pods > 1
    ray = spans_pods and values.get("distributed-executor-backend") == "ray"
    if ray and not entry:
        return {"command": ["sh", "-c", _RAY_WORKER]}
    if not worker.config.first_text("served-model-name"):
        values["served-model-name"] = model.served_name
    if spans_pods and not any(size in values for size in _SIZES):
        values["pipeline-parallel-size"] = worker.pods
    if not entry:
        values.pop("api-server-count", None)
    arguments = literal([as_text(values.pop("model", directory)), *flags(values)])
    if ray:
        return {"command": ["sh", "-c", _RAY_HEAD, "ray-head", *_VLLM], "args": arguments}
    if spans_pods:
        arguments += ["--nnodes", str(worker.pods), "--master-addr", "$(ENTRY_ADDRESS)"]
        arguments += ["--node-rank", *(["0"] if entry else ["$(WORKER_INDEX)", "--headless"])]
    skip = model.variables.get("KTHENA_SKIP_ENGINE_DEPENDENCY_INSTALL", "").lower()
    limits = (w.spec.get("resources", {}).get("limits", {}) for w in model.workers)
    on_nvidia = any(parse_quantity(limit.get("nvidia.com/gpu")) for limit in limits)
    connector = kv_transfer.connector(worker) if model.disaggregated else None
    if connector and connector.package and on_nvidia and skip not in ("1", "t", "true"):
        script = f'pip install {_PIP_ARGUMENTS[connector.package]} && exec "$@"'
        return {"command": ["sh", "-c", script, "install-connector", *_VLLM], "args": arguments}
    return {"command": [*_VLLM], "args": arguments}


def _scheme(worker: Worker) -> str:
    return "https" if worker.config.values.get("ssl-certfile") else "http"


def _local_url(worker: Worker) -> str:
    return f"{_scheme(worker)}://localhost:{worker.config.port}"


def _server_fields(model: Model, worker: Worker) -> Json:
    port = worker.config.port
    health = {"path": "/health", "port": port, "scheme": _scheme(worker).upper()}
    probe = {"httpGet": health, "timeoutSeconds": 5, "periodSeconds": 5, "failureThreshold": 3}
    drain = ["python3", "-c", _DRAIN, f"{_local_url(worker)}/metrics"]
    return {
        "ports": [{"containerPort": port, "protocol": "TCP"}],
        "startupProbe": probe | {"failureThreshold": 720},
        "readinessProbe": probe,
        "lifecycle": {"preStop": {"exec": {"command": drain}}},
    } | ({"livenessProbe": probe, "imagePullPolicy": "IfNotPresent"} if model.disaggregated else {})


def _engine_env(worker: Worker) -> list[Json]:
    def optional(name: str, kind: str, source: str) -> Json:
        return {"name": name, "valueFrom": {kind: {"name": source, "key": name, "optional": True}}}

    env = [
        from_pod("POD_NAME", "metadata.name"),
        from_pod("NAMESPACE", "metadata.namespace"),
        {"name": "VLLM_USE_V1", "value": "1"},
        optional("REDIS_HOST", "configMapKeyRef", "redis-config"),
        optional("REDIS_PORT", "configMapKeyRef", "redis-config"),
        optional("REDIS_PASSWORD", "secretKeyRef", "redis-secret"),
    ]
    if worker.role in ("prefill", "decode"):
        env.append({"name": "HF_HUB_OFFLINE", "value": "1"})
    if worker.role == "prefill":
        env.append(from_pod("HCCL_IF_IP", "status.podIP"))
    if worker.role == "decode":
        env += [
            {"name": f"{library}_SOCKET_IFNAME", "value": "eth0"}
            for library in ("GLOO", "TP", "HCCL")
        ]
    return env


def _runtime(model: Model, worker: Worker, image: str) -> Json:
    port = int(model.variables.get("RUNTIME_PORT", "8100"))
    settings = [
        *("--port", str(port)),
        *("--engine", model.backend["type"].lower()),
        *(
            "--engine-base-url",
            model.variables.get("RUNTIME_URL", _local_url(worker)),
        ),
        *("--engine-metrics-path", model.variables.get("RUNTIME_METRICS_PATH", "/metrics")),
    ]
    container = _container(model, "runtime", image, _engine_env(worker)) | {
        "args": [
            *literal(settings),
            "--pod",
            "$(POD_NAME).$(NAMESPACE)",
            "--model",
            model.name,
        ],
        "ports": [{"containerPort": port, "protocol": "TCP"}],
    }
    if not model.disaggregated:
        health = {"httpGet": {"path": "/health", "port": port}}
        container["readinessProbe"] = health | {"initialDelaySeconds": 5, "periodSeconds": 10}
    return container
