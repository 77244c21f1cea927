"""What is left to do for a ModelServing that is being deleted. The garbage collector does most."""

import msgspec

from plainserve.api import kinds
from plainserve.api.kinds import ModelServing
from plainserve.api.revisions import is_canonical
from plainserve.kube.backoff import WriteBackoff
from plainserve.kube.client import Client
from plainserve_serving.controller.caches import Caches
from plainserve_serving.controller.executor import Executor
from plainserve_serving.planner.dependents import Change


async def release_old_revisions(client: Client, caches: Caches, serving: ModelServing) -> None:
    """The garbage collector cannot patch the ControllerRevisions whose JSON is not canonical.

    Earlier versions stored such ones, and an orphan deletion would wait for them for ever.
    """
    changes = []
    for revision in caches.revisions.store.children(serving.key):
        if revision.is_controlled_by(serving.uid) and not is_canonical(revision.data):
            others = [o for o in revision.metadata.owner_references if o.uid != serving.uid]
            patch = {"metadata": {"ownerReferences": msgspec.to_builtins(others)}}
            changes.append(Change(kinds.CONTROLLER_REVISION, revision, patch))
    await Executor(client, caches, WriteBackoff()).change(changes)
