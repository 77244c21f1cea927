"""How tensor and pipeline parallelism share out a model's layers and weights."""

from collections.abc import Iterator
from dataclasses import dataclass

from plainserve.sizing.config_json import Dtypes
from plainserve.sizing.model import Checkpoint, Shape

# A judgement: the speech model is about a fifth of the smaller models' files.
_SHARE_FOR_SPEECH = 0.25


@dataclass(frozen=True)
class Precision:
    """How many bytes one number takes in the engine."""

    width: int
    """Of activations, and of weights that are not quantised."""
    cache_width: int
    quantised_width: float | None
    """Of the layers' weights, if the engine quantises them itself."""
    quantised_files: bool


@dataclass(frozen=True)
class Parallelism:
    """The tensor-parallel and the pipeline-parallel size."""

    tensor: int
    pipeline: int

    @property
    def gpus(self) -> int:
        return self.tensor * self.pipeline


@dataclass(frozen=True)
class PipelineStage:
    """What each GPU of one pipeline stage holds."""

    layers: range
    weights: float
    is_last: bool
    maybe_unloaded: float
    """The bytes of `weights` that the engine may skip when it loads the files."""


def parallelism_refusals(shape: Shape, dtypes: Dtypes, parallel: Parallelism) -> Iterator[str]:
    size, lead = parallel.tensor, f"The tensor-parallel size {parallel.tensor} does not divide"
    # Experts may be padded, or shared out whole.
    group = 0 if shape.active_experts else dtypes.group
    if shape.heads % size:
        yield f"{lead} the {shape.heads} attention heads."
    elif not shape.latent and shape.kv_heads % size and size % shape.kv_heads:
        yield f"{lead} the {shape.kv_heads} KV heads, and is no multiple of them."
    elif size > 1 and group and shape.intermediate % (size * group):
        groups = f"whole {dtypes.method} groups of {group}"
        yield f"{lead} the intermediate size {shape.intermediate:,} into {groups}."
    if parallel.pipeline > shape.layers:
        yield f"The pipeline-parallel size {parallel.pipeline} is above the {shape.layers} layers."


def stages_of(
    checkpoint: Checkpoint,
    shape: Shape,
    dtypes: Dtypes,
    precision: Precision,
    parallel: Parallelism,
) -> Iterator[PipelineStage]:
    table = shape.vocabulary * shape.hidden * precision.width
    tables = 1 if shape.tied_embeddings else 2
    loaded = float(checkpoint.size)
    if not precision.quantised_files:
        stored = checkpoint.stored_width or shape.unquantised_width(checkpoint.size) or dtypes.width
        loaded *= precision.width / stored
    table = min(table, int(loaded / tables))
    in_layers = loaded - tables * table
    if precision.quantised_width:
        in_layers *= precision.quantised_width / precision.width
    # Quantisers often save a tied table twice.
    unloaded = table * (shape.tied_embeddings and precision.quantised_files)
    unloaded_share = (unloaded + in_layers * _SHARE_FOR_SPEECH * shape.has_speech_model) / max(
        loaded, 1
    )
    per_layer = in_layers / (shape.layers + shape.draft_layers)
    for layers in _layers_of_stages(shape.layers, min(parallel.pipeline, shape.layers)):
        first, last = layers.start == 0, layers.stop == shape.layers
        shared = len(layers) * per_layer + min(first + last, tables) * table
        weights = shared / parallel.tensor
        yield PipelineStage(
            layers, weights + _rotation_table(shape, precision), last, weights * unloaded_share
        )


def _layers_of_stages(layers: int, stages: int) -> Iterator[range]:
    """As in vLLM, the layers that are left over go to the stages before the last."""
    share, left_over = divmod(layers, stages)
    start = 0
    for stage in range(stages):
        count = share + (0 < stages - 1 - stage <= left_over)
        yield range(start, start := start + count)


def _rotation_table(shape: Shape, precision: Precision) -> float:
    """RoPE's sines and cosines for every position: 2.5 GiB for a context of ten million."""
    context_length = shape.context_length
    length = context_length.stated * (
        context_length.factor if context_length.scaling == "linear" else 1
    )
    return length * shape.key_size * precision.width
