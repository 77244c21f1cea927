"""An estimate of one device's memory, its margins of error, and the verdict that follows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from plainserve.sizing import GIB, MIB, format_bytes
from plainserve.sizing.model import Shape
from plainserve.sizing.parallelism import Precision

CUDA_CONTEXT = 0.51 * GIB
"""What CUDA takes before an engine looks at the free memory, as measured on the H100."""

# These margins are wider than the worst miss in the measured runs. A test checks that.
_FIXED_ERROR = 0.5 * GIB
_WEIGHTS_ERROR = 0.01
# Engines pad and repack quantised weights.
_QUANTISED_WEIGHTS_ERROR = 0.04
# The rest are judgements, for what was not measured.
# The H100's overhead is at the high end: most GPUs need far less to communicate.
_OVERHEAD_SMALLER, _OVERHEAD_LARGER = 0.6, 0.25
_ENCODER_ACTIVATIONS = 2 * GIB


class Verdict(StrEnum):
    """The answer of `fit`."""

    FITS = "Fits"
    TIGHT = "Tight"
    DOES_NOT_FIT = "DoesNotFit"
    UNKNOWN = "Unknown"

    @property
    def fails(self) -> bool:
        return self is Verdict.DOES_NOT_FIT


@dataclass(frozen=True)
class MemoryUse:
    """The fullest GPU, or the container where there is none. Sizes are in bytes."""

    total: float
    weights: float
    overhead: float
    cache: float
    tokens: int
    requests: float
    """How many requests of full length the cache holds at once."""


@dataclass
class Estimate:
    """What an engine's formulas found. Each list holds whole sentences."""

    context: int = 0
    """The tokens of one request of full length."""
    gpus: int = 0
    memory: MemoryUse | None = None
    refusals: list[str] = field(default_factory=list)
    """Why the model does not fit, even if the estimate errs in its favour."""
    warnings: list[str] = field(default_factory=list)
    """Why it may not fit."""
    unknowns: list[str] = field(default_factory=list)
    """What the formulas leave out."""
    notes: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> Verdict:
        if self.refusals:
            return Verdict.DOES_NOT_FIT
        if self.unknowns:
            return Verdict.UNKNOWN
        return Verdict.TIGHT if self.warnings else Verdict.FITS

    @property
    def reasons(self) -> list[str]:
        return self.refusals or self.unknowns + self.warnings


@dataclass(frozen=True)
class Calibration:
    """The constants that were fitted to runs of vLLM 0.19.0 on the H100, in bytes.

    tests/unit/fit/test_real_runs.py derives them again from the runs.
    """

    per_logit: float = 14.9
    """The sampler holds several copies of the logits of a full batch."""
    libraries: float = 0.25 * GIB
    """What CUDA's libraries allocate outside PyTorch."""
    communication: float = 1.85 * GIB
    """The buffers of tensor parallelism."""
    graphs_per_layer: float = 27 * MIB


CALIBRATED = Calibration()


@dataclass(frozen=True)
class GpuBudget:
    """One GPU's memory, in bytes."""

    total: float
    weights: float
    overhead: float
    cache: float
    """What is left for the KV cache. Below 0 if the rest is already too much."""
    per_token: float
    per_request: float
    margin_above: float
    """By how much the real cache may be larger."""
    margin_below: float
    """By how much it may be smaller."""

    @property
    def requests(self) -> float:
        return self.cache / self.per_request


def margins(
    shape: Shape, precision: Precision, weights: float, overhead: float, *, measured: bool
) -> tuple[float, float]:
    """How much larger, and how much smaller, the cache may turn out."""
    quantised = precision.quantised_files or precision.quantised_width
    error = _FIXED_ERROR + weights * (_QUANTISED_WEIGHTS_ERROR if quantised else _WEIGHTS_ERROR)
    unmeasured = 0 if measured else overhead
    margin_below = error + unmeasured * _OVERHEAD_LARGER + _ENCODER_ACTIVATIONS * shape.multimodal
    return error + unmeasured * _OVERHEAD_SMALLER, margin_below


def check_cache(estimate: Estimate, budgets: Sequence[GpuBudget], block: int = 1) -> MemoryUse:
    """Adds the fullest GPU's memory to the estimate, with a refusal or a warning if it has one."""
    budget = min(budgets, key=lambda budget: budget.requests)
    cache = max(budget.cache, 0)
    tokens = int(cache / budget.per_token) // block * block
    estimate.memory = MemoryUse(
        budget.total, budget.weights, budget.overhead, cache, tokens, max(budget.requests, 0)
    )
    if budget.cache > 0:
        finding = (
            f"A context of {estimate.context:,} tokens needs {format_bytes(budget.per_request)} "
            f"of KV cache, and {format_bytes(cache)} is left for it"
        )
    else:
        finding = (
            f"The weights take {format_bytes(budget.weights)} on each GPU, and the engine has "
            f"{format_bytes(max(budget.weights + budget.cache, 0))} for them and the KV cache"
        )
    if any(each.cache + each.margin_above < each.per_request for each in budgets):
        estimate.refusals.append(f"{finding}.")
    elif any(each.cache - each.margin_below < each.per_request for each in budgets):
        error = budget.margin_above if budget.requests < 1 else budget.margin_below
        estimate.warnings.append(f"{finding}, give or take {format_bytes(error)}.")
    return estimate.memory
