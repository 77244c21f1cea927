"""Reads a model's shape from the keys of its GGUF header."""

import re

from plainserve.api.meta import Json
from plainserve.sizing import NotCoveredError
from plainserve.sizing.model import MOST_LAYERS, ContextLength, Fields, Shape, all_but_every

_UNCOVERED = re.compile(
    r"(ssm|wkv|shortconv|kda|attention\.indexer)\..*|decoder_block_count"
    r"|attention\.(shared_kv_layers|compress_ratios)"
)
# llama.cpp has these patterns of sliding layers in its code, and not in the file. Any other model
# with no pattern is given a full cache, as most of them are by llama.cpp.
_SLIDING_PERIODS = {"gemma2": 2, "gemma3": 6, "cohere2": 4, "gpt-oss": 2, "exaone4": 4, "olmo2": 4}


def shape_of(header: Json) -> Shape:
    architecture = Fields(header, "the GGUF header").text("general.architecture")
    prefix = f"{architecture}."
    own = {key.removeprefix(prefix): v for key, v in header.items() if key.startswith(prefix)}
    keys = Fields(own, "the GGUF header", prefix)
    if found := [key for key, value in own.items() if value and _UNCOVERED.fullmatch(key)]:
        raise NotCoveredError(f"{prefix}{found[0]} shows layers with another kind of cache")
    if own.get("attention.causal") is False:
        raise NotCoveredError(f"{prefix}attention.causal shows an encoder, which has no cache")
    stored = keys.count("block_count", most=MOST_LAYERS)
    layers = max(1, stored - keys.count("nextn_predict_layers", default=0))
    heads, hidden = keys.count("attention.head_count"), keys.count("embedding_length")
    key_size, value_size = (
        keys.count(f"attention.{part}_length", default=max(1, hidden // heads))
        for part in ("key", "value")
    )
    if own.get("attention.key_length_swa", key_size) != key_size:
        raise NotCoveredError(f"its layers differ in {prefix}attention.key_length")
    window = keys.count("attention.sliding_window", default=0)
    return Shape(
        layers=layers,
        heads=heads,
        kv_heads=keys.count("attention.head_count_kv", default=heads),
        key_size=key_size,
        # With MLA the values are a view of the keys. Older files have no such key, and keep both.
        value_size=0 if "attention.key_length_mla" in own else value_size,
        hidden=hidden,
        intermediate=4 * hidden
        if isinstance(own.get("feed_forward_length"), list)
        else keys.count("feed_forward_length", default=4 * hidden),
        vocabulary=keys.count("vocab_size", default=0),
        context_length=ContextLength(keys.count("context_length")),
        window=window,
        sliding=_sliding(keys, architecture, layers) if window else frozenset(),
    )


def _sliding(keys: Fields, architecture: str, layers: int) -> frozenset[int]:
    name = "attention.sliding_window_pattern"
    if isinstance(pattern := keys.values.get(name), list):
        return frozenset(layer for layer, slides in enumerate(pattern[:layers]) if slides)
    return all_but_every(keys.count(name, default=_SLIDING_PERIODS.get(architecture, 1)), layers)
