"""Every constant that was fitted to measurements: of vLLM 0.19.0, on the H100.

tests/unit/fit/test_real_runs.py derives them again from the runs.
"""

from dataclasses import dataclass

from plainserve_cli.commands.fit.sizes import GIB, MIB


@dataclass(frozen=True)
class Calibration:
    """In bytes."""

    per_logit: float = 14.9
    """The sampler holds several copies of the logits of a full batch."""
    libraries: float = 0.25 * GIB
    """What CUDA's libraries allocate outside PyTorch."""
    communication: float = 1.85 * GIB
    """The buffers of tensor parallelism."""
    graphs_per_layer: float = 27 * MIB


CALIBRATED = Calibration()
CUDA_CONTEXT = 0.51 * GIB
"""Taken before an engine looks at the free memory."""
