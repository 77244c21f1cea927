"""The adapter of a Deployment."""

from plainserve.adapters.replicated import Replicated, ReplicatedWorkload, refused_pod
from plainserve.adapters.workload import TEMPLATE_HASH, Membership
from plainserve.api.kinds import Kind
from plainserve.api.pod import Pod
from plainserve.failure import Failure

DEPLOYMENT = Kind("apps/v1", "Deployment", "deployments", Replicated)


class DeploymentWorkload(ReplicatedWorkload):
    """A Deployment, with the pods of all its ReplicaSets."""

    kind = DEPLOYMENT
    short_names = ("deploy",)
    flag_value = "deployment"
    watch_selector = (TEMPLATE_HASH,)

    @classmethod
    def membership(cls, pod: Pod) -> Membership | None:
        owner = pod.controller
        if owner is None or owner.kind != "ReplicaSet":
            return None
        # A Deployment names each of its ReplicaSets after itself and the template's hash.
        name, _, revision = owner.name.rpartition("-")
        if revision != pod.metadata.labels.get(TEMPLATE_HASH):
            return None
        return Membership(cls.kind.name, name, revision=revision)

    def stored_failure(self) -> Failure | None:
        # A missed progress deadline is no failure: a large model loads for longer than that.
        refusal = self.status.condition("ReplicaFailure")
        if refusal and refusal.holds and refusal.reason == "FailedCreate":
            return refused_pod(refusal.message, refusal.last_transition_time)
        return None

    def is_updating(self) -> bool:
        status = self.obj.status
        return status.updated_replicas < status.replicas and not self.obj.spec.paused
