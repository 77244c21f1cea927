"""Refuses the settings of a ModelBooster that its pods would not obey, or could not serve with."""

from collections.abc import Iterator
from dataclasses import replace

from plainserve.api.meta import Json
from plainserve.engines.engine import Worker
from plainserve.validation.violation import Violation, quoted
from plainserve_booster.conversion import containers, init_containers, runtime_sidecar
from plainserve_booster.conversion.model import BACKEND, Images, Model

# The booster reads these for the probes and the Service, also where the engine does not get them.
_FOR_THE_POD = ("port", "ssl-certfile", "ssl-cert-file", "api-prefix", "api-key", "revision")


def check_settings(model: Model, images: Images) -> Iterator[Violation]:
    yield from _check_model_files(model, images)
    own_probes = ("livenessProbe" in containers.engine_patch(model, w) for w in model.workers)
    if model.backend.get("hangTimeoutSeconds") and all(own_probes):
        problem = "does nothing, because the livenessProbe in podTemplate replaces the hang check"
        yield Violation((*BACKEND, "hangTimeoutSeconds"), f"{problem}; remove one of them")
    for worker in model.workers:
        if (worker.spec.get("pods") or 1) != worker.pods:
            problem = "must be 1, since a prefill or decode engine runs in one pod"
            yield Violation((*worker.path, "pods"), f"{problem}; for more copies, raise replicas")
        yield from _check_host(model, worker, images)
        yield from _check_replaced_arguments(model, worker)
        yield from _check_gguf(model, worker)


def check_labels(worker: Worker, template: Json) -> Iterator[Violation]:
    """`template` is the merged one, in which the labels that the Service selects by are ours."""
    written = (worker.spec.get("podTemplate", {}).get("metadata") or {}).get("labels") or {}
    for key, value in written.items():
        if template["metadata"]["labels"].get(key) != value:
            path = (*worker.path, "podTemplate", "metadata", "labels", key)
            yield Violation(path, "is set by the booster; remove it")


def _check_model_files(model: Model, images: Images) -> Iterator[Violation]:
    if not model.backend.get("modelFiles") or model.engine.picks_model_files:
        return
    # Without a helper image, as in `render` by default, the cluster's downloader is not known.
    known = replace(images, helper=images.helper or "unknown")
    if not model.storage.downloads:
        reason = f"nothing is downloaded, and {model.engine.title} gets the whole folder"
    elif not all(_has_our_downloader(model, w, known) for w in model.workers):
        reason = "only plainserve's own downloader can choose files, and this model uses another"
    else:
        return
    yield Violation((*BACKEND, "modelFiles"), f"does nothing, because {reason}; remove it")


def _has_our_downloader(model: Model, worker: Worker, images: Images) -> bool:
    steps = init_containers.download_steps(model, worker, images)
    return any(step.get("command") == ["plainserve-download"] for step in steps)


def _check_host(model: Model, worker: Worker, images: Images) -> Iterator[Violation]:
    if _may_have_proxy(model, worker):
        return
    config = worker.config
    only_ipv4 = images.ipv6 and config.first_text("host") == "0.0.0.0"
    if flag := "host" if only_ipv4 else model.engine.local_only_flag(config):
        problem = "must be left out: the probes and the Service use the pod's address, and cannot"
        yield Violation(worker.path_of(flag), f"{problem} reach {quoted(config.values[flag])}")


def _may_have_proxy(model: Model, worker: Worker) -> bool:
    """A container of the user's takes the engine's port, or the probes have been sent elsewhere."""
    spec, engine = containers.patched_spec(worker), containers.engine_patch(model, worker)
    ours = ("engine", "vllm", containers.engine_name(model, entry=False), runtime_sidecar.NAME)
    sidecars = [c for c in spec.get("containers") or () if c["name"] not in ours]
    sidecars += [c for c in spec.get("initContainers") or () if c.get("restartPolicy")]
    ports = [port["containerPort"] for c in sidecars for port in c.get("ports") or ()]
    own_probes = {"startupProbe", "readinessProbe"} <= engine.keys()
    return worker.config.port in ports or bool(sidecars and own_probes)


def _check_replaced_arguments(model: Model, worker: Worker) -> Iterator[Violation]:
    if "args" not in containers.engine_patch(model, worker):
        return
    kept = (*_FOR_THE_POD, *model.engine.flags_we_read(worker.config), "kv-transfer-config")
    for flag in worker.config.values:
        if flag.partition(".")[0] not in kept:
            problem = "does nothing, because podTemplate replaces the engine's args"
            yield Violation(worker.path_of(flag), f"{problem}; move it there, or remove those")


def _check_gguf(model: Model, worker: Worker) -> Iterator[Violation]:
    """No vLLM loads GGUF from a folder, with or without its plugin for that format."""
    config = worker.config
    gets_folder = model.storage.downloads and "model" not in config.values
    if (
        model.engine.needs_gguf_plugin
        and gets_folder
        and config.first_text("load-format") == "gguf"
    ):
        problem = "must not be gguf, which vLLM cannot load from the model's folder"
        yield Violation(worker.path_of("load-format"), f"{problem}; use backend.type LlamaCpp")
