"""The defaults that depend on vLLM's version and on the GPU."""

import re
from typing import NamedTuple

from plainserve_cli.commands.fit.gpus.table import Gpu
from plainserve_cli.commands.fit.sizes import GIB

Version = tuple[int, int]

NEWEST: Version = (0, 35)
MEASURED: Version = (0, 19)
# The first version that has each of these.
SMALLER_ACTIVATIONS: Version = (0, 17)
UTILISATION_92: Version = (0, 20)
COUNTS_GRAPHS: Version = (0, 21)
LOGS_USABLE_TOKENS: Version = (0, 21)
"""Before it, the log counted a sliding layer's cache as if the layer kept every token."""
# These may have come a few versions earlier, since not every version was compared.
PREFERS_MODEL_MAX_LENGTH: Version = (0, 10)
COUNTS_BATCHES_IN_FLIGHT: Version = (0, 32)
YARN_IS_APPLIED: Version = (0, 32)
LARGER_BATCHES: Version = (0, 32)
EXTENSIBLE_CACHE: Version = (0, 34)
NO_VOLTA: Version = (0, 35)

# Other tags, such as NVIDIA's 25.09, are not vLLM's versions.
_TAG = re.compile(r"[^@]*vllm[^:@]*:v?([01])\.([0-9]{1,3})\b.*", re.IGNORECASE)


class Batch(NamedTuple):
    """The most that one step takes on."""

    tokens: int
    sequences: int


def version_of(image: str) -> Version | None:
    match = _TAG.fullmatch(image)
    return (int(match[1]), int(match[2])) if match else None


def default_batch(gpu: Gpu, version: Version) -> Batch:
    if gpu.memory < 70 * GIB or "a100" in gpu.name.lower():
        return Batch(2048, 256)
    return Batch(16384 if gpu.memory >= 160 * GIB and version >= LARGER_BATCHES else 8192, 1024)
