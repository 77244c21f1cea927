"""The status of a ModelServing that has never had a valid spec, or is being deleted."""

from collections.abc import Mapping, Sequence, Set
from datetime import datetime

import msgspec

from plainserve.api import kinds, labels
from plainserve.api.kinds import ModelServing
from plainserve.api.names import Slot
from plainserve.api.pod import Pod
from plainserve.api.status import (
    Component,
    Copies,
    ModelState,
    ModelStatus,
    ServingStatus,
    States,
    Transition,
)
from plainserve.failure.message import being_deleted
from plainserve.failure.status import dated, info_of, invalid_spec
from plainserve.validation.violation import Violation
from plainserve_serving.failures.rejections import stuck_failure
from plainserve_serving.planner.child_index import ChildIndex
from plainserve_serving.planner.layout import Group, Layout, observe
from plainserve_serving.spec.revisions import Revision, read_revision
from plainserve_serving.status.builder import conditions_of


def invalid_status(
    serving: ModelServing, pods: Mapping[Slot, Pod], violations: Sequence[Violation], now: datetime
) -> ServingStatus:
    """With no spec to compare them with, pods can only be ready or not."""
    stored, groups = serving.status, observe(Layout(), pods, lambda *_: ("", "")).members()
    ready = sum(all(replica.ready for replica in group.replicas.values()) for group in groups)
    info = dated(invalid_spec(violations), stored.failure, now)

    def recounted(role: str, component: Component) -> Component:
        replicas = [replica for group in groups for replica in group.of_role(role).values()]
        counts = {"replicas": len(replicas), "ready_replicas": sum(r.ready for r in replicas)}
        return msgspec.structs.replace(component, **counts)

    return msgspec.structs.replace(
        stored,
        observed_generation=serving.metadata.generation,
        conditions=conditions_of(serving, info, "", available=False, updating=False, now=now),
        replicas=len(groups),
        available_replicas=ready,
        components={role: recounted(role, c) for role, c in stored.components.items()},
        label_selector=labels.scale_selector(serving.name),
        model_status=ModelStatus(
            available=ready > 0,
            transition_status=Transition.INVALID_SPEC,
            states=States(ModelState.LOADED if ready else ModelState.FAILED_TO_LOAD),
            copies=Copies(len(groups), 0),
            last_failure_info=info,
        ),
    )


def deleting_status(
    serving: ModelServing, children: ChildIndex, now: datetime
) -> ServingStatus | None:
    """While its pods are deleted first, or a finalizer holds it and they still run. Else None."""
    pods = children.pods()
    if not (serving.held_by or (pods and "foregroundDeletion" in serving.metadata.finalizers)):
        return None
    stored = map(read_revision, children.of_kind(kinds.CONTROLLER_REVISION).values())
    revisions = {revision.name: revision for revision in stored if revision}
    stuck = [pod for _, pod in sorted(pods.items()) if pod.stuck_at and pod.stuck_at <= now]
    info = info_of(stuck_failure(stuck[0])) if stuck else None
    progress = being_deleted(serving.held_by)
    layout = observe(Layout(), pods, lambda _, p: (p.metadata.labels.get(labels.REVISION, ""), ""))
    roles = serving.decode_spec().get("template", {}).get("roles", ())
    wanted = {role.get("name") for role in roles if role.get("replicas", 1)}
    serve = sum(_serves(group, wanted, revisions) for group in layout.members())
    state = ModelState.LOADED if serve else ModelState.STANDBY
    return msgspec.structs.replace(
        serving.status,
        observed_generation=serving.metadata.generation,
        conditions=conditions_of(serving, info, progress, available=False, updating=False, now=now),
        available_replicas=serve,
        components={},
        model_status=ModelStatus(
            serve > 0, Transition.IN_PROGRESS, States(state), Copies(serve), info
        ),
    )


def _serves(group: Group, wanted: Set[str], revisions: Mapping[str, Revision]) -> bool:
    """Each role has a ready replica. Only the revisions tell of pods that are missing."""

    def sizes(revision: str) -> dict[str, int]:
        roles = revisions[revision].roles if revision in revisions else {}
        return {name: role.size for name, role in roles.items()}

    ready = {
        role
        for (role, _), replica in group.replicas.items()
        if replica.ready and replica.size >= sizes(replica.revision).get(role, 1)
    }
    return ready >= {role for role, _ in group.replicas} | (sizes(group.revision).keys() & wanted)
