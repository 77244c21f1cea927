"""SGLang gives weights and cache a share of the free memory, and keeps the rest for its steps."""

from collections.abc import Iterator

from plainserve.engines.estimator import Change, Flags, WorkerSettings
from plainserve.engines.torch_estimator import (
    EXPERT_SIZES,
    TorchEstimator,
    capability_refusals,
    parallelism_of,
    parallelism_warnings,
    precision_of,
    quantisation_refusals,
    with_overrides,
)
from plainserve.sizing import GIB, MIB, NotCoveredError, format_bytes
from plainserve.sizing.config_json import dtypes_of, shape_of
from plainserve.sizing.estimate import (
    CALIBRATED,
    CUDA_CONTEXT,
    Estimate,
    GpuBudget,
    check_cache,
    margins,
)
from plainserve.sizing.gpus import Gpu
from plainserve.sizing.model import Checkpoint, ContextLength, Shape
from plainserve.sizing.parallelism import Parallelism, parallelism_refusals, stages_of

_CONTEXT_FLAGS = ("context-length",)
_FRACTION_FLAGS = ("mem-fraction-static",)
_ADDITIONS = ("speculative-algorithm", "enable-lora", "lora-paths")
_OTHER_LAYOUTS = ("enable-dp-attention", "dcp-size", "attn-cp-size")
# Below so many GiB: the default prefill chunk, and the largest graph below TP 4 and from it on.
_DEFAULTS = (
    (20, 2048, 8, 8),
    (60, 4096, 128, 160),
    (160, 8192, 256, 512),
    (2**20, 16384, 512, 512),
)
# The default fraction has moved by about this much between versions, and for multimodal models.
_DEFAULT_FRACTION_ERROR = 0.05
_LEAST_RESERVE = GIB


class SGLangEstimator(TorchEstimator):
    """It covers SGLang on GPUs only."""

    context_flags, fraction_flags = _CONTEXT_FLAGS, _FRACTION_FLAGS
    fp8_cache = "fp8_e4m3"

    def estimate(
        self, checkpoint: Checkpoint, settings: WorkerSettings, gpu: Gpu | None
    ) -> Estimate:
        if gpu is None:
            raise NotCoveredError("SGLang without a GPU is not estimated")
        return _estimate(checkpoint, settings, gpu)

    def needs_gpu(self, settings: WorkerSettings) -> bool:
        return True

    def expert_parallel_size(self, flags: Flags) -> int:
        return flags.count(*EXPERT_SIZES, default=1)

    def expert_parallelism(self, settings: WorkerSettings) -> Change:
        size = parallelism_of(settings).tensor
        return Change("expert parallelism", {settings.flags.key(*EXPERT_SIZES): size})


ESTIMATOR = SGLangEstimator()


def _estimate(checkpoint: Checkpoint, settings: WorkerSettings, gpu: Gpu) -> Estimate:
    flags, parallel = settings.flags, parallelism_of(settings)
    config = with_overrides(checkpoint.metadata, flags, "json-model-override-args")
    shape, dtypes = shape_of(config), dtypes_of(config)
    for flag in _OTHER_LAYOUTS:
        if flags.given(flag) and flags.word(flag) != "1":
            raise NotCoveredError(f"{flag} shares the model out in a way that is not estimated")
    precision, longest = precision_of(dtypes, flags, gpu), _longest_context(shape.context_length)
    result = Estimate(flags.count(*_CONTEXT_FLAGS, default=longest), parallel.gpus)
    communication = CALIBRATED.communication * (parallel.tensor > 1)
    free = gpu.memory - CUDA_CONTEXT - communication
    fraction = flags.fraction(
        *_FRACTION_FLAGS, default=_default_fraction(flags, shape, parallel, gpu)
    )

    def budgets(context: int) -> Iterator[GpuBudget]:
        for stage in stages_of(checkpoint, shape, dtypes, precision, parallel):
            weights = max(stage.weights - flags.amount("cpu-offload-gb") * GIB, 0)
            above, below = margins(shape, precision, weights, 2 * communication, measured=False)
            drift = 0 if flags.given(*_FRACTION_FLAGS) else _DEFAULT_FRACTION_ERROR * gpu.memory
            per_layer = shape.cached_numbers(parallel.tensor) * precision.cache_width
            per_token = _cached_layers(shape, stage.layers, flags) * per_layer
            cache, above, below = free * fraction - weights, above + drift, below + drift
            above += stage.maybe_unloaded
            if most := flags.count("max-total-tokens") * per_token:
                best, worst = min(cache + above, most), min(cache - below, most)
                cache = min(cache, most)
                above, below = best - cache, cache - worst
            overhead = gpu.memory - free * fraction
            yield GpuBudget(
                gpu.memory, weights, overhead, cache, per_token, per_token * context, above, below
            )

    check_cache(result, list(budgets(result.context)))
    has_cache = all(budget.cache + budget.margin_above > 0 for budget in budgets(1))
    if result.refusals and has_cache:
        result.notes.append(
            "SGLang would start, but refuse a request that is longer than its cache."
        )
        if not flags.given(*_CONTEXT_FLAGS):  # nobody asked for the model's whole context
            result.warnings, result.refusals = result.refusals, []
    result.refusals[:0] = [
        *_context_refusals(settings, result.context, longest),
        *parallelism_refusals(shape, dtypes, parallel),
        *capability_refusals(dtypes, flags, gpu, oldest=7.5),
        *quantisation_refusals(dtypes, flags, shape.unquantised_width(checkpoint.size)),
    ]
    result.warnings += parallelism_warnings(shape, dtypes, parallel, flags)
    if (reserve := free * (1 - fraction)) < _LEAST_RESERVE and not flags.given("max-total-tokens"):
        left = f"only {format_bytes(max(reserve, 0))} for activations and CUDA graphs"
        result.warnings.append(f"mem-fraction-static {fraction:g} leaves {left}.")
    result.unknowns += (
        f"The memory of {f} is not estimated." for f in _ADDITIONS if flags.given(f)
    )
    return result


def _longest_context(length: ContextLength) -> int:
    applied = length.original or length.scaling == "llama3"
    return int((length.stated or 2048) * (1 if applied else length.factor)) or 1


def _context_refusals(settings: WorkerSettings, context: int, longest: int) -> Iterator[str]:
    if context > longest and not settings.is_on("SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN"):
        yield f"context-length {context:,} is above the model's context of {longest:,} tokens."


def _cached_layers(shape: Shape, layers: range, flags: Flags) -> float:
    """Among full layers, sliding ones get a pool of their own, which is a share of theirs."""
    sliding = len(shape.sliding.intersection(layers))
    if sliding == len(layers) or flags.given("disable-hybrid-swa-memory"):
        return len(layers)
    return len(layers) - sliding + sliding * flags.fraction("swa-full-tokens-ratio", default=0.8)


def _default_fraction(flags: Flags, shape: Shape, parallel: Parallelism, gpu: Gpu) -> float:
    """SGLang 1.0.1's rule of thumb, which counts in MiB."""
    _, chunk, *graphs = next(row for row in _DEFAULTS if gpu.memory < row[0] * GIB)
    chunk = flags.count("chunked-prefill-size", default=chunk, least=-1)
    chunk = max(chunk, 2048) if chunk > 0 else flags.count("max-prefill-tokens", default=16384)
    reserve = 512 + 1.5 * chunk + 128 * parallel.gpus
    if not flags.given("disable-cuda-graph"):
        largest = graphs[parallel.tensor >= 4]
        reserve += 2 * flags.count("cuda-graph-max-bs", "max-running-requests", default=largest)
        prefill_graphs = 42 if chunk < 4096 else 42 + chunk // 512
        reserve += 1536 if shape.latent else 8 * prefill_graphs
    if gpu.memory > 60 * GIB:
        reserve = max(reserve, 10240)
    return max(1 - reserve * MIB / gpu.memory, 0.01) * (0.95 if shape.multimodal else 1)
