"""Chooses the revision to go back to, and works out the spec that gives it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec

from plainserve.adapters.modelserving import OwnWorkload
from plainserve.api import kinds, labels
from plainserve.api.meta import Json
from plainserve.api.revisions import NEVER_RESTARTED, digest, restart_in
from plainserve.api.status import ServingStatus
from plainserve.api.updates import PROVEN
from plainserve.changes import RESTART, Changes, booster_differences, bounded, serving_differences
from plainserve.changes.fields import Difference
from plainserve_booster.public import MALFORMED
from plainserve_cli.exits import CommandError, Exit
from plainserve_cli.reports.loader import serving_spec
from plainserve_cli.reports.revisions import History, KeptRevision

_SpecAndDifferences = tuple[Json, list[Difference]]


class Undo(NamedTuple):
    """What is to be written, and how it differs from the present spec."""

    revision: KeptRevision
    spec: Json
    changes: Changes
    is_needed: bool
    """False if the model has that spec. An edit may list no change, as when it adds a `{}`."""


def plan_undo(workload: OwnWorkload, history: History, to: str | None) -> Undo:
    if workload.serving is None or not history.revisions:
        raise CommandError(f"{workload.obj.name} has no revision yet", Exit.FAILING)
    if to is not None:
        if revision := history.find(to):
            return _undo(workload, history, revision)
        kept = ", ".join(revision.name for revision in history.revisions)
        problem = f"{workload.obj.name} has no revision {to!r}; it keeps {kept}"
        raise CommandError(problem, Exit.NOT_FOUND)
    newest, status = history.revisions[0], workload.serving.status
    if _has_served(newest, status) and not _is_present(newest, workload):
        # The edit to undo has no revision: it was refused, or has yet to be seen.
        undo = _undo(workload, history, newest)
        if undo.is_needed:
            return undo
    if revision := _served_before(history, status):
        return _undo(workload, history, revision)
    advice = "; name one with --to" if len(history.revisions) > 1 else ""
    problem = f"{workload.obj.name} keeps no earlier revision that has served{advice}"
    raise CommandError(problem, Exit.FAILING)


def _is_present(newest: KeptRevision, workload: OwnWorkload) -> bool:
    """The status alone cannot tell, since it reports an edit before its revision is stored."""
    if workload.is_status_outdated() or workload.has_invalid_spec():
        return False
    spec = serving_spec(workload)
    return spec is not None and spec.revision.name == newest.name


def _has_served(revision: KeptRevision, status: ServingStatus) -> bool:
    if revision.record:
        return revision.record.outcome in PROVEN
    # An earlier release stored no outcome, and kept a former revision only while it was needed.
    return revision.name != status.update_revision or revision.name == status.current_revision


def _served_before(history: History, status: ServingStatus) -> KeptRevision | None:
    """Not the one that runs during a trial, since that may be an update which is failing too."""
    newest, *older = history.revisions
    if newest.record and not _has_served(newest, status):
        source = history.find(newest.record.from_revision)
        if source and source is not newest and not source.has_failed:
            return source
    return next((revision for revision in older if _has_served(revision, status)), None)


def _undo(workload: OwnWorkload, history: History, revision: KeptRevision) -> Undo:
    present = workload.obj.decode_spec()
    spec_of = _of_booster if workload.kind is kinds.MODEL_BOOSTER else _of_serving
    try:
        spec, found = spec_of(present, history, revision)
    except MALFORMED as error:
        problem = f"the spec of revision {revision.name} is not kept, or cannot be read"
        raise CommandError(problem, Exit.FAILING) from error
    is_invalid = workload.has_invalid_spec()
    if is_invalid and digest(spec) == digest(present):
        problem = (
            f"with the present replica counts, revision {revision.name} has the same invalid spec; "
            "plainserve why names the field to correct"
        )
        raise CommandError(problem, Exit.FAILING)
    is_needed = bool(found) or is_invalid or revision is not history.revisions[0]
    return Undo(revision, spec, bounded(found), is_needed)


def _of_booster(present: Json, history: History, revision: KeptRevision) -> _SpecAndDifferences:
    former, now = history.booster_specs[revision.name].spec, present["backend"]
    now = _with_last_restart(now, history)
    workers = _with_counts(
        former["backend"]["workers"], now["workers"], lambda w: w.get("type", "server").lower()
    )
    backend = _with_present(former["backend"], now, "replicas") | {"workers": workers}
    spec = former | {"backend": _with_restart_undone(backend, now)}
    return spec, booster_differences(present | {"backend": now}, spec, settings=True)


def _of_serving(present: Json, history: History, revision: KeptRevision) -> _SpecAndDifferences:
    now = _with_last_restart(present, history)
    # Release 8605d91 stored only the templates.
    former = _settings(revision) or _without(present, RESTART)
    settings = {role["name"]: _without_templates(role) for role in former["template"]["roles"]}
    roles = [settings.get(role["name"], {}) | role for role in revision.roles]
    if restart_in(former.get(RESTART)):
        roles = list(map(_without_restart, roles))
    roles = _with_counts(roles, present["template"]["roles"], lambda role: role["name"])
    spec = _with_present(former, present, "replicas")
    if "schedulerName" not in present:
        spec = _without(spec, "schedulerName")  # the record has serving's pick
    spec = _with_restart_undone(spec | {"template": spec["template"] | {"roles": roles}}, now)
    return spec, serving_differences(now, spec)


def _settings(revision: KeptRevision) -> Json:
    """All of a ModelServing's spec but its pod templates."""
    text = revision.stored.metadata.annotations.get(labels.ACCEPTED_SPEC, "{}")
    return msgspec.json.decode(text, type=Json)


def _with_last_restart(present: Json, history: History) -> Json:
    """With the `restartedAt` that it may have lost, which the services put back too."""
    last = present.get(RESTART) or _settings(history.revisions[0]).get(RESTART)
    return present | {RESTART: last} if last else present


def _with_restart_undone(former: Json, present: Json) -> Json:
    is_first = present.get(RESTART) and not former.get(RESTART)
    return former | {RESTART: NEVER_RESTARTED} if is_first else former


def _without_restart(role: Json) -> Json:
    """Without what serving has put into the templates for `restartedAt`."""

    def unmarked(template: Json) -> Json:
        metadata = _without(template["metadata"], "annotations")
        if notes := _without(template["metadata"]["annotations"], labels.RESTARTED_AT):
            metadata["annotations"] = notes
        return _without(template, "metadata") | ({"metadata": metadata} if metadata else {})

    return {name: unmarked(v) if name.endswith("Template") else v for name, v in role.items()}


def _without_templates(role: Json) -> Json:
    return _without(role, "entryTemplate", "workerTemplate")


def _with_counts(
    former: Sequence[Json], present: Sequence[Json], key: Callable[[Json], str]
) -> list[Json]:
    """A role or a worker that the present spec lacks gets its former count."""
    by_key = {key(item): item for item in present}
    return [_with_present(item, by_key.get(key(item), item), "replicas") for item in former]


def _with_present(former: Json, present: Json, name: str) -> Json:
    return _without(former, name) | ({name: present[name]} if name in present else {})


def _without(fields: Json, *names: str) -> Json:
    return {name: value for name, value in fields.items() if name not in names}
