"""Runs `undo`: writes the earlier spec unless the model has changed meanwhile, and says so."""

import contextlib
from collections.abc import Iterator

import msgspec

from plainserve.adapters.modelserving import OwnWorkload
from plainserve.api.meta import Json
from plainserve.kube.client import Client
from plainserve.kube.errors import ApiError, KubeError
from plainserve.text.redaction import clean
from plainserve_cli import terminal
from plainserve_cli.commands.undo import appliers
from plainserve_cli.commands.undo.specs import Undo, plan_undo
from plainserve_cli.exits import CommandError, Exit
from plainserve_cli.reports import display
from plainserve_cli.reports.loader import check_editable, connect, find_own_model, reading
from plainserve_cli.reports.query import Query
from plainserve_cli.reports.revisions import read_history
from plainserve_cli.reports.summary import command_line

_PATCH = "application/json-patch+json"
_OPTIONS = {"fieldValidation": "Strict", "fieldManager": appliers.FIELD_MANAGER}
# The status changes several times just after an edit.
_HAND_BACK_TRIES = 10


async def run(query: Query, to: str | None) -> None:
    async with connect("undo", query) as client:
        workload = await find_own_model(client, query)
        check_editable(workload, "undo")
        undo = plan_undo(workload, await read_history(client, workload), to)
        name = f"{workload.kind.name.lower()}/{workload.obj.name}"
        if not undo.is_needed:
            print(f"{name} already has the spec of revision {undo.revision.name}.")
            return
        with reading(client):
            metadata = await _read_metadata(client, workload)
        await _write(client, workload, undo.spec, metadata)
        managers = metadata.get("managedFields", [])
        applier = appliers.applier_among(managers)
        is_handed_back = not applier or await _hand_back(client, workload, applier)
    out = terminal.console()
    out.print(f"{name} goes back to revision {undo.revision.name}:", soft_wrap=True)
    for line in undo.changes.lines():
        out.print(display.with_arrows(out, f"  {line}"), soft_wrap=True)
    follow = command_line(["plainserve", "wait", name], workload, query.context)
    out.print(f"To follow it: {follow}", soft_wrap=True)
    warnings = _warnings(workload, undo, managers, is_handed_back=is_handed_back)
    display.print_notes([terminal.safe(f"warning: {warning}") for warning in warnings])


def _warnings(
    workload: OwnWorkload, undo: Undo, managers: list[Json], *, is_handed_back: bool
) -> Iterator[str]:
    yield from appliers.revert_warnings(workload.obj.metadata, managers)
    if undo.revision.has_failed:
        yield f"revision {undo.revision.name} failed when it was last tried"
    if not is_handed_back:
        yield "the next server-side apply of this model may need --force-conflicts"


async def _read_metadata(client: Client, workload: OwnWorkload) -> Json:
    """All of it, since our records leave out what appliers keep there."""
    manifest = await client.request("GET", workload.kind.path(*workload.obj.key))
    metadata: Json = msgspec.json.decode(manifest)["metadata"]
    return metadata


async def _write(client: Client, workload: OwnWorkload, spec: Json, metadata: Json) -> None:
    """The generation guards it. The resourceVersion would also change with each status."""
    model, generation = workload.obj, workload.obj.metadata.generation
    patch = [
        {"op": "test", "path": "/metadata/uid", "value": model.uid},
        {"op": "test", "path": "/metadata/generation", "value": generation},
        {"op": "replace", "path": "/spec", "value": spec},
    ]
    if applied := metadata.get("annotations", {}).get(appliers.LAST_APPLIED):
        path = "/metadata/annotations/" + appliers.LAST_APPLIED.replace("/", "~1")
        value = appliers.last_applied_after(applied, model.decode_spec(), spec)
        patch.append({"op": "add", "path": path, "value": value})
    with reading(client):
        try:
            await client.request("PATCH", workload.kind.path(*model.key), _OPTIONS, patch, _PATCH)
        except ApiError as error:
            # The API server does not say that it was a test which failed.
            now = await client.get(workload.kind, *model.key)
            problem = f"{model.name} has changed meanwhile, so nothing was written; run it again"
            if now and now.uid == model.uid and now.metadata.generation == generation:
                problem = clean(error.message)
            raise CommandError(problem, Exit.FAILING) from error


async def _hand_back(client: Client, workload: OwnWorkload, applier: str) -> bool:
    """A second write, since the API server gives each changed field to whoever changes it."""
    with contextlib.suppress(KubeError):
        for _ in range(_HAND_BACK_TRIES):
            metadata = await _read_metadata(client, workload)
            managers = appliers.handed_back(metadata.get("managedFields", []), applier)
            changes = {"managedFields": managers, "resourceVersion": metadata["resourceVersion"]}
            try:
                await client.patch(workload.kind, workload.obj, {"metadata": changes})
            except ApiError as error:
                if not error.conflict:
                    raise
            else:
                return True
    return False
