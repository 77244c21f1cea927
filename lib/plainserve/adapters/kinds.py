"""The kinds of other operators that have an adapter."""

from plainserve.adapters import FOREIGN_KINDS
from plainserve.adapters.kserve import INFERENCE_SERVICE
from plainserve.adapters.modelmesh import PREDICTOR

__all__ = ["FOREIGN_KINDS", "INFERENCE_SERVICE", "PREDICTOR"]
