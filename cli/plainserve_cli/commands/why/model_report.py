"""Builds the report on one model or workload of a cluster."""

import shlex
from typing import TypeVar

import msgspec

from plainserve.api.pod import Pod
from plainserve.api.reasons import Reason
from plainserve_cli.commands.why.adapters.base import View
from plainserve_cli.commands.why.fit_advice import can_fit_help
from plainserve_cli.commands.why.outages import Outage
from plainserve_cli.commands.why.report import FailureReport, ModelReport, Source, State
from plainserve_cli.commands.why.selected_failure import (
    SelectedFailure,
    failing_since,
    has_recovered,
)
from plainserve_cli.commands.why.state import draining_pods, is_available, is_verified, state_of
from plainserve_cli.exits import Exit
from plainserve_cli.terminal import safe

R = TypeVar("R", bound=msgspec.Struct)

_UNVERIFIED = "No pod has a readinessProbe, so the engine may still be loading. Add one on /health."


def report_on(view: View, selected: SelectedFailure | None, context: str) -> ModelReport:
    pods = None if view.pods is None else [p for p in view.pods if not p.terminating]
    state = state_of(view, selected)
    # Beside a failure, the stage of a pod that only waits for the failed one would distract.
    is_failing = state.exit_code is Exit.FAILING
    progress = view.stored_progress() or (None if is_failing else view.observed_progress)
    return ModelReport(
        kind=view.kind.name,
        namespace=view.obj.namespace,
        name=view.obj.name,
        state=state,
        available=is_available(view),
        model_serving=view.child.obj.name if view.child else "",
        ready_pods=None if pods is None else sum(pod.ready for pod in pods),
        pods=None if pods is None else len(pods),
        url=safe(view.status.url or view.status.grpc_url),
        detail=" ".join(map(safe, filter(None, _sentences(view, state, selected)))),
        failure=_failure_report(view, selected, context) if selected else None,
        progress=_safe_record(progress) if progress else None,
        recent_failures=tuple(map(_safe_record, view.status.recent_failures)),
        restarts=None if pods is None else sum(c.restart_count for p in pods for c in p.containers),
        unverified=not is_verified(view),
        draining_pods=len(draining_pods(view)),
        controllers_down=tuple(sorted(view.controllers_down)),
    )


def _safe_record(record: R) -> R:
    fields = msgspec.structs.asdict(record).items()
    return msgspec.structs.replace(record, **{k: safe(v) for k, v in fields if isinstance(v, str)})


def _sentences(view: View, state: State, selected: SelectedFailure | None) -> list[str]:
    remarks = view.remarks()
    # What a stale status says of itself would mislead.
    is_stale = view.controllers_down or (view.missing_pods() and view.is_ready())
    detail = "" if remarks and is_stale else _detail(view, state, selected)
    is_unverified = state is State.SERVING and not is_verified(view)
    return [detail, *remarks, _UNVERIFIED if is_unverified else ""]


def _detail(view: View, state: State, selected: SelectedFailure | None) -> str:
    if view.obj.terminating:
        return "It is being deleted."
    if view.lags():
        return "Its controller has not seen the latest spec yet."
    if state is State.STANDBY:
        return "It loads when it is used." if view.shares_pods else "It is scaled to zero."
    if view.shares_pods and state is not State.SERVING:
        return "ModelMesh's pods hold many models, so none of them is blamed."
    if state is State.UPDATE_FAILED:
        return "The previous revision still serves."
    if selected or state is State.SERVING:
        return ""
    if not view.has_status():
        return "It has no status yet. Check that its controller runs."
    condition = view.condition
    if condition and condition.reason in list(Reason) and has_recovered(view):
        return "Its pods have recovered, but its status does not say so yet."
    waiting = condition.message if condition and not condition.holds else ""
    looked = view.pods is not None and state.exit_code is Exit.NOT_YET
    seen = "No pod has failed." if view.pods else "It has no pods."
    if draining := draining_pods(view):
        seen = "" if "draining" in waiting else _draining(draining)
    elif view.remarks():
        seen = ""
    serves = "It takes requests meanwhile." if is_available(view) else ""
    return " ".join(filter(None, (waiting, seen if looked else "", serves)))


def _draining(pods: list[Pod]) -> str:
    if len(pods) > 1:
        return f"{len(pods)} old pods are draining: they finish their requests before they stop."
    return f"The old pod {pods[0].name} is draining: it finishes its requests before it stops."


def _source(selected: SelectedFailure) -> Source:
    return (
        Source.POD if selected.request else Source.CLUSTER if selected.is_outage else Source.STATUS
    )


def _failure_report(view: View, selected: SelectedFailure, context: str) -> FailureReport:
    failure = selected.failure
    return FailureReport(
        reason=safe(failure.reason),
        summary=safe(failure.summary),
        cause=safe(failure.cause),
        evidence=safe(failure.evidence),
        hint=safe(failure.hint),
        source=_source(selected),
        pod=safe(failure.pod),
        node=safe(failure.node),
        container=safe(failure.container),
        exit_code=failure.exit_code,
        restarts=failure.restart_count,
        other_pods=selected.others,
        command=command_line(["kubectl", *_command(view, selected)], view, context),
        since=failing_since(selected, view.stored_failure()),
        fit_command=_fit_command(view, context)
        if can_fit_help(view, failure.reason, failure.cause)
        else "",
    )


def _fit_command(view: View, context: str) -> str:
    get = ["kubectl", "get", f"modelbooster/{view.obj.name}", "-o", "yaml"]
    fit = ["plainserve", "fit", "-", *([safe(f"--context={context}")] if context else [])]
    return f"{command_line(get, view, context)} | {shlex.join(fit)}"


def command_line(words: list[str], view: View, context: str) -> str:
    """A command for the user to copy, which looks where the view was found."""
    scope = ["-n", view.obj.namespace, *([f"--context={context}"] if context else [])]
    return shlex.join(map(safe, [*words, *scope]))


def _command(view: View, selected: SelectedFailure) -> list[str]:
    failure, pod = selected.failure, selected.request.pod if selected.request else None
    if failure.reason == Outage.NO_ENDPOINTS:
        return ["describe", f"service/{view.service_name()}"]
    if failure.reason == Outage.GROUP_RECREATED:
        return ["logs", failure.pod, "--all-containers", "--follow"]
    if pod is None:
        # The pod that failed is gone, or we could not look.
        return ["describe", f"{view.kind.name.lower()}/{view.obj.name}"]
    container = pod.container(failure.container)
    if container is None or (failure.exit_code is None and container.state.running is None):
        return ["describe", f"pod/{pod.name}"]
    restarted = failure.exit_code is not None and container.state.terminated is None
    return ["logs", pod.name, "-c", container.name, *(["--previous"] if restarted else [])]
