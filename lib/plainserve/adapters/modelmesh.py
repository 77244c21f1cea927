"""The adapter of ModelMesh's Predictor, and the conversion of its status to the common form."""

from plainserve.adapters.foreign import (
    Adapted,
    ForeignModel,
    ForeignWorkload,
    ReportedFailure,
    safe_count,
    safe_url,
)
from plainserve.api.kinds import Kind
from plainserve.api.meta import Record
from plainserve.api.status import (
    Address,
    Component,
    Copies,
    ModelState,
    ModelStatus,
    States,
    Status,
    Transition,
)

MODE = "ModelMesh"


class PredictorStatus(Record, frozen=True):
    """A Predictor's status as it is stored."""

    available: bool = False
    transition_status: str = ""
    active_model_state: str = ""
    target_model_state: str = ""
    last_failure_info: ReportedFailure | None = None
    http_endpoint: str = ""
    grpc_endpoint: str = ""
    total_copies: int = 0
    failed_copies: int = 0


class Predictor(ForeignModel, frozen=True):
    """ModelMesh's model, which is loaded into pods that it shares with others."""

    status: PredictorStatus = PredictorStatus()

    def adapt(self) -> Adapted:
        url, model = safe_url(self.status.http_endpoint), model_status(self.status)
        failure = model.last_failure_info
        status = Status(
            url=url,
            address=Address(url) if url else None,
            grpc_url=safe_url(self.status.grpc_endpoint),
            components={"predictor": Component(url=url, reason=failure.reason if failure else "")},
            model_status=model,
        )
        return Adapted(status, self.status.available, {"deploymentMode": MODE})

    @property
    def raw_failure(self) -> str:
        return self.status.last_failure_info.message if self.status.last_failure_info else ""


PREDICTOR = Kind("serving.kserve.io/v1alpha1", "Predictor", "predictors", Predictor)


class PredictorWorkload(ForeignWorkload):
    """A Predictor. Its pods hold many models and carry the name of none, so none is its own."""

    kind = PREDICTOR
    short_names = ("predictor",)

    @property
    def shares_pods(self) -> bool:
        return True


def model_status(reported: PredictorStatus) -> ModelStatus:
    active = _state(reported.active_model_state) or ModelState.PENDING
    target = _state(reported.target_model_state)
    transition = _transition(reported.transition_status, active, target)
    failure = None if transition is Transition.UP_TO_DATE else reported.last_failure_info
    return ModelStatus(
        # ModelMesh's own `available` is true while the model loads, as it holds the requests.
        # And it is false while an update waits for its runtime, though the old model serves.
        available=active == ModelState.LOADED,
        transition_status=transition,
        states=States(active, target),
        copies=Copies(safe_count(reported.total_copies), safe_count(reported.failed_copies)),
        last_failure_info=failure.adapt() if failure else None,
    )


def _state(text: str) -> str:
    return text if text in list(ModelState) else ""


def _transition(reported: str, active: str, target: str) -> Transition:
    """ModelMesh counts only a change of model as a transition, so a first load is UpToDate."""
    if reported == Transition.INVALID_SPEC:
        return Transition.INVALID_SPEC
    if (
        reported == Transition.BLOCKED_BY_FAILED_LOAD
        or (target or active) == ModelState.FAILED_TO_LOAD
    ):
        return Transition.BLOCKED_BY_FAILED_LOAD
    settled = active in (ModelState.LOADED, ModelState.STANDBY) and not target
    if settled and reported != Transition.IN_PROGRESS:
        return Transition.UP_TO_DATE
    return Transition.IN_PROGRESS
