"""The vLLM flags that a worker's `config` stands for.

The tables hold the exceptions in the parser of vLLM 0.35.0; `make check-vllm` tests them.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from plainserve.engines.config import as_switch, as_text, with_value

# vLLM takes these only after one dash.
LONG_NAMES = {
    "O": "optimization-level",
    "ac": "attention-config",
    "asc": "api-server-count",
    "cc": "compilation-config",
    "dc": "diffusion-config",
    "dcp": "decode-context-parallel-size",
    "dp": "data-parallel-size",
    "dpa": "data-parallel-address",
    "dpb": "data-parallel-backend",
    "dpe": "data-parallel-external-lb",
    "dph": "data-parallel-hybrid-lb",
    "dpl": "data-parallel-size-local",
    "dpm": "data-parallel-multi-port-external-lb",
    "dpn": "data-parallel-rank",
    "dpp": "data-parallel-rpc-port",
    "dpr": "data-parallel-start-rank",
    "ep": "enable-expert-parallel",
    "n": "nnodes",
    "pcp": "prefill-context-parallel-size",
    "pp": "pipeline-parallel-size",
    "q": "quantization",
    "r": "node-rank",
    "sc": "speculative-config",
    "tp": "tensor-parallel-size",
}
# Switches with no negative form, which are off unless given.
_PLAIN_SWITCHES = {
    "aggregate-engine-logging",
    "data-parallel-multi-port-external-lb",
    "disable-log-requests",
    "disable-log-stats",
    "grpc",
    "headless",
}
# vLLM also takes --enable-x for these, and --disable-x for the rest, but --no- only before the
# name that it declares. That form is the one that older versions know too.
_DECLARED_AS_DISABLE = {
    "cascade-attn",
    "chunked-mm-input",
    "custom-all-reduce",
    "fastapi-docs",
    "frontend-multiprocessing",
    "hybrid-kv-cache-manager",
    "nccl-for-dp-synchronization",
    "sliding-window",
    "uvicorn-access-log",
}
_JSON_LISTS = {"allowed-headers", "allowed-methods", "allowed-origins"}
_COMMA_LISTS = {"device-ids", "disable-access-log-for-endpoints"}
_REPEATED = {"middleware"}
# Their values are names, even where one reads as true or false.
_TEXT = {"served-model-name", "api-key", "revision", "tokenizer"}


def is_spread(name: str, value: object) -> bool:
    """The value is a list whose items become arguments of their own."""
    special = name in _JSON_LISTS or name in _COMMA_LISTS or name in _REPEATED or "." in name
    return isinstance(value, list) and not special


def flags(values: Mapping[str, Any]) -> list[str]:
    return [argument for name in sorted(values) for argument in _flag(name, values[name])]


def _flag(name: str, value: Any) -> Iterator[str]:
    if "." in name or (name in _TEXT and isinstance(value, bool)):
        yield from with_value(name, as_text(value))
        return
    value = value if name in _TEXT else as_switch(value)
    if value is True or value == "":
        yield f"--{name}"
    elif value is False:
        yield from _switched_off(name)
    elif not isinstance(value, list) or name in _JSON_LISTS:
        yield from with_value(name, as_text(value))
    elif name in _REPEATED:
        for item in value:
            yield from with_value(name, as_text(item))
    elif value and name in _COMMA_LISTS:
        yield from with_value(name, ",".join(map(as_text, value)))
    elif value:
        yield from (f"--{name}", *map(as_text, value))


def _switched_off(name: str) -> Iterator[str]:
    verb, _, feature = name.partition("-")
    if name in _PLAIN_SWITCHES:
        return
    if verb == "no":
        yield f"--{feature}"
    elif verb == "enable" and feature in _DECLARED_AS_DISABLE:
        yield f"--disable-{feature}"
    elif verb == "disable" and feature not in _DECLARED_AS_DISABLE:
        yield f"--enable-{feature}"
    else:
        yield f"--no-{name}"
