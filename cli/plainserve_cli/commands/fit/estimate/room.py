"""Judges whether a GPU has room for one request of full length, given the estimate's error."""

from collections.abc import Sequence
from dataclasses import dataclass

from plainserve_cli.commands.fit.estimate.precision import Precision
from plainserve_cli.commands.fit.estimate.result import Estimate, Memory
from plainserve_cli.commands.fit.model.shape import Shape
from plainserve_cli.commands.fit.sizes import GIB, in_words

# Wider than the worst miss in the measured runs, which a test holds them to.
_FIXED_ERROR = 0.5 * GIB
_WEIGHTS_ERROR = 0.01
# Engines pad and repack quantised weights.
_QUANTISED_WEIGHTS_ERROR = 0.04
# The rest are judgements, for what was not measured.
# The H100's overhead is at the high end: most GPUs need far less to communicate.
_OVERHEAD_SMALLER, _OVERHEAD_LARGER = 0.6, 0.25
_ENCODER_ACTIVATIONS = 2 * GIB


@dataclass(frozen=True)
class Room:
    """One GPU's memory, in bytes."""

    total: float
    weights: float
    overhead: float
    cache: float
    """What is left for it. Below 0 if the rest is already too much."""
    per_token: float
    per_request: float
    hope: float
    """The cache may be so much larger."""
    fear: float
    """Or so much smaller."""

    @property
    def requests(self) -> float:
        return self.cache / self.per_request


def error_of(
    shape: Shape, precision: Precision, weights: float, overhead: float, *, measured: bool
) -> tuple[float, float]:
    """How much larger, and how much smaller, the cache may turn out."""
    quantised = precision.quantised_files or precision.quantised_width
    error = _FIXED_ERROR + weights * (_QUANTISED_WEIGHTS_ERROR if quantised else _WEIGHTS_ERROR)
    unmeasured = 0 if measured else overhead
    fear = error + unmeasured * _OVERHEAD_LARGER + _ENCODER_ACTIVATIONS * shape.multimodal
    return error + unmeasured * _OVERHEAD_SMALLER, fear


def judge(estimate: Estimate, rooms: Sequence[Room], block: int = 1) -> Memory:
    """Adds the fullest GPU's memory to the estimate, with a refusal or a doubt if it has one."""
    room = min(rooms, key=lambda room: room.requests)
    cache = max(room.cache, 0)
    tokens = int(cache / room.per_token) // block * block
    estimate.memory = Memory(
        room.total, room.weights, room.overhead, cache, tokens, max(room.requests, 0)
    )
    if room.cache > 0:
        finding = (
            f"A context of {estimate.context:,} tokens needs {in_words(room.per_request)} of KV "
            f"cache, and {in_words(cache)} is left for it"
        )
    else:
        finding = (
            f"The weights take {in_words(room.weights)} on each GPU, and the engine has "
            f"{in_words(max(room.weights + room.cache, 0))} for them and the KV cache"
        )
    if any(each.cache + each.hope < each.per_request for each in rooms):
        estimate.refusals.append(f"{finding}.")
    elif any(each.cache - each.fear < each.per_request for each in rooms):
        error = room.hope if room.requests < 1 else room.fear
        estimate.doubts.append(f"{finding}, give or take {in_words(error)}.")
    return estimate.memory
