"""The pod that tries an edit: the model's own, without its devices, its labels or its programs."""

import re
from collections.abc import Mapping

import msgspec

from plainserve.api.meta import Json
from plainserve.validation.containers import STANDARD_RESOURCES
from plainserve_serving.manifests import trial_containers
from plainserve_serving.manifests.trial_checks import CHECKS

# Nothing sets this condition, so not even a Service that selects every pod sends it a request.
_NEVER_READY = "plainserve.io/serves"
# The fields that say where the pod may run, as whom, and how it reaches its sources. Any other,
# such as a priority, a gang, a claim for a device or one that Kubernetes adds later, is left out.
_KEPT_FIELDS = (
    *("nodeName", "nodeSelector", "runtimeClassName", "os"),
    *("serviceAccount", "serviceAccountName", "automountServiceAccountToken", "imagePullSecrets"),
    *("securityContext", "hostUsers"),
    *("hostNetwork", "hostAliases", "dnsPolicy", "dnsConfig", "enableServiceLinks"),
)
# The labels and annotations that give a pod its cloud identity, its mesh and its buckets' mounts.
# A mesh that did not know the pod could answer for the source, with a 403.
_IDENTITY = re.compile(
    r"azure\.workload\.identity/.*|aadpodidbinding|iam\.amazonaws\.com/.*|eks\.amazonaws\.com/.*"
    r"|pod-identity\.alibabacloud\.com/.*|gke-gcsfuse/.*|openshift\.io/required-scc"
    r"|(?:(?:traffic\.)?sidecar\.|proxy\.)?istio\.io/.*|(?:config\.)?linkerd\.io/.*"
)
# Any other such key may have a webhook give the model's pod credentials or files.
_MAY_INJECT = re.compile(r"inject|vault|secret|credential|identity|token|\biam\b|spiffe", re.I)


def trial_pod(model_pod: Json, *, fetch: bool = True) -> Json:
    """The labels, annotations and spec that try a pod of the model.

    Without `fetch`, the weights are only looked for, even where there is a cache.
    """
    metadata, spec = model_pod["metadata"], model_pod["spec"]
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    dropped = [key for key in (*labels, *annotations) if not _IDENTITY.fullmatch(key)]
    is_alike = not any(map(_MAY_INJECT.search, dropped))
    steps, checks = trial_containers.of(model_pod, fetch=fetch, is_alike=is_alike)
    record = msgspec.json.encode({c.container["name"]: c.check for c in checks}).decode()
    node_affinity = (spec.get("affinity") or {}).get("nodeAffinity")
    optional = {
        "initContainers": steps,
        "affinity": node_affinity and {"nodeAffinity": node_affinity},
        "tolerations": [*(spec.get("tolerations") or ()), *_device_tolerations(spec)],
        "volumes": [_volume(volume) for volume in spec.get("volumes") or ()],
    }
    return {
        "metadata": {
            "labels": _identity(labels),
            "annotations": _identity(annotations) | {CHECKS: record},
        },
        "spec": {
            **{field: spec[field] for field in _KEPT_FIELDS if spec.get(field) is not None},
            **{field: value for field, value in optional.items() if value},
            "containers": [check.container for check in checks],
            "restartPolicy": "Never",
            "readinessGates": [{"conditionType": _NEVER_READY}],
            # Enough for the downloader to give its lock back.
            "terminationGracePeriodSeconds": 2,
        },
    }


def _identity(values: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in values.items() if _IDENTITY.fullmatch(key)}


def _device_tolerations(spec: Json) -> list[Json]:
    """What the admission plugin ExtendedResourceToleration gives a pod that asks for devices."""
    names = {
        name
        for container in trial_containers.all_of(spec)
        for side in ("requests", "limits")
        for name in (container.get("resources") or {}).get(side) or ()
        if name not in STANDARD_RESOURCES and "/" in name
    }
    return [{"key": name, "operator": "Exists", "effect": "NoSchedule"} for name in sorted(names)]


def _volume(volume: Json) -> Json:
    """A volume that is made for each pod costs nothing as a plain folder."""
    is_own = any(volume.get(kind) is not None for kind in ("ephemeral", "downwardAPI", "emptyDir"))
    return {"name": volume["name"], "emptyDir": {}} if is_own else volume
