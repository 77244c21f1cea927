"""Reads a model's kept revisions, for `history` and `undo`.

Serving's ControllerRevisions have the pods and the outcome of each update. A ModelBooster's own
have the specs that the user wrote.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from http import HTTPStatus

from plainserve.adapters.modelserving import OwnWorkload
from plainserve.api import kinds, labels
from plainserve.api.kinds import ControllerRevision
from plainserve.api.meta import Json, Object
from plainserve.api.revisions import by_original_name, last_accepted_first
from plainserve.api.updates import Outcome, UpdateRecord, read_record
from plainserve.changes import Changes, revision_changes
from plainserve.kube.client import Client
from plainserve.kube.errors import ApiError
from plainserve.kube.informer import list_all
from plainserve_booster.public import FormerSpec, by_serving_revision, changes_between
from plainserve_cli.exits import CommandError, Exit
from plainserve_cli.reports.loader import reading
from plainserve_serving.public import read_revision


@dataclass(frozen=True)
class KeptRevision:
    """One revision of a ModelServing."""

    name: str
    roles: Sequence[Json]
    stored: ControllerRevision
    record: UpdateRecord | None
    """None if an earlier release made it."""

    @property
    def began(self) -> datetime:
        return self.record.began if self.record else self.stored.metadata.creation_timestamp

    @property
    def has_failed(self) -> bool:
        failed = Outcome.TRIAL_FAILED, Outcome.ROLLED_BACK
        return self.record is not None and self.record.outcome in failed


@dataclass(frozen=True)
class History:
    """What is kept of a model's past."""

    revisions: Sequence[KeptRevision]
    """That of the last valid spec first."""
    booster_specs: Mapping[str, FormerSpec]
    """By the name of the revision. Empty for a ModelServing."""

    def find(self, name: str) -> KeptRevision | None:
        return next((revision for revision in self.revisions if revision.name == name), None)

    def changes(self, before: str, after: KeptRevision) -> Changes | None:
        """In a ModelBooster's terms where both its specs are kept. None if `before` is gone."""
        own = changes_between(self.booster_specs.get(before), self.booster_specs.get(after.name))
        if own is not None:
            return own
        former = self.find(before)
        return revision_changes(former.roles, after.roles) if former else None


async def read_history(client: Client, workload: OwnWorkload) -> History:
    serving, model = workload.serving, workload.obj
    stored = await _owned(client, serving, labels.SERVING_NAME) if serving else []
    own = [] if model is serving else await _owned(client, model, labels.MODEL_NAME)
    revisions = [
        KeptRevision(revision.name, revision.data, each, read_record(each))
        for each in stored
        if (revision := read_revision(each))
    ]
    return History(revisions, by_serving_revision(own))


async def _owned(client: Client, owner: Object, label: str) -> list[ControllerRevision]:
    """With those that a restore has brought back, and that are yet to be adopted."""
    selector = {"labelSelector": f"{label}={owner.name}"}
    with reading(client):
        try:
            found, _ = await list_all(client, kinds.CONTROLLER_REVISION, owner.namespace, selector)
        except ApiError as error:
            if error.code != HTTPStatus.FORBIDDEN:
                raise
            problem = f"you may not list controllerrevisions in namespace {owner.namespace}"
            raise CommandError(problem, Exit.CANNOT_READ) from error
    owned = {r.name: r for r in found if r.controller is None or r.is_controlled_by(owner.uid)}
    return last_accepted_first(by_original_name(owned).values())
