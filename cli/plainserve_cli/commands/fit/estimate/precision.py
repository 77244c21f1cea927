"""The types in which a GPU engine holds weights and cache, and whether the GPU can run them."""

from collections.abc import Iterator
from dataclasses import dataclass

from plainserve.validation.violation import quoted
from plainserve_cli.commands.fit.errors import NotCoveredError
from plainserve_cli.commands.fit.estimate.deployment import Flags
from plainserve_cli.commands.fit.gpus.table import Gpu
from plainserve_cli.commands.fit.model.number_types import NumberTypes

_WIDTHS = {"half": 2, "float16": 2, "bfloat16": 2, "float": 4, "float32": 4}
_FP8_CACHES = ("fp8", "fp8_e4m3", "fp8_e5m2", "fp8_inc")
# The methods that quantise as the model loads, with the bytes of a weight and its share of scales.
_WHILE_LOADING = {"fp8": 1, "ptpc_fp8": 1, "mxfp8": 1.03, "experts_int8": 1, "bitsandbytes": 0.56}
# The methods that only name what the files already are.
_IN_FILES = ("awq", "gptq", "marlin", "compressed", "modelopt", "mxfp4", "quark", "w8a8", "wna16")
# What config.json may name. Files of other programs, such as MLX or ExLlama, may not load at all.
_LOADABLE = (*_IN_FILES, *_WHILE_LOADING, "fp4", "int8", "auto-round", "auto_round", "torchao")
BFLOAT16_CAPABILITY = 8.0


@dataclass(frozen=True)
class Precision:
    """In bytes for one number."""

    width: int
    """Of activations, and of weights that are not quantised."""
    cache_width: int
    quantised_width: float | None
    """Of the layers' weights, if the engine quantises them itself."""
    quantised_files: bool


def precision_of(types: NumberTypes, flags: Flags, gpu: Gpu | None) -> Precision:
    dtype, cache = flags.word("dtype"), flags.word("kv-cache-dtype")
    if dtype != "auto" and dtype not in _WIDTHS:
        raise flags.wrong("dtype", f"one of auto, {', '.join(_WIDTHS)}")
    falls_back = _lacks(gpu, BFLOAT16_CAPABILITY) and not types.allows_float16
    width = _WIDTHS.get(dtype, 4 if falls_back else 2)
    caches = {"auto": 1 if types.fp8_cache else width, "bf16": 2, **_WIDTHS}
    if cache not in (*caches, *_FP8_CACHES):
        raise NotCoveredError(f"the size of a {quoted(cache)} cache is not known")
    if types.method and not any(part in types.method for part in _LOADABLE):
        raise NotCoveredError(f"the engine may not load its quantisation ({types.method[:40]})")
    method = "" if types.method else asked_method(flags)
    online = _WHILE_LOADING.get("fp8" if method.startswith("fp8_per_") else method)
    if method and not online and not any(part in method for part in _IN_FILES):
        raise NotCoveredError(
            f"the size of weights under quantization {quoted(method)} is not known"
        )
    return Precision(
        width, caches.get(cache, 1), online, bool(types.method or method) and not online
    )


def type_refusals(types: NumberTypes, flags: Flags, gpu: Gpu, oldest: float) -> Iterator[str]:
    """`oldest` is the lowest compute capability that the engine is built for."""
    method, dtype = types.method or asked_method(flags), flags.word("dtype")
    needs = {
        "This build of the engine": oldest,
        "dtype bfloat16": BFLOAT16_CAPABILITY if dtype == "bfloat16" else 0,
        f"Quantisation with {method}": {"awq": 7.5, "fp8": 7.5, "mxfp4": 8.0}.get(method, 0),
        "FP8 on 4-bit weights": 9.0 if types.fp8_on_4_bits else 0,
    }
    for what, needed in needs.items():
        if _lacks(gpu, needed):
            yield f"{what} needs compute capability {needed}, and {gpu.name} has {gpu.capability}."


def method_refusals(types: NumberTypes, flags: Flags, plain_width: int | None) -> Iterator[str]:
    method = asked_method(flags)
    if plain_width and not types.method and method.startswith(("awq", "gptq")):
        yield f"quantization {method} needs files that are already quantised, and these are not."


def asked_method(flags: Flags) -> str:
    """Of quantisation. Empty if the flags name none."""
    implied = "bitsandbytes" if flags.word("load-format") == "bitsandbytes" else "none"
    method = flags.word("quantization", default=implied)
    return "" if method == "none" else method


def _lacks(gpu: Gpu | None, capability: float) -> bool:
    return gpu is not None and gpu.capability is not None and gpu.capability < capability
