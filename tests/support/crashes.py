"""Pods that fail in a given way, and the Events and permissions around them."""

import uuid
from datetime import timedelta

from plainserve.api import kinds
from plainserve.api.meta import Object, utc_now
from plainserve_localcluster.kubelet import SimulatedKubelet
from plainserve_localcluster.processes import wait_until
from tests.support.models import SERVICE_ACCOUNT
from tests.support.stack import RECORDINGS

CUDA_OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
CUDA_FIX = "Use more GPUs, a quantised model or a lower max-num-seqs."

_RBAC = "rbac.authorization.k8s.io/v1"
_ROLE = kinds.Kind(_RBAC, "ClusterRole", "clusterroles", Object)
_BINDING = kinds.Kind(_RBAC, "ClusterRoleBinding", "clusterrolebindings", Object)


def ago(seconds):
    return utc_now() - timedelta(seconds=seconds)


def stamp(time):
    return f"{time:%Y-%m-%dT%H:%M:%SZ}"


def play(cluster, pod, recording, edit=lambda status: None):
    kubelet = SimulatedKubelet(cluster, "", RECORDINGS, lambda _: None)
    state = kubelet.states(pod, recording)[-1]
    edit(state.status)
    kubelet.write(pod, state)


def crash(cluster, pod, log="", *, code=1, now="terminated", restarts=0, reason="Error"):
    """Ends the run of the pod's `engine`, or else its last container, which began a minute ago.

    As on a real node, the status has the log's last 2,048 bytes unless the exit code is 0.
    """
    run = {
        "exitCode": code,
        "reason": reason if code else "Completed",
        "message": log[-2048:] if code else "",
        "startedAt": stamp(ago(60)),
        "finishedAt": stamp(ago(0)),
    }
    later = {
        "waiting": {"reason": "CrashLoopBackOff"},
        "running": {"startedAt": stamp(ago(0))},
    }

    def edit(status):
        containers = status["containerStatuses"]
        engine = next((c for c in containers if c["name"] == "engine"), containers[-1])
        engine["restartCount"] = restarts
        if now == "terminated":
            engine["state"] = {"terminated": run}
        else:
            engine |= {"state": {now: later[now]}, "lastState": {"terminated": run}}

    play(cluster, pod, "still-loading", edit)


def warn(cluster, pod, message, *, reason="Unhealthy", seconds_ago=0, kind="Warning"):
    metadata = pod["metadata"]
    event = {
        "metadata": {"name": f"{metadata['name']}.{uuid.uuid4().hex[:8]}"},
        "involvedObject": {"kind": "Pod"} | {k: metadata[k] for k in ("name", "namespace", "uid")},
        "type": kind,
        "reason": reason,
        "message": message,
        "lastTimestamp": stamp(ago(seconds_ago)),
    }
    cluster.create(kinds.EVENT, metadata["namespace"], event)


class Account:
    """A ServiceAccount with no rights but those that are granted, and its kubeconfig."""

    def __init__(self, plane):
        self._cluster, self._name = plane.cluster, f"account-{uuid.uuid4().hex[:8]}"
        self._cluster.create(SERVICE_ACCOUNT, "default", {"metadata": {"name": self._name}})
        path = SERVICE_ACCOUNT.path("default", self._name, "token")
        token = self._cluster.request("POST", path, {"spec": {}})["status"]["token"]
        self.kubeconfig = plane.directory / self._name
        plane.write_kubeconfig(self.kubeconfig, token=token)

    def grant(self, *resources, verbs=("get", "list", "watch")):
        return self.grant_rules([{"apiGroups": ["*"], "resources": resources, "verbs": verbs}])

    def grant_rules(self, rules):
        metadata = {"name": f"{self._name}-{uuid.uuid4().hex[:8]}"}
        self._cluster.create(_ROLE, "", {"metadata": metadata, "rules": rules})
        binding = {
            "metadata": metadata,
            "roleRef": {"kind": _ROLE.name} | metadata,
            "subjects": [{"kind": "ServiceAccount", "name": self._name, "namespace": "default"}],
        }
        self._cluster.create(_BINDING, "", binding)
        wait_until(lambda: self._may(rules[0]), "the grant to take effect")
        return self

    def _may(self, rule):
        user = f"system:serviceaccount:default:{self._name}"
        group, resource, verb = (rule[field][-1] for field in ("apiGroups", "resources", "verbs"))
        asked = {"group": group, "resource": resource, "verb": verb}
        review = {"spec": {"user": user, "resourceAttributes": asked}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return self._cluster.request("POST", path, review)["status"]["allowed"]
