"""The inference engines. To add one, write its module, and name it here and in the CRD's schema."""

from plainserve.engines.engine import Engine
from plainserve.engines.llamacpp.launch import LlamaCpp
from plainserve.engines.sglang.launch import SGLang
from plainserve.engines.vllm.launch import VLLM, DisaggregatedVLLM

ENGINES: dict[str, Engine] = {
    "vLLM": VLLM(),
    "vLLMDisaggregated": DisaggregatedVLLM(),
    "SGLang": SGLang(),
    "LlamaCpp": LlamaCpp(),
}
"""By backend.type."""
