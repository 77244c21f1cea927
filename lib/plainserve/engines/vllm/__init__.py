"""vLLM, as one server or as a pair of prefill and decode engines."""

from plainserve.engines.vllm.launch import VLLM, DisaggregatedVLLM

BACKENDS = {"vLLM": VLLM(), "vLLMDisaggregated": DisaggregatedVLLM()}
