"""The base class of other operators' models."""

from plainserve.adapters.foreign import ForeignModel

__all__ = ["ForeignModel"]
