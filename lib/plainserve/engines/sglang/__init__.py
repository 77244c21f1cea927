"""SGLang."""

from plainserve.engines.sglang.launch import SGLang

BACKENDS = {"SGLang": SGLang()}
