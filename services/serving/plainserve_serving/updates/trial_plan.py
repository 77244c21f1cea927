"""Chooses the pods of a trial: one for each changed template and each node of one group.

They run where that group does, so that its replacement finds the image and a node's cache warm,
and so that they can mount a volume that is attached to one node.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import chain, islice, starmap, zip_longest
from typing import NamedTuple

from plainserve.api import kinds, labels, names
from plainserve.api.meta import Json, Object
from plainserve.api.names import Slot
from plainserve.api.pod import Pod
from plainserve.api.revisions import digest
from plainserve_serving.manifests import children
from plainserve_serving.manifests.children import PodToCreate
from plainserve_serving.manifests.trial_pod import trial_pod
from plainserve_serving.spec import Spec
from plainserve_serving.spec.revisions import Revision, RoleTemplate, claims_of

MOST_PODS = 16
# Only a download that keeps moving lasts this long.
_DEADLINE_SECONDS = 6 * 3600
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class TrialPod(NamedTuple):
    """One pod of a trial. Its name is the same after a restart."""

    manifest: Json
    node: str = ""
    """The node of the model's pod that it stands for. Empty if it may run on any."""
    elsewhere: "TrialPod | None" = None
    """What takes its place if that node will not have it."""

    @property
    def name(self) -> str:
        name: str = self.manifest["metadata"]["name"]
        return name


def trial_pods(
    serving: Object,
    spec: Spec,
    pods: Mapping[Slot, Pod],
    revision_named: Callable[[str], Revision | None],
) -> list[TrialPod] | None:
    """`pods` are the model's own. None if there is no node on which a trial would be safe."""
    group = _group_to_follow(pods)
    running = {slot: _template_of(slot, pod, revision_named) for slot, pod in group.items()}
    bound = {claim for template in running.values() for claim in claims_of(template)}

    def on_each_node(role: RoleTemplate, position: int) -> Iterator[TrialPod]:
        template = role.at(position)
        peers = [s for s in group if s.role == role.name and min(s.position, 1) == position]
        if any(running[slot] == template for slot in peers):
            return
        order = PodToCreate(Slot(0, role.name, 0, position), spec.revision.name, role)
        model_pod = children.pod(serving, spec, order, gang=False)
        anywhere = _anywhere(serving, order, model_pod)
        if not group or model_pod["spec"].get("nodeName"):
            yield anywhere
            return
        # Its first pod may bind a new claim for good, and must not do so on a node with no GPU.
        elsewhere = anywhere if claims_of(template) <= bound else None
        # A new role has no node of its own yet.
        for node in sorted({group[slot].spec.node_name for slot in peers or [min(group)]}):
            made = trial_pod(model_pod)
            made["spec"]["affinity"] = _on_node(made["spec"].get("affinity"), node)
            yield TrialPod(_manifest(serving, order, node, made), node, elsewhere)

    wanted = [(role, at) for role in spec.templates_in_use() for at in range(min(role.size, 2))]
    if not group and any(claims_of(role.at(position)) for role, position in wanted):
        return None
    templates = starmap(on_each_node, wanted)
    # Each template gets one node before any gets a second.
    in_turn = filter(None, chain.from_iterable(zip_longest(*templates)))
    return list(islice(in_turn, MOST_PODS))


def _group_to_follow(pods: Mapping[Slot, Pod]) -> dict[Slot, Pod]:
    """The pods that have a node, of the first group that has a ready pod, or else any."""
    placed = {s: pod for s, pod in pods.items() if pod.spec.node_name and not pod.terminating}
    first = min(placed, key=lambda slot: (not placed[slot].ready, slot), default=None)
    return {slot: pod for slot, pod in placed.items() if first and slot.group == first.group}


def _template_of(slot: Slot, pod: Pod, revision_named: Callable[[str], Revision | None]) -> Json:
    revision = revision_named(pod.metadata.labels.get(labels.REVISION, ""))
    role = revision.roles.get(slot.role) if revision else None
    return role.at(slot.position) if role else {}


def _anywhere(serving: Object, order: PodToCreate, model_pod: Json) -> TrialPod:
    """The weights would be of no use on the disk of a node that the model does not run on."""
    is_local = any(volume.get("hostPath") for volume in model_pod["spec"].get("volumes") or ())
    return TrialPod(_manifest(serving, order, "", trial_pod(model_pod, fetch=not is_local)))


def _manifest(serving: Object, order: PodToCreate, node: str, made: Json) -> Json:
    identity = digest([serving.uid, order.revision, order.slot.role, order.slot.position, node])
    metadata = made["metadata"] | {
        "name": names.trial_pod_name(serving.name, identity),
        "namespace": serving.namespace,
        "labels": made["metadata"]["labels"] | {labels.TRIAL_OF: serving.name},
        "ownerReferences": [children.owner_reference(serving, block=False)],
    }
    pod_spec = made["spec"] | {"activeDeadlineSeconds": _DEADLINE_SECONDS}
    return kinds.POD.manifest(metadata, spec=pod_spec)


def _on_node(affinity: Json | None, node: str) -> Json:
    """Unlike a `nodeName`, this leaves the scheduler to check claims, taints and room."""
    theirs = (affinity or {}).get("nodeAffinity") or {}
    only = {"key": "metadata.name", "operator": "In", "values": [node]}
    terms = [
        term | {"matchFields": [*(term.get("matchFields") or ()), only]}
        for term in (theirs.get(_REQUIRED) or {}).get("nodeSelectorTerms") or [{}]
    ]
    return {"nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": terms}}}
