"""Every rule for a ModelBooster. What passes them yields children that the API server takes."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from plainserve.api import names
from plainserve.api.meta import Json, Object
from plainserve.api.schema import booster as schema
from plainserve.engines import ENGINES, checks
from plainserve.engines.config import EngineConfig
from plainserve.engines.engine import Engine, Worker
from plainserve.validation import formats, rollout, structure
from plainserve.validation.containers import check_env, check_env_from, check_resources
from plainserve.validation.pod_template import check_affinity, check_tolerations
from plainserve.validation.violation import InvalidSpecError, Path, Violation, quoted
from plainserve_booster.conversion import naming, pod_checks, runtime_sidecar, unheeded
from plainserve_booster.conversion.model import (
    BACKEND,
    DISAGGREGATED,
    ROLES,
    Images,
    Model,
    worker_of,
)
from plainserve_booster.conversion.uri_checks import check_uris

_NAME: Path = ("metadata", "name")
_WORKERS: Path = (*BACKEND, "workers")


def read_model(owner: Object, raw: Json, images: Images, running: Collection[str] = ()) -> Model:
    """Raises InvalidSpecError with every violation. `running` names the model's ModelServings."""
    structure.refuse_deep(raw, ("spec",))
    spec = structure.with_defaults(raw, schema.SPEC)
    found = list(structure.check(spec, schema.SPEC, ("spec",)))
    backend = structure.without(spec, found, ("spec",)).get("backend") or {}
    disaggregated = backend.get("type") == DISAGGREGATED
    # With a mistake in the type, the workers are still checked, as those of the commonest engine.
    engine = ENGINES.get(backend.get("type") or "", ENGINES["vLLM"])
    workers = [
        _with_long_names(engine, worker_of(worker, path, disaggregated=disaggregated))
        for worker, path in formats.items(backend.get("workers"), _WORKERS)
    ]
    found += _check_name(owner.name)
    found += _check_backend(backend)
    found += check_uris(backend)
    if images.runtime and engine.has_runtime_sidecar:
        found += _check_runtime_port(backend, workers)
    in_role_order = sorted(workers, key=lambda worker: worker.role == "decode")
    found += _check_worker_types(engine, backend, in_role_order)
    for worker in workers:
        found += _check_worker(engine, worker)
    if found:
        raise InvalidSpecError(found)
    name = naming.serving_name(owner.name, backend, workers, running)
    model = Model(owner.name, spec, in_role_order, name)
    found += pod_checks.check_merged(owner, model, images)
    found += unheeded.check_settings(model, images)
    found += _check_running_name(model) if name in running else ()
    if found:
        raise InvalidSpecError(found)
    return model


def _with_long_names(engine: Engine, worker: Worker) -> Worker:
    if not worker.config.values:
        return worker
    return replace(worker, config=EngineConfig(worker.spec["config"], engine.long_names))


def _check_name(name: str) -> Iterator[Violation]:
    yield from formats.SERVICE_NAME.check(name, _NAME)
    if len(name) > names.MAX_LABEL_LENGTH:
        problem = f"must have at most {names.MAX_LABEL_LENGTH} characters, not {len(name)}"
        yield Violation(_NAME, f"{problem}, as it is the name of a Service and a label")


def _check_running_name(model: Model) -> Iterator[Violation]:
    """A name that was not cut, because it fitted then, may not fit larger counts."""
    backend, length = model.backend, len(model.child_name)
    if length > naming.longest_serving_name(backend, model.workers):
        fits_one = length <= naming.longest_serving_name(backend | {"replicas": 1}, model.workers)
        yield Violation(
            (*BACKEND, "replicas" if fits_one else "workers"),
            f"would make the names of this model's pods longer than {names.MAX_LABEL_LENGTH} "
            "characters; use lower counts, or another backend.name, which replaces all its pods",
        )


def _check_backend(backend: Json) -> Iterator[Violation]:
    for field in ("schedulerName", "runtimeClassName"):
        yield from formats.OBJECT_NAME.check(backend.get(field) or None, (*BACKEND, field))
    for index, glob in enumerate(backend.get("modelFiles") or ()):
        if glob is not None and (not glob.isprintable() or glob[:1] in ("", "/")):
            problem = "must be a pattern for paths within the model, such as *Q4_K_M*"
            yield Violation((*BACKEND, "modelFiles", index), f"{problem}, not {quoted(glob)}")
    if 0 < (backend.get("hangTimeoutSeconds") or 0) < schema.MIN_HANG_SECONDS:
        yield Violation((*BACKEND, "hangTimeoutSeconds"), schema.HANG_SECONDS_RULE)
    yield from check_env(backend.get("env"), (*BACKEND, "env"))
    yield from check_env_from(backend.get("envFrom"), (*BACKEND, "envFrom"))
    yield from rollout.check_rollout(backend.get("rolloutStrategy"), (*BACKEND, "rolloutStrategy"))
    yield from rollout.check_budget(backend.get("disruptionBudget"), (*BACKEND, "disruptionBudget"))


def _check_runtime_port(backend: Json, workers: Sequence[Worker]) -> Iterator[Violation]:
    """The sidecar shares the engine's network, so it needs a port of its own."""
    port = runtime_sidecar.DEFAULT_PORT
    for variable, path in formats.items(backend.get("env"), (*BACKEND, "env")):
        if variable.get("name") == "RUNTIME_PORT" and variable.get("value"):
            port = variable["value"]
            if not (re.fullmatch("[0-9]{1,5}", port) and 0 < int(port) < 2**16):
                problem = f"must be a port from 1 to 65535, not {quoted(port)}"
                yield Violation((*path, "value"), problem)
                return
    for worker in workers:
        if worker.config.port == int(port):
            problem = f"must not be {port}, the runtime sidecar's; change it, or RUNTIME_PORT"
            yield Violation((*worker.path, "config", "port"), problem)


def _check_worker_types(
    engine: Engine, backend: Json, workers: Sequence[Worker]
) -> Iterator[Violation]:
    if not backend.get("type") or not workers or len(workers) != len(backend["workers"]):
        return  # the schema has reported that
    disaggregated = backend["type"] == DISAGGREGATED
    types = ("prefill", "decode") if disaggregated else ("server",)
    strays = [worker for worker in workers if worker.role not in (ROLES[t] for t in types)]
    for worker in strays:
        if written := worker.spec.get("type"):
            problem = f"must be {' or '.join(types)} for {backend['type']}, not {quoted(written)}"
            yield Violation((*worker.path, "type"), problem)
    by_role = {worker.role: worker for worker in workers}
    if len(workers) != len(types) or (not strays and len(by_role) != len(types)):
        wanted = (
            "one prefill and one decode worker" if disaggregated else "one worker, of type server"
        )
        yield Violation(_WORKERS, f"a {backend['type']} backend takes exactly {wanted}")
    elif not strays:
        yield from engine.check_together(workers)


def _check_worker(engine: Engine, worker: Worker) -> Iterator[Violation]:
    spec, path = worker.spec, worker.path
    if spec.get("image", "") == "":
        yield Violation((*path, "image"), "is required: name the engine's image")
    yield from check_resources(spec.get("resources"), (*path, "resources"))
    yield from check_affinity(spec.get("affinity"), (*path, "affinity"))
    yield from check_tolerations(spec.get("tolerations"), (*path, "tolerations"))
    yield from checks.check_config(engine, worker)
    yield from pod_checks.check_patch(worker)
    pods_reported = "pods" in spec and spec["pods"] is None
    if not (pods_reported or pod_checks.patches_resources(worker)):
        limits = (spec.get("resources") or {}).get("limits") or {}
        yield from checks.check_devices(engine, worker, limits)
