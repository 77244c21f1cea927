"""Which workload a pod belongs to: by an operator's own labels, or else by the pod's owner."""

from collections.abc import Collection
from typing import NamedTuple

from plainserve.api import labels
from plainserve.api.pod import Pod

_TEMPLATE_HASH = "pod-template-hash"


class Workload(NamedTuple):
    """The label keys of one kind of workload. The first of a tuple that a pod has counts."""

    kind: str
    name: str
    group: str = ""
    role: str = ""
    role_replica: str = ""
    revision: tuple[str, ...] = ()
    only: tuple[str, ...] = ()
    """Further terms of the label selector."""


# A pod with the labels of two belongs to the first. ModelMesh is absent on purpose: its pods
# hold many models and carry the name of none, so no model can be blamed for them.
WORKLOADS = {
    "modelserving": Workload(
        "ModelServing",
        labels.SERVING_NAME,
        labels.GROUP_NAME,
        labels.ROLE,
        labels.ROLE_ID,
        (labels.REVISION,),
    ),
    "kserve": Workload(
        "InferenceService",
        "serving.kserve.io/inferenceservice",
        role="component",
        revision=("serving.knative.dev/revision", _TEMPLATE_HASH),
    ),
    "leaderworkerset": Workload(
        "LeaderWorkerSet",
        "leaderworkerset.sigs.k8s.io/name",
        group="leaderworkerset.sigs.k8s.io/group-index",
        role="leaderworkerset.sigs.k8s.io/role",
        revision=("leaderworkerset.sigs.k8s.io/template-revision-hash",),
    ),
    "kuberay": Workload(
        "RayCluster",
        "ray.io/cluster",
        group="ray.io/group",
        role="ray.io/node-type",
        # That pod is a Job's, and is meant to end.
        only=("ray.io/node-type!=redis-cleanup",),
    ),
}
# Kubernetes' own kinds, with the label that narrows a watch down to their pods. A pod that stands
# alone has none, so it comes last and takes all the rest.
BUILT_IN = {
    "deployment": (_TEMPLATE_HASH,),
    "statefulset": ("statefulset.kubernetes.io/pod-name",),
    "pod": (),
}


class Membership(NamedTuple):
    """The workload that a pod belongs to, and its place in it."""

    kind: str = ""
    workload: str = ""
    workload_uid: str = ""
    group: str = ""
    role: str = ""
    role_replica: str = ""
    revision: str = ""


def membership(pod: Pod) -> Membership:
    found = pod.metadata.labels
    for workload in WORKLOADS.values():
        if workload.name in found:
            owner = pod.controller
            return Membership(
                kind=workload.kind,
                workload=found[workload.name],
                workload_uid=owner.uid if owner and owner.kind == workload.kind else "",
                group=found.get(workload.group, ""),
                role=found.get(workload.role, ""),
                role_replica=found.get(workload.role_replica, ""),
                revision=next((found[key] for key in workload.revision if key in found), ""),
            )
    return built_in_membership(pod)


def built_in_membership(pod: Pod) -> Membership:
    """The Deployment or StatefulSet that runs the pod, or the pod itself if nothing does."""
    owner, found = pod.controller, pod.metadata.labels
    if owner is None:
        return Membership("Pod", pod.name, pod.uid)
    if owner.kind == "StatefulSet":
        revision = found.get("controller-revision-hash", "")
        return Membership("StatefulSet", owner.name, owner.uid, revision=revision)
    # A Deployment names each of its ReplicaSets after itself and the template's hash.
    deployment, _, revision = owner.name.rpartition("-")
    if owner.kind == "ReplicaSet" and revision == found.get(_TEMPLATE_HASH):
        return Membership("Deployment", deployment, revision=revision)
    return Membership()


def selectors(names: Collection[str]) -> list[str]:
    """Label selectors for the pods of these workloads, such that no pod matches two."""
    terms = [[w.name, *w.only] for name, w in WORKLOADS.items() if name in names]
    terms += [list(labelled) for name, labelled in BUILT_IN.items() if name in names]
    return [
        ",".join([*own, *(f"!{earlier[0]}" for earlier in terms[:at])])
        for at, own in enumerate(terms)
    ]


def is_chosen(pod: Pod, names: Collection[str]) -> bool:
    """Of the pods that the selectors bring, whether this one is of these workloads."""
    if any(w.name in pod.metadata.labels for name, w in WORKLOADS.items() if name in names):
        return True
    # Nothing says that a pod which stands alone is a server, so it may be meant to end.
    finished = pod.controller is None and pod.status.phase == "Succeeded"
    return built_in_membership(pod).kind.lower() in names and not finished
