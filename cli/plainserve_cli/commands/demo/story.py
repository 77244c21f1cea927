"""What the demo does to its model, and how the simulated kubelet answers."""

from typing import NamedTuple

from plainserve.api import kinds, reasons
from plainserve.api.meta import Json
from plainserve.api.quantity import parse_quantity
from plainserve.api.reasons import Reason

NAMESPACE = "default"
NAME = "qwen"

_GPUS_ON_THE_NODE = 8
_MISSING_TAG = ":v99"
_GATED = "hf://meta-llama/"
_TOO_MANY_SEQUENCES = "4096"


class Scene(NamedTuple):
    title: str
    spec: Json
    reason: str
    """The demo moves on when the ModelBooster shows this, and fails if it never does."""


def _spec(
    *,
    model: str = "hf://Qwen/Qwen2.5-0.5B-Instruct",
    image: str = "vllm/vllm-openai:v0.35.0",
    gpus: int = 1,
    sequences: int = 64,
) -> Json:
    worker = {
        "image": image,
        "resources": {"limits": {"nvidia.com/gpu": gpus}},
        "config": {"max-num-seqs": sequences},
    }
    return {"backend": {"type": "vLLM", "modelURI": model, "workers": [worker]}}


SCENES = (
    Scene("A healthy model", _spec(), reasons.MODEL_AVAILABLE),
    Scene("Ask for 64 GPUs", _spec(gpus=64), Reason.SCHEDULING_FAILED),
    Scene(
        "Name an image tag that does not exist",
        _spec(image=f"vllm/vllm-openai{_MISSING_TAG}"),
        Reason.IMAGE_PULL_FAILED,
    ),
    Scene(
        "Download a gated model without a token",
        _spec(model=f"{_GATED}Llama-3.1-8B-Instruct"),
        Reason.DOWNLOADER_FAILED,
    ),
    Scene(
        "Batch more requests than fit in the GPU",
        _spec(sequences=int(_TOO_MANY_SEQUENCES)),
        Reason.CRASHED,
    ),
    Scene("Put the spec right", _spec(), reasons.MODEL_AVAILABLE),
)


def manifest(scene: Scene) -> Json:
    return kinds.MODEL_BOOSTER.manifest({"name": NAME}, spec=scene.spec)


def recording_for(pod: Json) -> str:
    """It goes by the pod alone, so your own edits under --keep have the same effects."""
    engine, downloader = (
        pod["spec"]["containers"][-1],
        (pod["spec"].get("initContainers") or [{}])[0],
    )
    gpus = parse_quantity(engine.get("resources", {}).get("limits", {}).get("nvidia.com/gpu")) or 0
    has_token = any(variable["name"] == "HF_TOKEN" for variable in downloader.get("env", ()))
    if gpus > _GPUS_ON_THE_NODE:
        return "insufficient-gpu"
    if engine["image"].endswith(_MISSING_TAG):
        return "image-not-found"
    if (
        any(argument.startswith(_GATED) for argument in downloader.get("args", ()))
        and not has_token
    ):
        return "init-fails"
    arguments = " ".join(engine.get("args", ()))
    return "crashes" if f"--max-num-seqs {_TOO_MANY_SEQUENCES}" in arguments else "healthy"
