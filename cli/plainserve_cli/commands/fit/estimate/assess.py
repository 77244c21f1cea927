"""Picks the engine's formulas, and says what can still be said where they do not apply."""

from plainserve.text import sentence
from plainserve_cli.commands.fit.errors import NotCoveredError
from plainserve_cli.commands.fit.estimate.deployment import Deployment
from plainserve_cli.commands.fit.estimate.engines import llamacpp, sglang, vllm
from plainserve_cli.commands.fit.estimate.precision import asked_method
from plainserve_cli.commands.fit.estimate.result import Estimate
from plainserve_cli.commands.fit.estimate.split import copies_of, split_of
from plainserve_cli.commands.fit.gpus.table import Gpu
from plainserve_cli.commands.fit.model.checkpoint import Checkpoint
from plainserve_cli.commands.fit.model.number_types import number_types
from plainserve_cli.commands.fit.sizes import in_words

VLLM, SGLANG, LLAMA_CPP = "vLLM", "SGLang", "llama.cpp"
# Files may hold parts that are never loaded.
_LEAST_SHARE_LOADED = 0.9
# These name settings that cannot be read here, or keep an unknown part of the weights on the host.
_UNFOLLOWED = ("config", "hf-config-path", "offload-group-size", "kt-weight-path")


def needs_gpu(deployment: Deployment) -> bool:
    if deployment.gpus or deployment.engine == SGLANG:
        return True
    for_cpus = "-cpu" in deployment.image.rpartition("/")[2]
    on_cpu = for_cpus or vllm.CPU_CACHE_VARIABLE in deployment.variables
    return deployment.engine == VLLM and not on_cpu


def assess(checkpoint: Checkpoint, deployment: Deployment, gpu: Gpu | None) -> Estimate:
    """Raises FitError for a malformed config or flag."""
    if deployment.own_command:
        return Estimate(gaps=["The engine's command or args in podTemplate are not followed."])
    if unfollowed := [flag for flag in _UNFOLLOWED if deployment.flags.given(flag)]:
        return Estimate(gaps=[f"The flag {unfollowed[0]} is not followed."])
    try:
        if deployment.engine == LLAMA_CPP:
            return llamacpp.estimate(checkpoint, deployment, gpu)
        if checkpoint.gguf_file:
            raise NotCoveredError(f"{deployment.engine}'s use of a GGUF file is not estimated")
        if deployment.engine == SGLANG and gpu:
            return sglang.estimate(checkpoint, deployment, gpu)
        return vllm.estimate(checkpoint, deployment, gpu)
    except NotCoveredError as reason:
        result = Estimate(gaps=[sentence(f"The formulas do not cover this model: {reason}")])
    if gpu and not checkpoint.gguf_file:
        result.gpus = split_of(deployment).gpus * copies_of(deployment)
        least, memory = _least_weights(checkpoint, deployment), gpu.memory * result.gpus
        if least * _LEAST_SHARE_LOADED > memory:
            taken = f"The weights alone take {in_words(least)}"
            result.refusals.append(f"{taken}, and the GPUs have {in_words(memory)} in all.")
    return result


def _least_weights(checkpoint: Checkpoint, deployment: Deployment) -> float:
    flags, types = deployment.flags, number_types(checkpoint.metadata)
    shrinks = asked_method(flags) and not types.method
    if (
        shrinks
        or "talker_config" in checkpoint.metadata
        or any("offload" in name for name in flags.values)
    ):
        return 0
    stored = checkpoint.stored_width or types.width
    return checkpoint.size * (1 if types.method else 2 / stored)
