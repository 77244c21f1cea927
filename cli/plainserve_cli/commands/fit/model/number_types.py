"""The types in which config.json says that a model's numbers are stored."""

from dataclasses import dataclass

from plainserve.api.meta import Json
from plainserve_cli.commands.fit.model.config_json import text_part
from plainserve_cli.commands.fit.model.fields import Fields

# vLLM's own list of the models that overflow in float16.
_NO_FLOAT16 = ("gemma2", "gemma3", "gemma3_text", "glm4")


@dataclass(frozen=True)
class NumberTypes:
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


def number_types(config: Json) -> NumberTypes:
    whole, text = Fields(config, "config.json"), text_part(config)
    names = ("quantization_config", "compression_config")
    scheme = whole.part(*names) if whole.part(*names).values else text.part(*names)
    method = scheme.text("quant_method", "quant_algo").lower() or (
        "unnamed" if scheme.values else ""
    )
    by_name = scheme.part("config_groups")
    groups = [by_name.part(name) for name in by_name.values]
    cache = scheme.values.get("kv_cache_scheme")
    dtype = whole.text("dtype", "torch_dtype") or text.text("dtype", "torch_dtype")
    return NumberTypes(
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
