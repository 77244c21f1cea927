"""vLLM's cache may be large enough, and the device still too small for all that it allocates."""

from plainserve_cli.commands.fit.estimate.calibration import CUDA_CONTEXT
from plainserve_cli.commands.fit.estimate.result import Estimate, Memory
from plainserve_cli.commands.fit.sizes import in_words


def judge_host(result: Estimate, memory: Memory) -> None:
    held = memory.weights + memory.cache
    if 0 < memory.total < held:
        limit = f"the memory limit of {in_words(memory.total)}"
        result.refusals.append(f"Weights and cache take {in_words(held)}, above {limit}.")
    result.gaps.append("What vLLM needs on a CPU beside weights and cache is not estimated.")


def judge_gpu(result: Estimate, memory: Memory, graphs: float, hope: float, fear: float) -> None:
    """`graphs` are those that the overhead leaves out. `hope` and `fear` are the error."""
    free = memory.total - CUDA_CONTEXT
    used = memory.weights + memory.overhead + memory.cache + graphs
    finding = f"The GPU has {in_words(free)} free, and these settings take about {in_words(used)}."
    if used - hope > free:
        result.refusals.append(finding)
    elif used + fear > free:
        result.doubts.append(finding)
