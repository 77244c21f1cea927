"""The tools that apply a model's manifest: which will revert an undo, and what each must know.

`kubectl apply` removes only the fields that it remembers as its own, and on the server it refuses
to change another writer's. So the fields that an undo writes are entered as the applier's.
"""

from collections.abc import Iterator

import msgspec

from plainserve.api.meta import Json, ObjectMeta
from plainserve.changes import RESTART

FIELD_MANAGER = "plainserve-undo"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"

_IN_GIT = "so revert the edit in Git too"


def revert_warnings(metadata: ObjectMeta, managers: list[Json]) -> Iterator[str]:
    """`managers` has the object's managedFields."""
    marks = metadata.labels | metadata.annotations
    is_argo = marks.keys() & {"argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance"}
    if is_argo or any(entry.get("manager", "").startswith("argocd-") for entry in managers):
        yield f"Argo CD manages this model and will revert the undo at its next sync, {_IN_GIT}"
    elif name := marks.get("kustomize.toolkit.fluxcd.io/name"):
        owner = f"Flux manages this model through the Kustomization {name}"
        yield f"{owner} and will revert the undo when it next reconciles, {_IN_GIT}"
    elif name := marks.get("helm.toolkit.fluxcd.io/name"):
        owner = f"Flux manages this model through the HelmRelease {name}"
        yield f"{owner} and will revert the undo at its next upgrade or drift check, {_IN_GIT}"
    elif name := marks.get("meta.helm.sh/release-name"):
        owner = f"Helm manages this model in the release {name}"
        yield f"{owner} and may revert the undo at its next upgrade, so correct the values too"
    elif "app.kubernetes.io/instance" in metadata.labels:
        # Argo CD before version 3 tracks by this label alone, which other tools set too.
        yield f"if Argo CD manages this model, its next sync will revert the undo, {_IN_GIT}"


def last_applied_after(text: str, before: Json, after: Json) -> str:
    """kubectl's record, with the fields that the undo brings back, so an apply can remove them."""
    try:
        applied = msgspec.json.decode(text, type=Json)
    except msgspec.DecodeError:
        return text
    spec = _merged(applied.get("spec"), _added(before, after))
    if spec == applied.get("spec"):
        return text
    return msgspec.json.encode(applied | {"spec": spec}, order="sorted").decode() + "\n"


def _added(before: Json, after: Json) -> Json:
    """A manifest has no `restartedAt`, and an apply is to leave it alone."""
    added = {}
    for name, value in after.items():
        if name not in before and name != RESTART:
            added[name] = value
        elif isinstance(value, dict) and isinstance(before.get(name), dict):
            added |= {name: inner} if (inner := _added(before[name], value)) else {}
    return added


def applier_among(managers: list[Json]) -> str:
    """The manager that has applied the spec on the server. An autoscaler's counts do not count."""

    def has_pods(entry: Json) -> bool:
        spec = entry.get("fieldsV1", {}).get("f:spec", {})
        return "f:modelURI" in spec.get("f:backend", {}) or "f:template" in spec

    appliers = (e["manager"] for e in managers if e.get("operation") == "Apply" and has_pods(e))
    return next(appliers, "")


def handed_back(managers: list[Json], applier: str) -> list[Json]:
    """The managedFields, with the fields of the spec that the undo wrote as the applier's."""
    ours = [entry for entry in managers if entry.get("manager") == FIELD_MANAGER]
    written = _without_restart({"f:spec": ours[0]["fieldsV1"].get("f:spec", {})}) if ours else {}

    def is_applier(entry: Json) -> bool:
        is_apply = entry.get("operation") == "Apply" and not entry.get("subresource")
        return is_apply and entry.get("manager") == applier

    return [
        entry | {"fieldsV1": _merged(entry["fieldsV1"], written)} if is_applier(entry) else entry
        for entry in managers
        if entry not in ours
    ]


def _without_restart(fields: Json) -> Json:
    kept = {name: inner for name, inner in fields.items() if name != f"f:{RESTART}"}
    cleared = {name: _without_restart(inner) for name, inner in kept.items()}
    # An empty set would claim the field itself.
    return {name: inner for name, inner in cleared.items() if inner or not kept[name]}


def _merged(base: object, more: Json) -> Json:
    known = base if isinstance(base, dict) else {}
    return known | {
        name: _merged(known.get(name), value) if isinstance(value, dict) else value
        for name, value in more.items()
    }
