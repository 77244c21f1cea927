"""The dimensions of a transformer that decide its memory, whichever file they came from."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Positions:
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
    positions: Positions = field(default_factory=Positions)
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
    speaks: bool = False
    """Its files also hold a model that makes speech, which the engines do not load."""

    def cached_numbers(self, tensor_size: int) -> int:
        """For one token in one layer on one GPU. Every GPU has the whole of a latent."""
        heads = max(1, self.kv_heads // tensor_size)
        return self.latent or heads * (self.key_size + self.value_size)

    def plain_width(self, size: int) -> int | None:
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
