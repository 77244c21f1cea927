"""Says why nothing was found, and what the user may have meant."""

import dataclasses

from plainserve.api.meta import utc_now
from plainserve.api.pod import Pod
from plainserve.kube.client import Client
from plainserve.kube.errors import KubeError
from plainserve_cli.commands.why.adapters import MODELS, WORKLOADS
from plainserve_cli.commands.why.adapters.base import View
from plainserve_cli.commands.why.loader import ModelLoader
from plainserve_cli.commands.why.model_report import command_line
from plainserve_cli.commands.why.options import Options
from plainserve_cli.commands.why.selected_failure import select_failure
from plainserve_cli.commands.why.state import state_of
from plainserve_cli.exits import Exit, WhyError

_MOST_NAMED = 5


async def explain_absence(client: Client, loader: ModelLoader, options: Options) -> list[str]:
    """The notes for an empty list. Any other absence ends the command."""
    exists = await loader.namespace_exists()
    if exists is False:
        raise WhyError(f"there is no {loader.place}", Exit.NOT_FOUND)
    # A role that is bound to one namespace forbids a mistyped one in just the same way.
    doubt = "" if exists else "; check the namespace's name, as you may not see whether it exists"
    if loader.forbidden:
        raise WhyError(f"you may not read {loader.forbidden}{doubt}", Exit.CANNOT_READ)
    workloads = await _workloads(client, options) if options.adapters == MODELS else []
    if options.name:
        what = "model" if options.adapters == MODELS else options.adapters[0].kind.name
        ending = f"; try: {_how_to_ask(workloads[0], options)}" if workloads else doubt
        raise WhyError(
            f"there is no {what} {options.name} in {loader.place}{ending}", Exit.NOT_FOUND
        )
    empty = f"There are no models in {loader.place}{'' if workloads else doubt}."
    return [empty, *_notes_on([view for view in _outermost(workloads) if _fails(view)], options)]


async def _workloads(client: Client, options: Options) -> list[View]:
    try:
        views = await ModelLoader(client, dataclasses.replace(options, adapters=WORKLOADS)).load()
    except KubeError:
        return []  # they were not asked for, so the answer stands without them
    return sorted(views, key=lambda view: WORKLOADS.index(type(view)))


def _outermost(views: list[View]) -> list[View]:
    """Without what is part of an earlier one, and without pods that have ended and only linger."""
    outermost: list[View] = []
    covered: set[str] = set()
    for view in views:
        owner, pods = view.obj.controller, view.pods or ()
        is_part = view.obj.uid in covered or (owner is not None and owner.uid in covered)
        if not is_part and not (isinstance(view.obj, Pod) and _lingers(view.obj)):
            outermost.append(view)
        covered.update((view.obj.uid, *(pod.uid for pod in pods)))
    return outermost


def _lingers(pod: Pod) -> bool:
    """It did its work, or its controller has replaced it."""
    gone = pod.ended or pod.terminating
    return pod.status.phase == "Succeeded" or (gone and pod.controller is not None)


def _fails(view: View) -> bool:
    return state_of(view, select_failure(view, utc_now())).exit_code is Exit.FAILING


def _notes_on(failing: list[View], options: Options) -> list[str]:
    if not failing:
        return []
    count = "1 workload is" if len(failing) == 1 else f"{len(failing)} workloads are"
    more = [f"There are {len(failing) - _MOST_NAMED} more."] if len(failing) > _MOST_NAMED else []
    return [
        f"But {count} failing. To see why, run:",
        *(_how_to_ask(view, options) for view in failing[:_MOST_NAMED]),
        *more,
    ]


def _how_to_ask(view: View, options: Options) -> str:
    words = ["plainserve", "why", f"{view.kind.name.lower()}/{view.obj.name}"]
    return command_line(words, view, options.context)
