"""vLLM gives its cache what its share of the GPU has left, and wants room for one full request."""

import bisect
import math
from collections.abc import Iterator
from dataclasses import replace

from plainserve_cli.commands.fit.errors import FitError, NotCoveredError
from plainserve_cli.commands.fit.estimate.calibration import CALIBRATED, CUDA_CONTEXT, Calibration
from plainserve_cli.commands.fit.estimate.deployment import Deployment
from plainserve_cli.commands.fit.estimate.engines import vllm_device
from plainserve_cli.commands.fit.estimate.engines import vllm_versions as versions
from plainserve_cli.commands.fit.estimate.engines.overrides import overridden
from plainserve_cli.commands.fit.estimate.engines.vllm_cache import Paging
from plainserve_cli.commands.fit.estimate.engines.vllm_context import (
    default_context,
    longest_context,
)
from plainserve_cli.commands.fit.estimate.engines.vllm_overhead import Overhead, overhead_of
from plainserve_cli.commands.fit.estimate.precision import (
    method_refusals,
    precision_of,
    type_refusals,
)
from plainserve_cli.commands.fit.estimate.result import Estimate, Memory
from plainserve_cli.commands.fit.estimate.room import Room, error_of, judge
from plainserve_cli.commands.fit.estimate.split import (
    DATA_FLAGS,
    Stage,
    split_doubts,
    split_of,
    split_refusals,
    stages_of,
)
from plainserve_cli.commands.fit.gpus.table import Gpu
from plainserve_cli.commands.fit.model import config_json
from plainserve_cli.commands.fit.model.checkpoint import Checkpoint
from plainserve_cli.commands.fit.model.number_types import number_types
from plainserve_cli.commands.fit.sizes import GIB, round_up

CONTEXT_FLAGS = ("max-model-len",)
FRACTION_FLAGS = ("gpu-memory-utilization", "device-memory-utilization")
CPU_CACHE_VARIABLE = "VLLM_CPU_KVCACHE_SPACE"
_CACHE_FLAGS = ("kv-cache-memory-bytes", "kv-cache-memory")
# These take memory that is not estimated.
_ADDITIONS = (
    "speculative-config",
    "speculative-model",
    "enable-lora",
    "kv-cache-dtype-skip-layers",
)
# These share the cache or the weights out in other ways.
_OTHER_LAYOUTS = ("decode-context-parallel-size", "prefill-context-parallel-size")
_VOCABULARY_PADDING = 64
# Measured for Qwen3-14B.
_FORMER_ACTIVATIONS = 3.4 * GIB


def estimate(
    checkpoint: Checkpoint,
    deployment: Deployment,
    gpu: Gpu | None,
    constants: Calibration = CALIBRATED,
) -> Estimate:
    """With no GPU, it is vLLM's build for CPUs."""
    return _Vllm(checkpoint, deployment, gpu, constants).estimate()


class _Vllm:
    def __init__(
        self,
        checkpoint: Checkpoint,
        deployment: Deployment,
        gpu: Gpu | None,
        constants: Calibration,
    ) -> None:
        self._deployment, self._gpu, self._constants = deployment, gpu, constants
        self._flags = flags = deployment.flags
        self._version = version = versions.version_of(deployment.image) or versions.NEWEST
        config = overridden(checkpoint.metadata, flags, "hf-overrides")
        self._shape, self._types = config_json.shape_of(config), number_types(config)
        self._plain_width = self._shape.plain_width(checkpoint.size)
        # dim_model_base marks MiniCPM3, whose latent vLLM unfolds into keys and values.
        if self._shape.latent and (
            deployment.is_on("VLLM_MLA_DISABLE") or "dim_model_base" in config
        ):
            raise NotCoveredError("vLLM keeps whole keys and values for it, and not MLA's latent")
        self._precision = precision_of(self._types, flags, gpu)
        self._split = split = split_of(deployment)
        self._stages = list(stages_of(checkpoint, self._shape, self._types, self._precision, split))
        batch = versions.default_batch(gpu, version) if gpu else versions.Batch(2048, 128)
        self._batch = versions.Batch(
            flags.count("max-num-batched-tokens", default=batch.tokens),
            flags.count("max-num-seqs", default=batch.sequences),
        )
        self._extensible = version >= versions.EXTENSIBLE_CACHE and flags.switch(
            "enable-extensible-kv-cache", default=not flags.given(*_CACHE_FLAGS)
        )
        usual = 0.92 if version >= versions.UTILISATION_92 else 0.9
        self._fraction = flags.fraction(*FRACTION_FLAGS, default=1 if self._extensible else usual)
        batches = split.pipeline + 1 if version >= versions.COUNTS_BATCHES_IN_FLIGHT else 1
        self._paging = Paging(
            per_layer=self._shape.cached_numbers(split.tensor) * self._precision.cache_width,
            block=flags.count("block-size", default=16 if gpu else 128),
            in_flight=batches * self._batch.tokens,
            keeps_everything=flags.given("disable-sliding-window")
            or flags.given("disable-hybrid-kv-cache-manager"),
        )

    def estimate(self) -> Estimate:
        self._check_layout()
        flags = self._flags
        result = Estimate(self._context(), self._split.gpus if self._gpu else 0)
        result.refusals += self._refusals(result.context)
        result.doubts += split_doubts(self._shape, self._types, self._split, flags)
        rooms = [self._room(stage, result.context) for stage in self._stages]
        self._judge_device(result, judge(result, rooms, self._paging.block))
        named = {name.partition(".")[0] for name in flags.values if flags.given(name)}
        result.gaps += (f"The memory of {f} is not estimated." for f in _ADDITIONS if f in named)
        chunks = flags.switch("enable-chunked-prefill", default=True)
        if not chunks and result.context > self._batch.tokens:
            result.gaps.append("The memory of a whole prompt in one step is not estimated.")
        if versions.version_of(self._deployment.image) is None:
            newest = ".".join(map(str, versions.NEWEST))
            result.notes.append(f"The image's tag is no version, so vLLM {newest} is assumed.")
        return result

    def _check_layout(self) -> None:
        shared = (*_OTHER_LAYOUTS, *(DATA_FLAGS if self._shape.active_experts else ()))
        for flag in shared:
            if self._flags.count(flag, default=1) > 1:
                raise NotCoveredError(
                    f"{flag} shares this model out in a way that is not estimated"
                )

    def _context(self) -> int:
        default = default_context(self._shape.positions, self._version)
        if self._flags.given("disable-sliding-window"):
            default = min(default, self._shape.window or default)
        if self._flags.word(*CONTEXT_FLAGS, default="") not in ("auto", "-1"):
            return self._flags.count(*CONTEXT_FLAGS, default=default)

        def is_too_long(context: int) -> bool:
            return any(self._room(stage, context).requests < 1 for stage in self._stages)

        return max(1, bisect.bisect(range(1, min(default, 2**31) + 1), False, key=is_too_long))

    def _refusals(self, context: int) -> Iterator[str]:
        shape, size = self._shape, self._split.tensor
        longest = longest_context(shape.positions, self._version)
        if 0 < longest < context and not self._deployment.is_on("VLLM_ALLOW_LONG_MAX_MODEL_LEN"):
            yield f"max-model-len {context:,} is above the model's context of {longest:,} tokens."
        if round_up(shape.vocabulary, _VOCABULARY_PADDING) % size:
            vocabulary = f"the vocabulary of {shape.vocabulary:,} tokens"
            yield f"The tensor-parallel size {size} does not divide {vocabulary}."
        yield from split_refusals(shape, self._types, self._split)
        yield from method_refusals(self._types, self._flags, self._plain_width)
        if not self._types.allows_float16 and self._flags.word("dtype") in ("half", "float16"):
            yield "vLLM refuses dtype float16 for this model, which overflows in it."
        if self._gpu:
            oldest = 7.5 if self._version >= versions.NO_VOLTA else 7.0
            yield from type_refusals(self._types, self._flags, self._gpu, oldest)

    def _overhead(self, stage: Stage) -> Overhead:
        size, width = self._split.tensor, self._precision.width
        overhead = overhead_of(self._shape, stage, size, width, self._batch, self._constants)
        return overhead._replace(graphs=0) if self._flags.given("enforce-eager") else overhead

    def _room(self, stage: Stage, context: int) -> Room:
        shape, gpu, version = self._shape, self._gpu, self._version
        activations, outside_torch, graphs = self._overhead(stage)
        weights = max(stage.weights - self._flags.amount("cpu-offload-gb") * GIB, 0)
        overhead = activations + outside_torch + graphs * (version >= versions.COUNTS_GRAPHS)
        total = gpu.memory if gpu else self._deployment.memory_limit
        budget = total * self._fraction
        if self._extensible:  # it leaves a margin, whatever the fraction says
            budget = min(budget, total - CUDA_CONTEXT - max(GIB, 0.75 * activations))
        measured = version == versions.MEASURED and gpu is not None and "H100" in gpu.name
        hope, fear = error_of(shape, self._precision, weights, overhead, measured=measured)
        hope += stage.maybe_unloaded
        fear += _FORMER_ACTIVATIONS * (version < versions.SMALLER_ACTIVATIONS)
        per_request = self._paging.per_request(shape, stage.layers, context)
        per_token: float = self._paging.per_token(shape, stage.layers)
        if shape.sliding and version >= versions.LOGS_USABLE_TOKENS:
            per_token = per_request / context
        cache = budget - weights - overhead
        room = Room(total, weights, overhead, cache, per_token, per_request, hope, fear)
        if fixed := self._fixed_cache(stage):
            return replace(room, cache=fixed, hope=0, fear=0)
        if self._flags.word(*CONTEXT_FLAGS, default="") in ("auto", "-1") and cache > fear:
            return replace(room, fear=0)  # vLLM shortens the context to what it finds
        return room

    def _fixed_cache(self, stage: Stage) -> float:
        """The cache's size where the user has set it. Otherwise 0."""
        if blocks := self._flags.count("num-gpu-blocks-override"):
            if self._shape.sliding:
                raise NotCoveredError("num-gpu-blocks-override is not followed for sliding layers")
            return blocks * self._paging.block * self._paging.per_token(self._shape, stage.layers)
        if self._gpu:
            return self._flags.amount(*_CACHE_FLAGS)
        if CPU_CACHE_VARIABLE not in self._deployment.variables:
            raise NotCoveredError(f"a cache on a CPU is estimated only from {CPU_CACHE_VARIABLE}")
        space = self._deployment.variables[CPU_CACHE_VARIABLE].strip()
        if not (space.isdecimal() and len(space) < 10 and int(space)):
            raise FitError(f"{CPU_CACHE_VARIABLE} must be a whole number of GiB above 0")
        return int(space) * GIB

    def _judge_device(self, result: Estimate, memory: Memory) -> None:
        if self._gpu is None:
            result.memory = replace(memory, overhead=0)
            vllm_device.judge_host(result, memory)
            return
        stage = self._stages[-1]
        graphs = self._overhead(stage).graphs * (self._version < versions.COUNTS_GRAPHS)
        if self._fixed_cache(stage):
            sizes = memory.weights, memory.overhead
            error = error_of(self._shape, self._precision, *sizes, measured=False)
            vllm_device.judge_gpu(result, memory, graphs, *error)
        elif self._fraction == 1 and not self._extensible:
            result.refusals.append("gpu-memory-utilization 1 is more than is ever free.")
        elif memory.cache:  # it shrinks as the rest grows, so only the graphs are in doubt
            vllm_device.judge_gpu(result, memory, graphs, hope=math.inf, fear=0)
