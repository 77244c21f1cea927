"""Sums a model up in one word, from its status and its pods."""

from plainserve.api.pod import Pod
from plainserve.api.reasons import is_wait
from plainserve.api.status import ModelState, States, Transition
from plainserve_cli.commands.why.adapters.base import View, is_probed
from plainserve_cli.commands.why.report import State
from plainserve_cli.commands.why.selected_failure import SelectedFailure


def is_available(view: View) -> bool:
    return view.is_available() and not view.is_cut_off()


def is_verified(view: View) -> bool:
    """False where it counts as available only because its containers run."""
    ready = [pod for pod in view.pods or () if pod.ready and not pod.terminating]
    return not (ready and is_available(view)) or any(map(is_probed, ready))


def draining_pods(view: View) -> list[Pod]:
    """Those that are being deleted, and still run."""
    leaving = (pod for pod in view.pods or () if pod.terminating and not pod.ended)
    return [pod for pod in leaving if any(container.state.running for container in pod.containers)]


def state_of(view: View, selected: SelectedFailure | None) -> State:
    model, available = view.model_status, is_available(view)
    states = (model.states if model else None) or States()
    updating = bool(states.target_model_state) or view.is_updating()
    if _is_failing(view, selected):
        if not available:
            return State.FAILED
        invalid = view.transition == Transition.INVALID_SPEC
        return State.UPDATE_FAILED if updating or invalid else State.DEGRADED
    settled = view.transition == Transition.UP_TO_DATE if model else view.is_ready()
    idle = states.active_model_state == ModelState.STANDBY if model else view.is_scaled_to_zero()
    if selected is None and settled and not view.lags() and not view.missing_pods():
        if idle:
            return State.STANDBY
        if available and not view.awaits_pods():
            return State.SERVING
    if view.pods is None and (model is None or view.controllers_down):
        updates = available and (updating or view.lags()) and not view.controllers_down
        # Nothing tells a slow start from a failure.
        return State.UPDATING if updates else State.NOT_READY
    if available and (updating or view.lags()):
        return State.UPDATING
    placed = any(pod.scheduled and not pod.terminating for pod in view.pods or ())
    if not (placed or available) and draining_pods(view):
        return State.UPDATING if updating or view.lags() else State.PENDING
    loading = placed or available or states.active_model_state == ModelState.LOADING
    return State.LOADING if loading else State.PENDING


def _is_failing(view: View, selected: SelectedFailure | None) -> bool:
    if selected and (selected.request or selected.is_outage):
        return not is_wait(selected.failure)
    return view.reports_failure(selected.failure if selected else None)
