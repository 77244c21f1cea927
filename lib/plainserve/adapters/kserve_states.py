"""Works out the model status of an InferenceService that has pods of its own.

KServe uses the common words in other senses: its active state stays `Loaded` for ever, its target
state describes the newest pods even with no rollout, and it never removes a failure.
"""

from plainserve.adapters import values
from plainserve.adapters.failure import ReportedFailure
from plainserve.adapters.kserve_status import InferenceServiceStatus
from plainserve.api.status import Copies, ModelState, ModelStatus, States, Transition

# KServe 0.16 gave raw mode this name, and began to count ready pods. Before, the count stood still
# after the pods had failed.
_COUNTS_READY_PODS = "Standard"


def model_status(status: InferenceServiceStatus) -> ModelStatus:
    if _is_standby(status):
        return ModelStatus(False, Transition.UP_TO_DATE, States(ModelState.STANDBY), Copies())
    reported, newest = status.model_status, _newest_state(status)
    rolling_out = _old_revision_serves(status)
    in_full = status.holds("Ready") and not _is_waking(status)
    serves = rolling_out or in_full or _serves_in_part(status)
    failed = newest is ModelState.FAILED_TO_LOAD
    if reported.transition_status == Transition.INVALID_SPEC:
        transition = Transition.INVALID_SPEC
    elif failed:
        transition = Transition.BLOCKED_BY_FAILED_LOAD
    else:
        transition = (
            Transition.UP_TO_DATE if in_full and not rolling_out else Transition.IN_PROGRESS
        )
    failure = (reported.last_failure_info or _given_up(status)) if failed else None
    # KServe counts only ready pods, so the states give a lower bound for the others.
    copies = reported.copies or Copies()
    failed_copies = max(copies.failed_copies, int(transition is Transition.BLOCKED_BY_FAILED_LOAD))
    loading = newest is ModelState.LOADING and (rolling_out or not in_full)
    total = max(copies.total_copies, serves + failed_copies + loading)
    return ModelStatus(
        available=serves,
        transition_status=transition,
        states=States(ModelState.LOADED if serves else newest, newest if rolling_out else ""),
        copies=Copies(values.count(total), values.count(failed_copies)),
        last_failure_info=failure.adapt() if failure else None,
    )


def _serves_in_part(status: InferenceServiceStatus) -> bool:
    """A Deployment below its minimum of replicas is not Ready, though its ready pods answer."""
    copies, transformer = status.model_status.copies, status.condition("TransformerReady")
    return (
        status.deployment_mode == _COUNTS_READY_PODS
        and copies is not None
        and copies.total_copies > 0
        and status.condition("PredictorReady").status in ("False", "Unknown")
        and transformer.status in ("", "True")
    )


def _is_standby(status: InferenceServiceStatus) -> bool:
    """With no pods, KServe says Pending, though Ready shows that nothing is missing."""
    return status.holds("Stopped") or (
        _is_ready_without_pods(status)
        and status.model_status.states.target_model_state == ModelState.PENDING
    )


def _is_waking(status: InferenceServiceStatus) -> bool:
    target = status.model_status.states.target_model_state
    return _is_ready_without_pods(status) and target != ModelState.LOADED


def _is_ready_without_pods(status: InferenceServiceStatus) -> bool:
    copies, predictor = status.model_status.copies, status.predictor
    return (
        status.holds("Ready")
        and copies is not None
        and copies.total_copies == 0
        and predictor.latest_created_revision == predictor.latest_ready_revision
    )


def _newest_state(status: InferenceServiceStatus) -> ModelState:
    """The state of the newest pods, for when they are not the ones that serve."""
    reported = status.model_status
    state = reported.states.target_model_state or reported.states.active_model_state
    if (
        state == ModelState.FAILED_TO_LOAD
        or reported.transition_status == Transition.INVALID_SPEC
        or _given_up(status)
    ):
        return ModelState.FAILED_TO_LOAD
    started = state in (ModelState.LOADING, ModelState.LOADED)
    return ModelState.LOADING if started else ModelState.PENDING


def _given_up(status: InferenceServiceStatus) -> ReportedFailure | None:
    """A failure that only a condition shows, such as an image that cannot be pulled.

    Knative gives a revision up at its deadline. A Deployment only notes that its own has passed,
    and its pod goes on loading.
    """
    revision, deployment = map(status.condition, ("PredictorConfigurationReady", "PredictorReady"))
    if revision.status == "False":
        condition = revision
    elif deployment.reason == "FailedCreate":
        condition = deployment
    else:
        return None
    return ReportedFailure(
        condition.reason,
        condition.message,
        model_revision_name=status.predictor.latest_created_revision,
        time=condition.last_transition_time,
    )


def _old_revision_serves(status: InferenceServiceStatus) -> bool:
    predictor, reported = status.predictor, status.model_status
    if predictor.latest_created_revision:  # only Knative names revisions
        return (
            predictor.latest_ready_revision not in ("", predictor.latest_created_revision)
            and status.condition("PredictorRouteReady").status != "False"
        )
    deployment = status.condition("PredictorReady")
    return (
        deployment.status in ("False", "Unknown")
        and deployment.reason != "MinimumReplicasUnavailable"
        and reported.states.active_model_state == ModelState.LOADED
        and reported.copies is not None
        and reported.copies.total_copies > 0
    )
