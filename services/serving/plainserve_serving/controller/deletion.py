"""What is left to do for a ModelServing that is being deleted. The garbage collector does most."""

import msgspec

from plainserve.api import kinds
from plainserve.api.kinds import ModelServing
from plainserve.api.meta import utc_now
from plainserve.api.revisions import is_canonical
from plainserve.kube.backoff import WriteBackoff
from plainserve.kube.client import Client
from plainserve_serving.controller.caches import Caches
from plainserve_serving.controller.executor import Executor
from plainserve_serving.controller.status_writer import StatusWriter
from plainserve_serving.failures.unfinished import stuck_failure
from plainserve_serving.planner.children import Children
from plainserve_serving.planner.dependents import Change
from plainserve_serving.spec.revisions import read_revision
from plainserve_serving.status.without_plan import summarise_deleting

_LOOK_AGAIN_SECONDS = 5


async def follow_deletion(
    client: Client, caches: Caches, writer: StatusWriter, serving: ModelServing
) -> float | None:
    """Returns the seconds until it wants to run again, if it does."""
    finalizers, now = serving.metadata.finalizers, utc_now()
    if "orphan" in finalizers:
        await _release_first_revisions(client, caches, serving)
    children = Children(serving)
    children.refresh(caches.children_of(serving.key))
    pods = children.pods()
    stuck = [pod for _, pod in sorted(pods.items()) if pod.stuck_at and pod.stuck_at <= now]
    if serving.held_by or (pods and "foregroundDeletion" in finalizers):
        stored = map(read_revision, children.of_kind(kinds.CONTROLLER_REVISION).values())
        revisions = {revision.name: revision for revision in stored if revision}
        failure = stuck_failure(stuck[0]) if stuck else None
        await writer.write(serving, summarise_deleting(serving, pods, revisions, failure, now))
    return _LOOK_AGAIN_SECONDS if finalizers else None


async def _release_first_revisions(client: Client, caches: Caches, serving: ModelServing) -> None:
    """The garbage collector cannot patch the ControllerRevisions that the first release stored."""
    changes = []
    for revision in caches.revisions.store.children(serving.key):
        if revision.is_controlled_by(serving.uid) and not is_canonical(revision.data):
            others = [o for o in revision.metadata.owner_references if o.uid != serving.uid]
            patch = {"metadata": {"ownerReferences": msgspec.to_builtins(others)}}
            changes.append(Change(kinds.CONTROLLER_REVISION, revision, patch))
    await Executor(client, caches, WriteBackoff()).change(changes)
