"""The kinds of other operators that have an adapter."""

from plainserve.adapters.kserve import InferenceService
from plainserve.adapters.model import ForeignModel
from plainserve.adapters.modelmesh import Predictor
from plainserve.api.kinds import Kind

INFERENCE_SERVICE = Kind(
    "serving.kserve.io/v1beta1", "InferenceService", "inferenceservices", InferenceService
)
PREDICTOR = Kind("serving.kserve.io/v1alpha1", "Predictor", "predictors", Predictor)

FOREIGN_KINDS: tuple[Kind[ForeignModel], ...] = (INFERENCE_SERVICE, PREDICTOR)
