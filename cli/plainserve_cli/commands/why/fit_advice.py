"""Decides after which failures `why` points to `plainserve fit`."""

from plainserve.api import kinds
from plainserve.api.reasons import Reason
from plainserve.validation.structure import child_of
from plainserve_cli.commands.why.adapters.base import View

_GPU_CAUSES = ("GpuOutOfMemory", "KvCacheTooSmall", "ModelTooLarge")


def can_fit_help(view: View, reason: str, cause: str) -> bool:
    """`fit` reads only ModelBoosters, and knows the host's memory only for llama.cpp."""
    if not isinstance(view.obj, kinds.ModelBooster):
        return False
    on_host = reason == Reason.OOM_KILLED or cause == "HostOutOfMemory"
    engine = child_of(child_of(view.obj.decode_spec(), "backend"), "type")
    return cause in _GPU_CAUSES or (on_host and engine == "LlamaCpp")
