"""llama.cpp's server."""

from plainserve.engines.llamacpp.launch import LlamaCpp

BACKENDS = {"LlamaCpp": LlamaCpp()}
