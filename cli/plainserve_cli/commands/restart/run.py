"""Runs `restart`: writes `restartedAt`, and says what the rollout's limits will make of it."""

from collections.abc import Iterator

from plainserve.api import kinds
from plainserve.api.meta import Json, utc_now
from plainserve.api.reasons import Reason
from plainserve.kube.client import Client
from plainserve.kube.errors import ApiError, KubeError
from plainserve.validation.violation import InvalidSpecError
from plainserve_cli import one_model, terminal
from plainserve_cli.commands.why import display
from plainserve_cli.commands.why.model_report import command_line
from plainserve_cli.commands.why.options import Options
from plainserve_cli.downtime import downtime_warning
from plainserve_cli.exits import Exit, WhyError
from plainserve_cli.one_model import OurView
from plainserve_serving.public import read_spec


async def run(asked: Options) -> None:
    async with one_model.connected("restart", asked) as client:
        view = await one_model.find(client, asked)
        _check(view)
        await _stamp(client, view)
    name = f"{view.kind.name.lower()}/{view.obj.name}"
    follow = command_line(["plainserve", "wait", name], view, asked.context)
    terminal.console().print(f"{name} is restarting. To follow it: {follow}", soft_wrap=True)
    display.print_notes(list(_notes(view)))


def _check(view: OurView) -> None:
    owner, condition = view.obj.controller, view.condition
    if owner and owner.kind == kinds.MODEL_BOOSTER.name:
        problem = f"its ModelBooster would undo that; restart modelbooster/{owner.name} instead"
        raise WhyError(problem, Exit.FAILING)
    if view.obj.terminating:
        raise WhyError(f"{view.obj.name} is being deleted", Exit.FAILING)
    if condition and condition.reason == Reason.INVALID_SPEC and not view.lags():
        problem = f"no pod is replaced while the spec is invalid: {condition.message}"
        raise WhyError(problem, Exit.FAILING)


async def _stamp(client: Client, view: OurView) -> None:
    # With its fraction, so that a second restart within a second is one too.
    spec: Json = {"restartedAt": f"{utc_now():%Y-%m-%dT%H:%M:%S.%fZ}"}
    patch = {"spec": {"backend": spec} if view.kind is kinds.MODEL_BOOSTER else spec}
    try:
        await client.patch(view.kind, view.obj, patch)
    except ApiError as error:
        old = f"this cluster's {view.kind.name} CRD has no restartedAt; apply deploy/crds"
        raise WhyError(old if error.unknown_fields else error.message, Exit.FAILING) from error
    except KubeError as error:
        raise WhyError(str(error), Exit.CANNOT_READ) from error


def _notes(view: OurView) -> Iterator[str]:
    if view.serving is None:
        return
    try:
        spec = read_spec(view.serving.name, view.serving.decode_spec())
    except InvalidSpecError:
        return
    if warning := downtime_warning(spec):
        yield f"warning: {warning}"
    if any(policy.partition for policy in (spec.groups, *spec.roles.values())):
        yield "warning: the pods inside the partition are not replaced until it is lowered"
