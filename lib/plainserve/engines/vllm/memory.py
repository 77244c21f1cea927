"""vLLM gives its cache what its share of the GPU has left, and wants room for one full request."""

import bisect
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from plainserve.engines.estimator import Change, WorkerSettings
from plainserve.engines.torch_estimator import (
    DATA_FLAGS,
    EXPERT_SWITCHES,
    TorchEstimator,
    capability_refusals,
    parallelism_of,
    parallelism_warnings,
    precision_of,
    quantisation_refusals,
    with_overrides,
)
from plainserve.engines.vllm import versions
from plainserve.sizing import GIB, FitError, NotCoveredError, format_bytes, round_up
from plainserve.sizing.config_json import dtypes_of, shape_of
from plainserve.sizing.estimate import (
    CALIBRATED,
    CUDA_CONTEXT,
    Calibration,
    Estimate,
    GpuBudget,
    MemoryUse,
    check_cache,
    margins,
)
from plainserve.sizing.gpus import Gpu
from plainserve.sizing.model import Checkpoint, Shape
from plainserve.sizing.parallelism import PipelineStage, parallelism_refusals, stages_of

_CONTEXT_FLAGS = ("max-model-len",)
_FRACTION_FLAGS = ("gpu-memory-utilization", "device-memory-utilization")
_CPU_CACHE_VARIABLE = "VLLM_CPU_KVCACHE_SPACE"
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
# Activations took this much more before versions.SMALLER_ACTIVATIONS, measured for Qwen3-14B.
_FORMER_ACTIVATIONS = 3.4 * GIB
# At its peak a layer holds the gate, the up projection and their product, and about this many
# tensors of the hidden size: its input, the residual, the norms, and those of attention.
_HIDDEN_TENSORS = 7
_IMAGES = {
    "nvidia.com/gpu": "docker.io/vllm/vllm-openai",
    "amd.com/gpu": "docker.io/vllm/vllm-openai-rocm",
}


class VLLMEstimator(TorchEstimator):
    """With no GPU, it estimates vLLM's build for CPUs."""

    context_flags, fraction_flags = _CONTEXT_FLAGS, _FRACTION_FLAGS

    def __init__(self, constants: Calibration = CALIBRATED) -> None:
        self._constants = constants

    def estimate(
        self, checkpoint: Checkpoint, settings: WorkerSettings, gpu: Gpu | None
    ) -> Estimate:
        return _Calculation(checkpoint, settings, gpu, self._constants).estimate()

    def needs_gpu(self, settings: WorkerSettings) -> bool:
        for_cpus = "-cpu" in settings.image.rpartition("/")[2]
        return settings.gpus > 0 or not (for_cpus or _CPU_CACHE_VARIABLE in settings.variables)

    def expert_parallelism(self, settings: WorkerSettings) -> Change:
        return Change("expert parallelism", {settings.flags.key(*EXPERT_SWITCHES): True})

    def suggested_settings(self, gpu: Gpu | None) -> WorkerSettings:
        image = _IMAGES.get(gpu.resource if gpu else "", _IMAGES["nvidia.com/gpu"])
        major, minor = versions.NEWEST
        return WorkerSettings(f"{image}:v{major}.{minor}.0")


ESTIMATOR = VLLMEstimator()


@dataclass(frozen=True)
class _PagedCache:
    """What a token and a request take of vLLM's KV cache."""

    per_layer: int
    """The bytes of one token in one layer."""
    block: int
    in_flight: int
    """The tokens that a sliding layer holds beyond its window, until their step has ended."""
    keeps_everything: bool
    """It frees nothing that has left the window."""

    def per_token(self, shape: Shape, layers: range) -> int:
        """As if every layer kept the token."""
        return sum(self._padded_layers(shape, layers)) * self.per_layer

    def per_request(self, shape: Shape, layers: range, context: int) -> int:
        full, sliding = self._padded_layers(shape, layers)
        whole = round_up(context, self.block)
        # A window need not begin where a block does, and so takes one more.
        window = round_up(min(shape.window - 1 + self.in_flight, context), self.block) + self.block
        return (full * whole + sliding * window) * self.per_layer

    def _padded_layers(self, shape: Shape, layers: range) -> tuple[int, int]:
        """The full and the sliding layers. Both kinds fill groups of one size, with padding."""
        sliding = 0 if self.keeps_everything else len(shape.sliding.intersection(layers))
        counts = len(layers) - sliding, sliding
        fewer, more = sorted(counts)
        group = more if not fewer or more < 1.5 * fewer else fewer
        return math.ceil(counts[0] / group) * group, math.ceil(counts[1] / group) * group


class _Overhead(NamedTuple):
    """The bytes that vLLM's trial run at start-up finds it needs beside weights and cache."""

    activations: float
    outside_torch: float
    graphs: float


def _overhead_of(
    shape: Shape,
    stage: PipelineStage,
    tensor_size: int,
    width: int,
    batch: versions.Batch,
    constants: Calibration,
) -> _Overhead:
    per_number = batch.tokens * width
    only_experts = shape.active_experts and shape.expert_size == shape.intermediate
    dense = 0 if only_experts else shape.intermediate
    layer = (3 * dense / tensor_size + _HIDDEN_TENSORS * shape.hidden) * per_number
    logits = min(batch.sequences, batch.tokens) * shape.vocabulary if stage.is_last else 0
    sampler = logits * constants.per_logit + shape.hidden * per_number
    # These two stay allocated, so they add to whichever peak is higher.
    expert = shape.expert_size / tensor_size
    experts = shape.active_experts * (max(2 * expert, shape.hidden) + max(expert, shape.hidden))
    encoded_images = shape.hidden * shape.multimodal
    return _Overhead(
        activations=max(layer, sampler) + (experts + encoded_images) * per_number,
        outside_torch=constants.libraries + constants.communication * (tensor_size > 1),
        graphs=constants.graphs_per_layer * len(stage.layers),
    )


class _Calculation:
    """One estimate. The constructor works out the settings that vLLM would arrive at."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        settings: WorkerSettings,
        gpu: Gpu | None,
        constants: Calibration,
    ) -> None:
        self._settings, self._gpu, self._constants = settings, gpu, constants
        self._flags = flags = settings.flags
        self._version = version = versions.version_of(settings.image) or versions.NEWEST
        config = with_overrides(checkpoint.metadata, flags, "hf-overrides")
        self._shape, self._dtypes = shape_of(config), dtypes_of(config)
        self._unquantised_width = self._shape.unquantised_width(checkpoint.size)
        # dim_model_base marks MiniCPM3, whose latent vLLM unfolds into keys and values.
        if self._shape.latent and (
            settings.is_on("VLLM_MLA_DISABLE") or "dim_model_base" in config
        ):
            raise NotCoveredError("vLLM keeps whole keys and values for it, and not MLA's latent")
        self._precision = precision_of(self._dtypes, flags, gpu)
        self._parallel = parallel = parallelism_of(settings)
        self._stages = list(
            stages_of(checkpoint, self._shape, self._dtypes, self._precision, parallel)
        )
        batch = versions.default_batch(gpu, version) if gpu else versions.Batch(2048, 128)
        self._batch = versions.Batch(
            flags.count("max-num-batched-tokens", default=batch.tokens),
            flags.count("max-num-seqs", default=batch.sequences),
        )
        self._extensible = version >= versions.EXTENSIBLE_CACHE and flags.switch(
            "enable-extensible-kv-cache", default=not flags.given(*_CACHE_FLAGS)
        )
        usual = 0.92 if version >= versions.UTILISATION_92 else 0.9
        self._fraction = flags.fraction(*_FRACTION_FLAGS, default=1 if self._extensible else usual)
        batches = parallel.pipeline + 1 if version >= versions.COUNTS_BATCHES_IN_FLIGHT else 1
        self._cache = _PagedCache(
            per_layer=self._shape.cached_numbers(parallel.tensor) * self._precision.cache_width,
            block=flags.count("block-size", default=16 if gpu else 128),
            in_flight=batches * self._batch.tokens,
            keeps_everything=flags.given("disable-sliding-window")
            or flags.given("disable-hybrid-kv-cache-manager"),
        )

    def estimate(self) -> Estimate:
        self._check_layout()
        flags = self._flags
        result = Estimate(self._context(), self._parallel.gpus if self._gpu else 0)
        result.refusals += self._refusals(result.context)
        result.warnings += parallelism_warnings(self._shape, self._dtypes, self._parallel, flags)
        budgets = [self._budget(stage, result.context) for stage in self._stages]
        self._check_device(result, check_cache(result, budgets, self._cache.block))
        named = {name.partition(".")[0] for name in flags.values if flags.given(name)}
        result.unknowns += (
            f"The memory of {f} is not estimated." for f in _ADDITIONS if f in named
        )
        chunks = flags.switch("enable-chunked-prefill", default=True)
        if not chunks and result.context > self._batch.tokens:
            result.unknowns.append("The memory of a whole prompt in one step is not estimated.")
        if versions.version_of(self._settings.image) is None:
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
        default = versions.default_context(self._shape.context_length, self._version)
        if self._flags.given("disable-sliding-window"):
            default = min(default, self._shape.window or default)
        if self._flags.word(*_CONTEXT_FLAGS, default="") not in ("auto", "-1"):
            return self._flags.count(*_CONTEXT_FLAGS, default=default)

        def is_too_long(context: int) -> bool:
            return any(self._budget(stage, context).requests < 1 for stage in self._stages)

        return max(1, bisect.bisect(range(1, min(default, 2**31) + 1), False, key=is_too_long))

    def _refusals(self, context: int) -> Iterator[str]:
        shape, size = self._shape, self._parallel.tensor
        longest = versions.longest_context(shape.context_length, self._version)
        if 0 < longest < context and not self._settings.is_on("VLLM_ALLOW_LONG_MAX_MODEL_LEN"):
            yield f"max-model-len {context:,} is above the model's context of {longest:,} tokens."
        if round_up(shape.vocabulary, _VOCABULARY_PADDING) % size:
            vocabulary = f"the vocabulary of {shape.vocabulary:,} tokens"
            yield f"The tensor-parallel size {size} does not divide {vocabulary}."
        yield from parallelism_refusals(shape, self._dtypes, self._parallel)
        yield from quantisation_refusals(self._dtypes, self._flags, self._unquantised_width)
        if not self._dtypes.allows_float16 and self._flags.word("dtype") in ("half", "float16"):
            yield "vLLM refuses dtype float16 for this model, which overflows in it."
        if self._gpu:
            oldest = 7.5 if self._version >= versions.NO_VOLTA else 7.0
            yield from capability_refusals(self._dtypes, self._flags, self._gpu, oldest)

    def _overhead(self, stage: PipelineStage) -> _Overhead:
        size, width = self._parallel.tensor, self._precision.width
        overhead = _overhead_of(self._shape, stage, size, width, self._batch, self._constants)
        return overhead._replace(graphs=0) if self._flags.given("enforce-eager") else overhead

    def _budget(self, stage: PipelineStage, context: int) -> GpuBudget:
        shape, gpu, version = self._shape, self._gpu, self._version
        activations, outside_torch, graphs = self._overhead(stage)
        weights = max(stage.weights - self._flags.amount("cpu-offload-gb") * GIB, 0)
        overhead = activations + outside_torch + graphs * (version >= versions.COUNTS_GRAPHS)
        total = gpu.memory if gpu else self._settings.memory_limit
        usable = total * self._fraction
        if self._extensible:  # it leaves a margin, whatever the fraction says
            usable = min(usable, total - CUDA_CONTEXT - max(GIB, 0.75 * activations))
        measured = version == versions.MEASURED and gpu is not None and "H100" in gpu.name
        above, below = margins(shape, self._precision, weights, overhead, measured=measured)
        above += stage.maybe_unloaded
        below += _FORMER_ACTIVATIONS * (version < versions.SMALLER_ACTIVATIONS)
        per_request = self._cache.per_request(shape, stage.layers, context)
        per_token: float = self._cache.per_token(shape, stage.layers)
        if shape.sliding and version >= versions.LOGS_USABLE_TOKENS:
            per_token = per_request / context
        cache = usable - weights - overhead
        budget = GpuBudget(total, weights, overhead, cache, per_token, per_request, above, below)
        if fixed := self._fixed_cache(stage):
            return replace(budget, cache=fixed, margin_above=0, margin_below=0)
        if self._flags.word(*_CONTEXT_FLAGS, default="") in ("auto", "-1") and cache > below:
            return replace(budget, margin_below=0)  # vLLM shortens the context to what it finds
        return budget

    def _fixed_cache(self, stage: PipelineStage) -> float:
        """The cache's size where the user has set it. Otherwise 0."""
        if blocks := self._flags.count("num-gpu-blocks-override"):
            if self._shape.sliding:
                raise NotCoveredError("num-gpu-blocks-override is not followed for sliding layers")
            return blocks * self._cache.block * self._cache.per_token(self._shape, stage.layers)
        if self._gpu:
            return self._flags.amount(*_CACHE_FLAGS)
        if _CPU_CACHE_VARIABLE not in self._settings.variables:
            raise NotCoveredError(f"a cache on a CPU is estimated only from {_CPU_CACHE_VARIABLE}")
        space = self._settings.variables[_CPU_CACHE_VARIABLE].strip()
        if not (space.isdecimal() and len(space) < 10 and int(space)):
            raise FitError(f"{_CPU_CACHE_VARIABLE} must be a whole number of GiB above 0")
        return int(space) * GIB

    def _check_device(self, result: Estimate, memory: MemoryUse) -> None:
        if self._gpu is None:
            result.memory = replace(memory, overhead=0)
            _check_host(result, memory)
            return
        stage = self._stages[-1]
        graphs = self._overhead(stage).graphs * (self._version < versions.COUNTS_GRAPHS)
        if self._fixed_cache(stage):
            sizes = memory.weights, memory.overhead
            error = margins(self._shape, self._precision, *sizes, measured=False)
            _check_gpu(result, memory, graphs, *error)
        elif self._fraction == 1 and not self._extensible:
            result.refusals.append("gpu-memory-utilization 1 is more than is ever free.")
        elif memory.cache:  # it shrinks as the rest grows, so only the graphs can overflow
            _check_gpu(result, memory, graphs, margin_above=math.inf, margin_below=0)


def _check_host(result: Estimate, memory: MemoryUse) -> None:
    held = memory.weights + memory.cache
    if 0 < memory.total < held:
        limit = f"the memory limit of {format_bytes(memory.total)}"
        result.refusals.append(f"Weights and cache take {format_bytes(held)}, above {limit}.")
    result.unknowns.append("What vLLM needs on a CPU beside weights and cache is not estimated.")


def _check_gpu(
    result: Estimate, memory: MemoryUse, graphs: float, margin_above: float, margin_below: float
) -> None:
    """The cache may be large enough, and the GPU still too small for all that vLLM allocates.

    `graphs` are the CUDA graphs that the overhead leaves out.
    """
    free = memory.total - CUDA_CONTEXT
    used = memory.weights + memory.overhead + memory.cache + graphs
    finding = (
        f"The GPU has {format_bytes(free)} free, "
        f"and these settings take about {format_bytes(used)}."
    )
    if used - margin_above > free:
        result.refusals.append(finding)
    elif used + margin_below > free:
        result.warnings.append(finding)
