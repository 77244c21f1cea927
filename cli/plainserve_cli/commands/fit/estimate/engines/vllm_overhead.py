"""What vLLM needs on a GPU beside weights and cache, as its trial run at start-up finds it."""

from typing import NamedTuple

from plainserve_cli.commands.fit.estimate.calibration import Calibration
from plainserve_cli.commands.fit.estimate.engines.vllm_versions import Batch
from plainserve_cli.commands.fit.estimate.split import Stage
from plainserve_cli.commands.fit.model.shape import Shape

# At its peak a layer holds the gate, the up projection and their product, and about this many
# tensors of the hidden size: its input, the residual, the norms, and those of attention.
_HIDDEN_TENSORS = 7


class Overhead(NamedTuple):
    """In bytes."""

    activations: float
    outside_torch: float
    graphs: float


def overhead_of(
    shape: Shape, stage: Stage, tensor_size: int, width: int, batch: Batch, constants: Calibration
) -> Overhead:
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
    return Overhead(
        activations=max(layer, sampler) + (experts + encoded_images) * per_number,
        outside_torch=constants.libraries + constants.communication * (tensor_size > 1),
        graphs=constants.graphs_per_layer * len(stage.layers),
    )
