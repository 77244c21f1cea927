"""What check_argparse.py needs to know of vLLM. It runs in the engine's image."""

from __future__ import annotations

import argparse
import re
from importlib import import_module, metadata

MARK = "--tensor-parallel-size"
# The choices of a device are those of the platform. And an older `vllm serve` insists on a
# positional model, which the module that its image runs does not.
DOUBTFUL = re.compile(
    r"device\S* invalid choice|invalid choice: '(?:cuda|rocm|[hntx]pu)'|model_tag"
)


def prepare(line: list[str]) -> list[str]:
    """The parser cannot be built without a platform, so it gets the CPU's."""
    platform = import_module("vllm.platforms").current_platform
    if type(platform).__name__ == "UnspecifiedPlatform":
        points = (point for found in metadata.distributions() for point in found.entry_points)
        if any(point.group == "vllm.platform_plugins" for point in points):
            raise RuntimeError("a platform's plugin may add flags, but only with its device")
        # In place, because importing vllm may have bound the object to other names.
        platform.__class__ = import_module("vllm.platforms.cpu").CpuPlatform
    return line


def is_sure(message: str) -> bool:
    return not DOUBTFUL.search(message)


def validate(parsed: argparse.Namespace) -> str:
    """The flags that need or exclude each other."""
    parsed.chat_template = None  # it may be a file that only a real start has
    try:
        import_module("vllm.entrypoints.cli.serve").ServeSubcommand().validate(parsed)
    except (TypeError, ValueError) as error:
        if not str(error).startswith("Error: --"):
            raise
        return f"argument {str(error).split()[1]}: {str(error).removeprefix('Error: ')}"
    return ""
