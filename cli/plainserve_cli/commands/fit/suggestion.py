"""Writes changes as lines of a manifest, and a whole manifest for a model that has none."""

import glob
import re
from collections.abc import Sequence
from fractions import Fraction

import yaml

from plainserve.api import kinds
from plainserve.api.meta import Json
from plainserve.api.quantity import format_quantity
from plainserve_cli.commands.fit.estimate.changes import Change
from plainserve_cli.commands.fit.estimate.engines.vllm_versions import NEWEST
from plainserve_cli.commands.fit.gpus.table import Gpu
from plainserve_cli.commands.fit.questions import Question

_VERSION = f"v{NEWEST[0]}.{NEWEST[1]}.0"
_VLLM_IMAGES = {
    "nvidia.com/gpu": f"docker.io/vllm/vllm-openai:{_VERSION}",
    "amd.com/gpu": f"docker.io/vllm/vllm-openai-rocm:{_VERSION}",
}
_LLAMA_CPP_IMAGE = "ghcr.io/ggml-org/llama.cpp:server{}-b9265"
_USUAL_QUANTISATION = "q4_k_m"
_LONGEST_NAME = 40


def as_lines(fields: Json) -> list[str]:
    return yaml.safe_dump(fields, sort_keys=False).splitlines()


def worker_fields(change: Change, question: Question, gpu: Gpu | None) -> Json:
    """Only those that change."""
    deployment, limits = question.deployment, dict[str, object]()
    if gpu and change.gpus and change.gpus != deployment.gpus:
        limits[deployment.gpu_resource or gpu.resource] = change.gpus
    # Kubernetes wants a request for GPUs to equal their limit.
    requests = {name: count for name, count in limits.items() if name in question.requests}
    if change.memory_limit:
        limits["memory"] = format_quantity(Fraction(change.memory_limit))
    config = {k: v for k, v in change.config.items() if v != deployment.config.get(k)}
    resources = _given(limits=limits, requests=requests)
    return _given(pods=change.pods, resources=resources, config=config)


def first_manifest(uri: str, gguf_files: Sequence[str], gpu: Gpu | None) -> Json:
    """With the engine's defaults, on one GPU. llama.cpp serves GGUF, and also without a GPU."""
    limits: Json = {gpu.resource: 1} if gpu else {}
    backend: Json = {"type": "LlamaCpp" if gguf_files else "vLLM", "modelURI": uri}
    image = _VLLM_IMAGES.get(gpu.resource if gpu else "", _VLLM_IMAGES["nvidia.com/gpu"])
    if gguf_files:
        usual = (file for file in gguf_files if _USUAL_QUANTISATION in file.lower())
        backend["modelFiles"] = [glob.escape(next(usual, gguf_files[0]))]
        build = "" if gpu is None else "-rocm" if gpu.resource.startswith("amd") else "-cuda"
        image = _LLAMA_CPP_IMAGE.format(build)
    # On the CPU it gets a memory limit, which llama.cpp's 8 GiB of earlier prompts would outgrow.
    config = {} if gpu else {"cache-ram": 0}
    worker = {"image": image, **_given(resources=_given(limits=limits), config=config)}
    backend["workers"] = [worker]
    return kinds.MODEL_BOOSTER.manifest({"name": _name_for(uri)}, spec={"backend": backend})


def with_worker_fields(manifest: Json, fields: Json) -> Json:
    """For a manifest from `first_manifest`, whose worker has nothing that must be merged."""
    backend = manifest["spec"]["backend"]
    return manifest | {"spec": {"backend": backend | {"workers": [backend["workers"][0] | fields]}}}


def _name_for(uri: str) -> str:
    name = re.sub("[^a-z0-9]+", "-", uri.rstrip("/").rpartition("/")[2].lower()).strip("-")
    return (name if name[:1].isalpha() else f"model-{name}")[:_LONGEST_NAME].rstrip("-")


def _given(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}
