"""SGLang gives weights and cache a share of the free memory, and keeps the rest for its steps."""

from collections.abc import Iterator

from plainserve_cli.commands.fit.errors import NotCoveredError
from plainserve_cli.commands.fit.estimate.calibration import CALIBRATED, CUDA_CONTEXT
from plainserve_cli.commands.fit.estimate.deployment import Deployment, Flags
from plainserve_cli.commands.fit.estimate.engines.overrides import overridden
from plainserve_cli.commands.fit.estimate.precision import (
    method_refusals,
    precision_of,
    type_refusals,
)
from plainserve_cli.commands.fit.estimate.result import Estimate
from plainserve_cli.commands.fit.estimate.room import Room, error_of, judge
from plainserve_cli.commands.fit.estimate.split import (
    Split,
    split_doubts,
    split_of,
    split_refusals,
    stages_of,
)
from plainserve_cli.commands.fit.gpus.table import Gpu
from plainserve_cli.commands.fit.model import config_json
from plainserve_cli.commands.fit.model.checkpoint import Checkpoint
from plainserve_cli.commands.fit.model.number_types import number_types
from plainserve_cli.commands.fit.model.shape import Positions, Shape
from plainserve_cli.commands.fit.sizes import GIB, MIB, in_words

CONTEXT_FLAGS = ("context-length",)
FRACTION_FLAGS = ("mem-fraction-static",)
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


def estimate(checkpoint: Checkpoint, deployment: Deployment, gpu: Gpu) -> Estimate:
    flags, split = deployment.flags, split_of(deployment)
    config = overridden(checkpoint.metadata, flags, "json-model-override-args")
    shape, types = config_json.shape_of(config), number_types(config)
    for flag in _OTHER_LAYOUTS:
        if flags.given(flag) and flags.word(flag) != "1":
            raise NotCoveredError(f"{flag} shares the model out in a way that is not estimated")
    precision, longest = precision_of(types, flags, gpu), _longest_context(shape.positions)
    result = Estimate(flags.count(*CONTEXT_FLAGS, default=longest), split.gpus)
    communication = CALIBRATED.communication * (split.tensor > 1)
    free = gpu.memory - CUDA_CONTEXT - communication
    fraction = flags.fraction(*FRACTION_FLAGS, default=_default_fraction(flags, shape, split, gpu))

    def rooms(context: int) -> Iterator[Room]:
        for stage in stages_of(checkpoint, shape, types, precision, split):
            weights = max(stage.weights - flags.amount("cpu-offload-gb") * GIB, 0)
            hope, fear = error_of(shape, precision, weights, 2 * communication, measured=False)
            drift = 0 if flags.given(*FRACTION_FLAGS) else _DEFAULT_FRACTION_ERROR * gpu.memory
            per_layer = shape.cached_numbers(split.tensor) * precision.cache_width
            per_token = _cached_layers(shape, stage.layers, flags) * per_layer
            cache, hope, fear = free * fraction - weights, hope + drift, fear + drift
            hope += stage.maybe_unloaded
            if most := flags.count("max-total-tokens") * per_token:
                best, worst = min(cache + hope, most), min(cache - fear, most)
                cache = min(cache, most)
                hope, fear = best - cache, cache - worst
            overhead = gpu.memory - free * fraction
            yield Room(
                gpu.memory, weights, overhead, cache, per_token, per_token * context, hope, fear
            )

    judge(result, list(rooms(result.context)))
    has_cache = all(room.cache + room.hope > 0 for room in rooms(1))
    if result.refusals and has_cache:
        result.notes.append(
            "SGLang would start, but refuse a request that is longer than its cache."
        )
        if not flags.given(*CONTEXT_FLAGS):  # nobody asked for the model's whole context
            result.doubts, result.refusals = result.refusals, []
    result.refusals[:0] = [
        *_context_refusals(deployment, result.context, longest),
        *split_refusals(shape, types, split),
        *type_refusals(types, flags, gpu, oldest=7.5),
        *method_refusals(types, flags, shape.plain_width(checkpoint.size)),
    ]
    result.doubts += split_doubts(shape, types, split, flags)
    if (reserve := free * (1 - fraction)) < _LEAST_RESERVE and not flags.given("max-total-tokens"):
        left = f"only {in_words(max(reserve, 0))} for activations and CUDA graphs"
        result.doubts.append(f"mem-fraction-static {fraction:g} leaves {left}.")
    result.gaps += (f"The memory of {f} is not estimated." for f in _ADDITIONS if flags.given(f))
    return result


def _longest_context(positions: Positions) -> int:
    applied = positions.original or positions.scaling == "llama3"
    return int((positions.stated or 2048) * (1 if applied else positions.factor)) or 1


def _context_refusals(deployment: Deployment, context: int, longest: int) -> Iterator[str]:
    if context > longest and not deployment.is_on("SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN"):
        yield f"context-length {context:,} is above the model's context of {longest:,} tokens."


def _cached_layers(shape: Shape, layers: range, flags: Flags) -> float:
    """Among full layers, sliding ones get a pool of their own, which is a share of theirs."""
    sliding = len(shape.sliding.intersection(layers))
    if sliding == len(layers) or flags.given("disable-hybrid-swa-memory"):
        return len(layers)
    return len(layers) - sliding + sliding * flags.fraction("swa-full-tokens-ratio", default=0.8)


def _default_fraction(flags: Flags, shape: Shape, split: Split, gpu: Gpu) -> float:
    """SGLang 1.0.1's rule of thumb, which counts in MiB."""
    _, chunk, *graphs = next(row for row in _DEFAULTS if gpu.memory < row[0] * GIB)
    chunk = flags.count("chunked-prefill-size", default=chunk, least=-1)
    chunk = max(chunk, 2048) if chunk > 0 else flags.count("max-prefill-tokens", default=16384)
    reserve = 512 + 1.5 * chunk + 128 * split.gpus
    if not flags.given("disable-cuda-graph"):
        largest = graphs[split.tensor >= 4]
        reserve += 2 * flags.count("cuda-graph-max-bs", "max-running-requests", default=largest)
        prefill_graphs = 42 if chunk < 4096 else 42 + chunk // 512
        reserve += 1536 if shape.latent else 8 * prefill_graphs
    if gpu.memory > 60 * GIB:
        reserve = max(reserve, 10240)
    return max(1 - reserve * MIB / gpu.memory, 0.01) * (0.95 if shape.multimodal else 1)
