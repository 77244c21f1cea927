"""One file for each program whose log we know. A container may run several, so all apply."""

import re
from collections.abc import Callable, Iterable

from plainserve.engines.llamacpp import log as llamacpp
from plainserve.engines.log_profile import Profile
from plainserve.engines.sglang import log as sglang
from plainserve.engines.vllm import log as vllm
from plainserve_extractor.diagnosis.programs import (
    downloaders,
    native,
    ollama,
    python,
    pytorch,
    ray,
    tgi,
    triton,
)

# Prefixes and marks are tried in this order. A program stands before those that it embeds, as
# Ollama does llama.cpp, and the forms that many programs share come last.
PROFILES = (
    ollama.PROFILE,
    tgi.PROFILE,
    sglang.PROFILE,
    vllm.PROFILE,
    triton.PROFILE,
    llamacpp.PROFILE,
    downloaders.PLAINSERVE,
    downloaders.KSERVE,
    downloaders.KTHENA,
    downloaders.CLIENTS,
    ray.PROFILE,
    pytorch.PROFILE,
    python.PROFILE,
    native.PROFILE,
)
_MARKS = tuple((re.compile(mark), p.program) for p in PROFILES for mark in p.marks)


def any_of(field: Callable[[Profile], Iterable[str]]) -> re.Pattern[str]:
    """One pattern that matches what any profile lists in that field."""
    return re.compile("|".join(pattern for profile in PROFILES for pattern in field(profile)))


def program_of(log: str) -> str | None:
    return next((program for mark, program in _MARKS if mark.search(log)), None)
