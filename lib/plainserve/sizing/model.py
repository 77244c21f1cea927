"""A model's metadata, and the dimensions that decide its memory, whichever file they came from."""

from dataclasses import dataclass, field

from plainserve.api.meta import Json
from plainserve.sizing import FitError, NotCoveredError
from plainserve.validation.violation import quoted

MOST_LAYERS = 10_000
_LARGEST = 2**40


@dataclass(frozen=True)
class Checkpoint:
    """All that is read of a model: its metadata, and the size of its weights."""

    metadata: Json
    """config.json, or the keys of a GGUF header."""
    size: int
    """Of the weights, in bytes."""
    stored_width: int | None = None
    """The bytes of one number in the files, where a header showed it."""


@dataclass(frozen=True)
class ContextLength:
    """How long a context the model was made for."""

    stated: int = 0
    """0 if the model does not say."""
    scaling: str = ""
    """The type of RoPE scaling."""
    factor: float = 1
    original: int = 0
    """The length before scaling, where the model gives it."""
    factor_applied: bool = False
    """`stated` is already the length after scaling."""
    allowed: int = 0
    """Its model_max_length, which only vLLM reads."""


@dataclass(frozen=True)
class Shape:
    """A model whose layers all keep keys and values of one size."""

    layers: int
    heads: int
    kv_heads: int
    key_size: int
    value_size: int
    hidden: int
    intermediate: int
    vocabulary: int
    context_length: ContextLength = field(default_factory=ContextLength)
    latent: int = 0
    """With MLA, the numbers that a layer keeps for a token, in place of keys and values."""
    window: int = 0
    sliding: frozenset[int] = frozenset()
    """The layers that attend only to the window."""
    active_experts: int = 0
    expert_size: int = 0
    draft_layers: int = 0
    """In the files, but loaded only for speculative decoding."""
    tied_embeddings: bool = False
    multimodal: bool = False
    has_speech_model: bool = False
    """Its files also hold a model that makes speech, which the engines do not load."""

    def cached_numbers(self, tensor_size: int) -> int:
        """For one token in one layer on one GPU. Every GPU has the whole of a latent."""
        heads = max(1, self.kv_heads // tensor_size)
        return self.latent or heads * (self.key_size + self.value_size)

    def unquantised_width(self, size: int) -> int | None:
        """2 or 4, if files of this size hold a dense model at so many bytes a number."""
        if self.active_experts or self.latent or self.multimodal:
            return None
        attention = (self.heads + self.kv_heads) * (self.key_size + self.value_size)
        tables = self.vocabulary * (1 if self.tied_embeddings else 2)
        numbers = self.hidden * (self.layers * (attention + 3 * self.intermediate) + tables)
        return next((width for width in (2, 4) if abs(size / numbers / width - 1) < 0.03), None)


def all_but_every(period: int, layers: int) -> frozenset[int]:
    """The usual pattern of sliding layers, in which the last of each period sees everything."""
    return frozenset(layer for layer in range(layers) if (layer + 1) % period)


class Fields:
    """Typed access to a model's metadata, which cannot be trusted.

    A wrong value raises FitError, and a missing one that is needed raises NotCoveredError.
    """

    def __init__(self, values: Json, file: str, prefix: str = "") -> None:
        self.values = {key: value for key, value in values.items() if value is not None}
        self._file, self._prefix = file, prefix

    def count(self, *synonyms: str, default: int | None = None, most: int = _LARGEST) -> int:
        """A whole number. Where there is a default, 0 stands for it."""
        name = next((name for name in synonyms if name in self.values), None)
        if name is None or (default is not None and self.values[name] == 0):
            if default is None:
                raise NotCoveredError(f"{self._file} has no {self._prefix}{synonyms[0]}")
            return default
        value = self.values[name]
        if isinstance(value, list) and value and all(isinstance(item, int) for item in value):
            if len(set(value)) > 1:
                raise NotCoveredError(f"its layers differ in {self._prefix}{name}")
            value = value[0]
        if not _is_number(value) or not 0 < value <= most or value % 1:
            raise self._wrong(name, f"a whole number from 1 to {most:,}")
        return int(value)

    def factor(self, name: str) -> float:
        value = self.values.get(name, 1)
        if not _is_number(value) or not 0 < value <= _LARGEST:
            raise self._wrong(name, "a number above 0")
        return float(value)

    def text(self, *synonyms: str) -> str:
        name = next((name for name in synonyms if name in self.values), "")
        if not isinstance(value := self.values[name] if name else "", str):
            raise self._wrong(name, "text")
        return value

    def items(self, name: str) -> list[object]:
        if not isinstance(value := self.values.get(name, []), list):
            raise self._wrong(name, "a list")
        return value

    def part(self, *synonyms: str) -> "Fields":
        name = next((name for name in synonyms if name in self.values), synonyms[0])
        if not isinstance(value := self.values.get(name, {}), dict):
            raise self._wrong(name, "an object")
        return Fields(value, self._file, f"{self._prefix}{name}.")

    def with_defaults(self, defaults: Json) -> "Fields":
        return Fields(defaults | self.values, self._file, self._prefix)

    def _wrong(self, name: str, wanted: str) -> FitError:
        value = quoted(self.values[name])
        return FitError(f"{self._file}: {self._prefix}{name} must be {wanted}, not {value}")


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
