"""What check_argparse.py needs to know of SGLang. It runs in the engine's image."""

from __future__ import annotations

import argparse
import re
from importlib.util import find_spec
from pathlib import Path

MARK = "--mem-fraction-static"

# `sglang serve` picks its parser by the model, which a trial does not have.
may_be_diffusion = False


def prepare(line: list[str]) -> list[str]:
    global may_be_diffusion
    if line[0] == "-m":
        return line
    may_be_diffusion, arguments = True, line[2:]
    if any(word.startswith(("--model-type", "--dry-run")) for word in arguments):
        raise RuntimeError("sglang serve reads some of these flags itself")
    if arguments and not arguments[0].startswith("-"):
        arguments = ["--model-path", *arguments]
    return ["-m", "sglang.launch_server", *arguments]


def is_sure(message: str) -> bool:
    """Where another parser may be meant, only of a near miss that its code does not know."""
    if not may_be_diffusion:
        return True
    miss = re.match(r"unrecognized arguments: --([\w-]+) \(did you mean", message)
    package = find_spec("sglang")
    if not (miss and package and package.origin):
        return False
    name = re.compile(rf"\b{miss[1].replace('-', '[-_]')}\b".encode())
    sources = Path(package.origin).parent.glob("multimodal_gen/**/*.py")
    return not any(name.search(source.read_bytes()) for source in sources)


def validate(parsed: argparse.Namespace) -> str:
    """Its further checks look at the device and the model."""
    return ""
