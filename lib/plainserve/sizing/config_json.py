"""Reads a model's shape and dtypes from its config.json, and says whether the formulas cover it."""

import re
from dataclasses import dataclass

from plainserve.api.meta import Json
from plainserve.sizing import NotCoveredError
from plainserve.sizing.model import MOST_LAYERS, ContextLength, Fields, Shape, all_but_every
from plainserve.validation.violation import quoted

_TEXT_PARTS = ("text_config", "llm_config", "language_config")
_UNCOVERED = {
    "layers that keep a state in place of keys and values": re.compile(
        r"(^|_)(mamba|ssm|rwkv|lru|d_state|state_size|d_conv|conv_kernel|conv_l_cache|time_mix)(_|$)"
        r"|^linear_(attn|attention|conv|key|value|num)|^full_attention_interval$"
        r"|^(hybrid_override_pattern|layers_block_type|block_types|attn_type_list|rescale_every)$"
        r"|^(layer_group_size|mixer_types|mb_per_layer)$"
    ),
    "sparse or compressed attention": re.compile(r"^(index_(topk|head_dim)|compress_r|rswa_)"),
    "layers that attend more than once": re.compile(r"^(total_ut_steps|loop_num|zero_expert_num)$"),
    "layers whose caches differ in size, or are shared": re.compile(
        r"^(num_kv_shared_layers|use_cla|block_configs|(swa|global)_head_dim"
        r"|(swa_num|num_global)_key_value_heads|num_key_value_heads_per_layer)$"
    ),
    "an encoder, whose cache does not grow by the token": re.compile(
        r"^(is_encoder_decoder|cross_attention_layers|type_vocab_size|use_bidirectional_attention)$"
        r"|^(global_attn_every_n_layers|relative_attention_num_buckets)$"
    ),
}
_FULL_LAYERS = ("full_attention", "attention")
_WINDOW_LAYERS = ("sliding_attention", "chunked_attention")
_ACTIVE_EXPERTS = (
    *("num_experts_per_tok", "num_experts_per_token", "experts_per_token"),
    *("moe_topk", "moe_top_k", "moe_k"),
)
_LENGTHS = (
    *("max_position_embeddings", "n_positions", "max_seq_len", "seq_length"),
    *("max_sequence_length", "max_seq_length"),
)
# Files leave out what equals the default of their class in transformers. These are the types
# whose published files do so. They have no bearing on which models are covered.
_CLASS_DEFAULTS: dict[str, Json] = {
    "llama": {
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "hidden_size": 4096,
        "intermediate_size": 11008,
        "vocab_size": 32000,
    },
    "mistral": {
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "vocab_size": 32000,
    },
    "gemma": {"tie_word_embeddings": True},
    "gemma2": {"sliding_window_pattern": 2, "tie_word_embeddings": True},
    "gemma3_text": {
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "vocab_size": 262208,
        "max_position_embeddings": 131072,
        "sliding_window_pattern": 6,
        "tie_word_embeddings": True,
    },
    "cohere2": {"sliding_window_pattern": 4, "tie_word_embeddings": True},
}
# vLLM's own list of the models that overflow in float16.
_NO_FLOAT16 = ("gemma2", "gemma3", "gemma3_text", "glm4")


def shape_of(config: Json) -> Shape:
    text = _text_part(config)
    _check_covered(config | text.values)
    layers = text.count("num_hidden_layers", "n_layer", "n_layers", "num_layers", most=MOST_LAYERS)
    heads = text.count("num_attention_heads", "n_head", "n_heads")
    hidden = text.count("hidden_size", "n_embd", "n_embed", "d_model")
    intermediate = text.count(
        "intermediate_size", "ffn_hidden_size", "ffn_dim", "n_inner", default=4 * hidden
    )
    head_size = text.count("head_dim", "kv_channels", default=max(1, hidden // heads))
    rank, rotated = (text.count(name, default=0) for name in ("kv_lora_rank", "qk_rope_head_dim"))
    window, sliding = _windows(text, layers)
    return Shape(
        layers=layers,
        heads=heads,
        kv_heads=_kv_heads(text, heads),
        key_size=rotated if rank else head_size,
        value_size=text.count("v_head_dim", default=head_size),
        hidden=hidden,
        intermediate=intermediate,
        vocabulary=text.count("vocab_size", "padded_vocab_size"),
        context_length=_context_length(text),
        latent=rank and rank + rotated,
        window=window,
        sliding=sliding,
        active_experts=text.count(*_ACTIVE_EXPERTS, default=0),
        expert_size=text.count("moe_intermediate_size", default=intermediate),
        draft_layers=text.count("num_nextn_predict_layers", default=0),
        tied_embeddings=bool((config | text.values).get("tie_word_embeddings")),
        multimodal=any(config.get(f"{part}_config") for part in ("vision", "audio", "thinker")),
        has_speech_model=bool(config.get("talker_config")),
    )


def _text_part(config: Json) -> Fields:
    """The language model's fields, which a multimodal model nests."""
    whole = Fields(config, "config.json")
    outer = whole.part("thinker_config") if "thinker_config" in whole.values else whole
    text = outer.part(*_TEXT_PARTS) if outer.values.keys() & _TEXT_PARTS else outer
    kind = text.text("model_type") or whole.text("model_type")
    defaults = _CLASS_DEFAULTS.get("gemma3_text" if kind == "gemma3" else kind, {})
    # A whole config that lacks its dimensions is more likely a wrong file than a default model.
    return text if kind in ("llama", "mistral") and text is whole else text.with_defaults(defaults)


def _check_covered(values: Json) -> None:
    kinds = values.get("attn_type_list")
    if isinstance(kinds, list) and all(kind == 1 for kind in kinds):  # 1 is full attention
        values = values | {"attn_type_list": None}
    for what, pattern in _UNCOVERED.items():
        if found := [key for key, value in values.items() if value and pattern.search(key.lower())]:
            raise NotCoveredError(f"{found[0]} in config.json shows {what}")


def _kv_heads(text: Fields, heads: int) -> int:
    if text.values.get("multi_query") and not text.values.get("new_decoder_architecture"):
        return 1
    names = ("num_key_value_heads", "num_kv_heads", "n_head_kv", "multi_query_group_num")
    nested = text.part("attn_config").count("kv_n_heads", default=heads)
    return text.count(*names, "num_attention_groups", default=nested)


def _windows(text: Fields, layers: int) -> tuple[int, frozenset[int]]:
    kinds = text.items("layer_types")[:layers]
    if others := [kind for kind in kinds if kind not in (*_FULL_LAYERS, *_WINDOW_LAYERS)]:
        raise NotCoveredError(f"layer_types in config.json has {quoted(others[0])} layers")
    if text.values.get("use_sliding_window") is False or text.values.get("sliding_window") == -1:
        return 0, frozenset()
    if isinstance(text.values.get("sliding_window"), list):
        raise NotCoveredError("config.json gives each layer a sliding_window of its own")
    window = text.count("sliding_window", "attention_chunk_size", default=0)
    if not window:
        return 0, frozenset()
    if kinds:
        return window, frozenset(n for n, kind in enumerate(kinds) if kind in _WINDOW_LAYERS)
    if "sliding_window" not in text.values:  # attention is chunked where there is RoPE
        return window, all_but_every(text.count("no_rope_layer_interval", default=4), layers)
    if isinstance(letters := text.values.get("sliding_window_pattern"), str):  # such as LLLG
        return window, all_but_every(max(1, len(letters)), layers)
    if period := text.count("sliding_window_pattern", default=0):
        return window, all_but_every(period, layers)
    return window, frozenset(range(text.count("max_window_layers", default=0), layers))


def _context_length(text: Fields) -> ContextLength:
    rope = text.part("rope_scaling", "rope_parameters")
    rope = rope.part("full_attention") if "full_attention" in rope.values else rope
    lengths = filter(None, (text.count(name, default=0) for name in _LENGTHS))
    allowed = text.count("model_max_length", default=0, most=10**40)
    return ContextLength(
        stated=min(lengths, default=0),
        scaling=rope.text("rope_type", "type"),
        factor=rope.factor("factor"),
        original=rope.count("original_max_position_embeddings", default=0)
        or text.count("original_max_position_embeddings", default=0),
        # vLLM makes the same exception.
        factor_applied="gemma3" in text.text("model_type"),
        allowed=allowed,
    )


@dataclass(frozen=True)
class Dtypes:
    """A model's dtype and its quantisation."""

    width: int
    """The bytes of a number that is not quantised."""
    allows_float16: bool
    method: str
    """Of quantisation. Empty if there is none."""
    group: int
    """So many weights of a row share a scale, and cannot be parted. 0 if none do."""
    fp8_on_4_bits: bool
    """It multiplies 4-bit weights by FP8 activations."""
    fp8_cache: bool


def dtypes_of(config: Json) -> Dtypes:
    whole, text = Fields(config, "config.json"), _text_part(config)
    names = ("quantization_config", "compression_config")
    scheme = whole.part(*names) if whole.part(*names).values else text.part(*names)
    method = scheme.text("quant_method", "quant_algo").lower() or (
        "unnamed" if scheme.values else ""
    )
    by_name = scheme.part("config_groups")
    groups = [by_name.part(name) for name in by_name.values]
    cache = scheme.values.get("kv_cache_scheme")
    dtype = whole.text("dtype", "torch_dtype") or text.text("dtype", "torch_dtype")
    return Dtypes(
        width=4 if dtype.endswith("float32") else 2,
        allows_float16=whole.text("model_type") not in _NO_FLOAT16,
        method=method,
        group=_group(method, scheme),
        fp8_on_4_bits=any(map(_is_fp8_on_4_bits, groups)),
        fp8_cache=(isinstance(cache, dict) and cache.get("num_bits") == 8)
        or scheme.values.get("kv_cache_quant_algo") == "FP8",
    )


def _group(method: str, scheme: Fields) -> int:
    sizes = {"awq": [scheme.values.get("group_size")], "fp8": scheme.items("weight_block_size")}
    return next((size for size in sizes.get(method, ()) if isinstance(size, int) and size > 0), 0)


def _is_fp8_on_4_bits(group: Fields) -> bool:
    weights, inputs = group.part("weights").values, group.part("input_activations").values
    found = weights.get("num_bits"), weights.get("type"), inputs.get("num_bits"), inputs.get("type")
    return found == (4, "int", 8, "float")
