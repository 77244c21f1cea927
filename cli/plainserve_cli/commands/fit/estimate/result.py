"""An estimate of one device's memory, and the verdict that follows from it."""

from dataclasses import dataclass, field
from enum import StrEnum


class Verdict(StrEnum):
    """The answer of `fit`."""

    FITS = "Fits"
    TIGHT = "Tight"
    DOES_NOT_FIT = "DoesNotFit"
    UNKNOWN = "Unknown"

    @property
    def fails(self) -> bool:
        return self is Verdict.DOES_NOT_FIT


@dataclass(frozen=True)
class Memory:
    """The fullest GPU, or the container where there is none. Sizes are in bytes."""

    total: float
    weights: float
    overhead: float
    cache: float
    tokens: int
    requests: float
    """Of full length, at once."""


@dataclass
class Estimate:
    """What an engine's formulas found. Each list holds whole sentences."""

    context: int = 0
    gpus: int = 0
    memory: Memory | None = None
    refusals: list[str] = field(default_factory=list)
    """Why it fails even at the most hopeful end of the error."""
    doubts: list[str] = field(default_factory=list)
    """Why it may fail."""
    gaps: list[str] = field(default_factory=list)
    """What the formulas leave out."""
    notes: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> Verdict:
        if self.refusals:
            return Verdict.DOES_NOT_FIT
        if self.gaps:
            return Verdict.UNKNOWN
        return Verdict.TIGHT if self.doubts else Verdict.FITS

    @property
    def reasons(self) -> list[str]:
        return self.refusals or self.gaps + self.doubts
