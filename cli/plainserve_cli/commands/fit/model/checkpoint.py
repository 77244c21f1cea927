"""All that is read of a model: its metadata and the size of its weights."""

from dataclasses import dataclass

from plainserve.api.meta import Json


@dataclass(frozen=True)
class Checkpoint:
    """A model's files, without their weights."""

    metadata: Json
    """config.json, or the keys of a GGUF header."""
    size: int
    """Of the weights, in bytes."""
    stored_width: int | None = None
    """The bytes of one number in the files, where a header showed it."""
    gguf_file: str = ""
    """Empty for safetensors and PyTorch's files."""
