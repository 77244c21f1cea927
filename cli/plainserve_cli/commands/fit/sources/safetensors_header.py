"""Finds how wide the numbers of a safetensors file are, which config.json may misstate."""

import math
import tempfile
from collections import Counter

from safetensors import SafetensorError, safe_open

from plainserve_cli.commands.fit.errors import FitError
from plainserve_cli.commands.fit.sizes import MIB
from plainserve_cli.commands.fit.sources.files import Files

_LENGTH_BYTES = 8
_LONGEST_HEADER = 3 * MIB
_WIDTHS = {"F32": 4, "F16": 2, "BF16": 2}


def stored_width(files: Files, path: str, size: int) -> int | None:
    """That of most of its numbers. None for a quantised type, or a header too long to fetch."""
    start = files.read(path, 0, _LENGTH_BYTES)
    length = int.from_bytes(start, "little")
    if not 0 < length <= size - _LENGTH_BYTES:
        raise FitError(f"{path} is not a safetensors file, or only a part of one")
    if length > _LONGEST_HEADER:
        return None
    numbers: Counter[str] = Counter()
    try:
        # The library reads only whole files, so it gets one with a hole in place of the weights.
        with tempfile.NamedTemporaryFile() as hollow:
            hollow.write(start + files.read(path, _LENGTH_BYTES, length))
            hollow.truncate(size)
            with safe_open(hollow.name, framework="numpy") as tensors:
                for tensor in map(tensors.get_slice, tensors.keys()):
                    numbers[tensor.get_dtype()] += math.prod(tensor.get_shape())
    except SafetensorError as error:
        raise FitError(f"{path} is damaged: {error}") from error
    except (OSError, MemoryError):  # a file system with no holes, or a limit on mapped memory
        return None
    return _WIDTHS.get(max(numbers, key=numbers.__getitem__, default=""))
