"""llama.cpp allocates the cache that its flags ask for, on GPUs or within the memory limit."""

import bisect
from dataclasses import dataclass

from plainserve_cli.commands.fit.errors import NotCoveredError
from plainserve_cli.commands.fit.estimate.deployment import Deployment, Flags
from plainserve_cli.commands.fit.estimate.result import Estimate, Memory
from plainserve_cli.commands.fit.gpus.table import Gpu
from plainserve_cli.commands.fit.model import gguf_keys
from plainserve_cli.commands.fit.model.checkpoint import Checkpoint
from plainserve_cli.commands.fit.model.shape import Shape
from plainserve_cli.commands.fit.sizes import GIB, MIB, in_words, round_up

CONTEXT_FLAGS = ("ctx-size", "c")
CACHE_TYPE_FLAGS = (("cache-type-k", "ctk"), ("cache-type-v", "ctv"))
_LAYER_FLAGS = ("gpu-layers", "n-gpu-layers", "ngl")
_ADDITIONS = ("model-draft", "spec-draft-model", "md", "mmproj", "mm", "lora")
_OTHER_LAYOUTS = ("cpu-moe", "cmoe", "n-cpu-moe", "ncmoe", "override-tensor", "ot", "rpc")
_UNEVEN_SPLITS = ("tensor-split", "ts")
# The bytes of 32 numbers.
_CACHE_TYPES = {
    **{"f32": 128, "f16": 64, "bf16": 64, "q8_0": 34, "q5_1": 24, "q5_0": 22},
    **{"q4_1": 20, "q4_0": 18, "iq4_nl": 18},
}
_CELL_PADDING = 256
_AUTOMATIC_SLOTS = 4
# Rough figures for the program with its tokenizer, and for CUDA. They only widen what is Tight.
_PROGRAM = 100 * MIB
_CUDA = 0.5 * GIB


@dataclass(frozen=True)
class _Cache:
    tokens: int
    per_request: int
    size: float


def estimate(checkpoint: Checkpoint, deployment: Deployment, gpu: Gpu | None) -> Estimate:
    flags, shape = deployment.flags, gguf_keys.shape_of(checkpoint.metadata)
    gpus = 0 if gpu is None else 1 if flags.word("split-mode", "sm") == "none" else deployment.gpus
    asked = flags.count(*CONTEXT_FLAGS, least=0)
    cache = _cache(shape, flags, asked or shape.positions.stated)
    scratch = (
        flags.count("ubatch-size", "ub", default=512) * 4 * (shape.vocabulary + 3 * shape.hidden)
    )
    result = Estimate(gpus=gpus)
    on_host = checkpoint.size + cache.size
    if gpu is not None:
        cache, on_host = _place_on_gpus(result, checkpoint, shape, flags, gpu, cache, scratch)
    result.context = min(cache.per_request, shape.positions.stated)
    requests = cache.tokens / result.context
    if result.memory is None:
        total = deployment.memory_limit or deployment.memory_request
        overhead = scratch + _PROGRAM
        result.memory = Memory(total, checkpoint.size, overhead, cache.size, cache.tokens, requests)
    _judge_host(result, deployment, on_host, _PROGRAM + (_CUDA if gpu else scratch))
    if cache.per_request > round_up(shape.positions.stated, _CELL_PADDING):
        result.doubts.append(
            f"{flags.key(*CONTEXT_FLAGS)} gives a request {cache.per_request:,} tokens, above the "
            f"model's context of {shape.positions.stated:,}. llama.cpp starts, and cuts it to that."
        )
    result.gaps += (f"The memory of {f} is not estimated." for f in _ADDITIONS if flags.given(f))
    return result


def _cache(shape: Shape, flags: Flags, context: int) -> _Cache:
    slots = max(flags.count("parallel", "np", least=-1), 0)
    shared = not slots or flags.switch("kv-unified", "kvu")
    streams = 1 if shared else slots
    cells = round_up(max(1, round_up(context, _CELL_PADDING) // streams), _CELL_PADDING)
    windows = shape.window * ((slots or _AUTOMATIC_SLOTS) if shared else 1)
    in_window = round_up(windows + flags.count("ubatch-size", "ub", default=512), _CELL_PADDING)
    sliding = 0 if flags.given("swa-full") else len(shape.sliding)
    kept = (shape.layers - sliding) * cells + sliding * min(cells, in_window)
    key_width, value_width = (_width(flags, names) for names in CACHE_TYPE_FLAGS)
    per_cell = shape.kv_heads * (shape.key_size * key_width + shape.value_size * value_width)
    return _Cache(cells * streams, cells, kept * streams * per_cell)


def _width(flags: Flags, names: tuple[str, ...]) -> float:
    if (kind := flags.word(*names, default="f16")) not in _CACHE_TYPES:
        raise flags.wrong(flags.name_in_use(*names), f"one of {', '.join(_CACHE_TYPES)}")
    return _CACHE_TYPES[kind] / 32


def _place_on_gpus(
    result: Estimate,
    checkpoint: Checkpoint,
    shape: Shape,
    flags: Flags,
    gpu: Gpu,
    cache: _Cache,
    scratch: float,
) -> tuple[_Cache, float]:
    """The cache that llama.cpp settles on, and the bytes that stay on the host."""
    for flag in (*_OTHER_LAYOUTS, *_UNEVEN_SPLITS):
        if flags.given(flag):
            raise NotCoveredError(f"{flag} places the weights in a way that is not estimated")
    gpus, overhead = max(result.gpus, 1), scratch + _CUDA
    room = max(gpu.memory - overhead - GIB, 0) * gpus  # --fit leaves 1 GiB free
    adjusts = flags.word("fit", default="on") in ("on", "true")
    if adjusts and not flags.values.keys() & CONTEXT_FLAGS:
        lengths = range(
            min(flags.count("fit-ctx", default=4096), cache.tokens), cache.tokens + 1, _CELL_PADDING
        )
        fitting = bisect.bisect(
            lengths, room - checkpoint.size, key=lambda n: _cache(shape, flags, n).size
        )
        if fitting < len(lengths):
            cache = _cache(shape, flags, lengths[max(fitting - 1, 0)])
            result.notes.append("llama.cpp shortens the context to what the GPU has room for.")
    offloaded = cache.size if flags.switch("kv-offload", "kvo", default=True) else 0
    share, layers = 1.0, flags.word(*_LAYER_FLAGS)
    if layers not in ("auto", "all", "-1"):
        share = min(1, flags.count(*_LAYER_FLAGS, least=0) / (shape.layers + 1))
    elif layers != "all" and adjusts and room < checkpoint.size + offloaded:
        share = room / (checkpoint.size + offloaded)
        result.doubts.append(
            f"Only {share:.0%} of the model fits on the GPU. The rest runs on the CPU."
        )
    weights, held = checkpoint.size * share / gpus, offloaded * share / gpus
    requests = cache.tokens / min(cache.per_request, shape.positions.stated)
    result.memory = Memory(gpu.memory, weights, overhead, held, cache.tokens, requests)
    finding = f"Weights and cache take {in_words(weights + held)} of a GPU's {in_words(gpu.memory)}"
    # The input embeddings stay on the host, at up to two bytes a number.
    if weights - 2 * shape.vocabulary * shape.hidden / gpus + held > gpu.memory:
        result.refusals.append(f"{finding}.")
    elif weights + held + overhead + _CUDA > gpu.memory:
        result.doubts.append(f"{finding}, and the rest about {in_words(overhead)}.")
    return cache, checkpoint.size + cache.size - (weights + held) * gpus


def _judge_host(result: Estimate, deployment: Deployment, held: float, overhead: float) -> None:
    limit, request = deployment.memory_limit, deployment.memory_request
    finding = f"Weights and cache take {in_words(held)} of the pod's memory"
    if not limit:
        if not result.gpus and held + overhead > request:
            result.gaps.append(f"{finding}. It requests less, and has no memory limit to check.")
    elif held > limit:
        result.refusals.append(f"{finding}, above its memory limit of {in_words(limit)}.")
    elif held + 2 * overhead > limit:
        rest = f"the rest about {in_words(overhead)}"
        result.doubts.append(f"{finding}, and {rest}, of a memory limit of {in_words(limit)}.")
    else:
        prompts = deployment.flags.count("cache-ram", "cram", default=8192, least=-1) * MIB
        if not 0 <= prompts <= (spare := limit - held - overhead):
            result.notes.append(
                "Its cache of earlier prompts may outgrow the memory limit; "
                f"cache-ram: {int(spare / MIB / 2)} would bound it."
            )
