"""How tensor and pipeline parallelism share out a model's layers and weights."""

from collections.abc import Iterator
from dataclasses import dataclass

from plainserve_cli.commands.fit.estimate.deployment import Deployment, Flags
from plainserve_cli.commands.fit.estimate.precision import Precision
from plainserve_cli.commands.fit.model.checkpoint import Checkpoint
from plainserve_cli.commands.fit.model.number_types import NumberTypes
from plainserve_cli.commands.fit.model.shape import Shape

TENSOR_FLAGS = ("tensor-parallel-size", "tp-size", "tp")
PIPELINE_FLAGS = ("pipeline-parallel-size", "pp-size", "pp")
DATA_FLAGS = ("data-parallel-size", "dp-size", "dp")
EXPERT_SWITCHES = ("enable-expert-parallel", "ep")
EXPERT_SIZES = ("ep-size", "expert-parallel-size", "ep")
# A judgement: it is about a fifth of the smaller models' files.
_SHARE_FOR_SPEECH = 0.25


@dataclass(frozen=True)
class Split:
    """The parallel sizes."""

    tensor: int
    pipeline: int

    @property
    def gpus(self) -> int:
        return self.tensor * self.pipeline


@dataclass(frozen=True)
class Stage:
    """What each GPU of one pipeline stage holds."""

    layers: range
    weights: float
    is_last: bool
    maybe_unloaded: float
    """So much of `weights` may be parts of the files that the engine skips."""


def split_of(deployment: Deployment) -> Split:
    flags = deployment.flags
    # With no size at all, the booster makes each pod a stage.
    sized = flags.values.keys() & {*TENSOR_FLAGS, *PIPELINE_FLAGS, "data-parallel-size"}
    pipeline = flags.count(*PIPELINE_FLAGS, default=1 if sized else deployment.pods)
    return Split(flags.count(*TENSOR_FLAGS, default=1), pipeline)


def copies_of(deployment: Deployment) -> int:
    """How many times its split it takes. SGLang's data-parallel attention stays within one."""
    flags = deployment.flags
    return 1 if flags.given("enable-dp-attention") else flags.count(*DATA_FLAGS, default=1)


def split_refusals(shape: Shape, types: NumberTypes, split: Split) -> Iterator[str]:
    size, lead = split.tensor, f"The tensor-parallel size {split.tensor} does not divide"
    # Experts may be padded, or shared out whole.
    group = 0 if shape.active_experts else types.group
    if shape.heads % size:
        yield f"{lead} the {shape.heads} attention heads."
    elif not shape.latent and shape.kv_heads % size and size % shape.kv_heads:
        yield f"{lead} the {shape.kv_heads} KV heads, and is no multiple of them."
    elif size > 1 and group and shape.intermediate % (size * group):
        groups = f"whole {types.method} groups of {group}"
        yield f"{lead} the intermediate size {shape.intermediate:,} into {groups}."
    if split.pipeline > shape.layers:
        yield f"The pipeline-parallel size {split.pipeline} is above the {shape.layers} layers."


def split_doubts(shape: Shape, types: NumberTypes, split: Split, flags: Flags) -> Iterator[str]:
    cuts_experts = split.tensor > 1 and shape.active_experts
    if not (cuts_experts and types.method == "fp8" and types.group):
        return
    whole = flags.given(*EXPERT_SWITCHES) or flags.count(*EXPERT_SIZES, default=1) > 1
    if not whole and shape.expert_size % (split.tensor * types.group):
        yield (
            f"The tensor-parallel size {split.tensor} does not divide the experts' size "
            f"{shape.expert_size:,} into whole fp8 blocks of {types.group}, which many versions "
            "of the engine refuse."
        )


def stages_of(
    checkpoint: Checkpoint, shape: Shape, types: NumberTypes, precision: Precision, split: Split
) -> Iterator[Stage]:
    table = shape.vocabulary * shape.hidden * precision.width
    tables = 1 if shape.tied_embeddings else 2
    loaded = float(checkpoint.size)
    if not precision.quantised_files:
        stored = checkpoint.stored_width or shape.plain_width(checkpoint.size) or types.width
        loaded *= precision.width / stored
    table = min(table, int(loaded / tables))
    in_layers = loaded - tables * table
    if precision.quantised_width:
        in_layers *= precision.quantised_width / precision.width
    # Quantisers often save a tied table twice.
    unloaded = table * (shape.tied_embeddings and precision.quantised_files)
    unloaded_share = (unloaded + in_layers * _SHARE_FOR_SPEECH * shape.speaks) / max(loaded, 1)
    per_layer = in_layers / (shape.layers + shape.draft_layers)
    for layers in _layers_of_stages(shape.layers, min(split.pipeline, shape.layers)):
        first, last = layers.start == 0, layers.stop == shape.layers
        shared = len(layers) * per_layer + min(first + last, tables) * table
        weights = shared / split.tensor
        yield Stage(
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
    positions = shape.positions
    length = positions.stated * (positions.factor if positions.scaling == "linear" else 1)
    return length * shape.key_size * precision.width
