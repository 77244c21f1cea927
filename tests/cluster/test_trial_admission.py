"""The API server admits a trial's pod wherever it admits the model's."""

import copy

import pytest

from plainserve.api import kinds
from plainserve_serving.manifests.trial_pod import trial_pod
from tests.support.conversion import EXAMPLES, models_in
from tests.support.manifests import booster
from tests.support.models import new_namespace
from tests.support.trials import model_pod, pod_with

(SECURED,) = models_in(EXAMPLES / "restricted.yaml")
ON_CLAIM = copy.deepcopy(SECURED)
ON_CLAIM["spec"]["backend"]["modelURI"] = "pvc://restricted-cache/m"
SIZE = {"resourceFieldRef": {"containerName": "side", "resource": "limits.cpu"}}
UNUSUAL = {
    "initContainers": [{"name": "side", "image": "localhost/engine", "restartPolicy": "Always"}],
    "volumes": [{"name": "pages", "emptyDir": {"medium": "HugePages"}}],
}


@pytest.mark.parametrize(
    ("level", "pod"),
    [
        ("restricted", model_pod(SECURED)),
        ("restricted", model_pod(ON_CLAIM)),
        ("privileged", model_pod(booster("m", cacheURI="hostpath://cache"))),
        (
            "baseline",
            pod_with(
                UNUSUAL,
                command=["llama-server"],
                env=[{"name": "THREADS", "valueFrom": SIZE}],
                resources={"limits": {"hugepages-2Mi": "2Mi", "memory": "1Gi", "a.example/b": 1}},
                volumeMounts=[{"name": "pages", "mountPath": "/pages"}],
            ),
        ),
    ],
    ids=["download", "claim", "host path", "a user's own"],
)
def test_it_is_admitted(plane, level, pod):
    namespace = new_namespace(plane.cluster, {"pod-security.kubernetes.io/enforce": level})
    trial = trial_pod(pod)
    manifest = kinds.POD.manifest(trial["metadata"] | {"name": "trial"}, spec=trial["spec"])
    made = plane.cluster.create(kinds.POD, namespace, manifest, "&dryRun=All")
    assert made["spec"]["schedulerName"] == "default-scheduler"
