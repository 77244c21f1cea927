"""With --workloads, the extractor also classifies other operators' pods."""

from tests.support import asking
from tests.support.crashes import crash
from tests.support.evidence import (
    OOM_LOG,
    bare_pod,
    once_read,
)
from tests.support.stack import ForkedService


def test_the_pods_of_other_operators_are_classified_on_request(plane, logs, extractor):
    lws = "leaderworkerset.sigs.k8s.io/"
    ray = {"ray.io/cluster": "r", "ray.io/group": "gpus"}
    labels = {
        "mesh": {"modelmesh-service": "modelmesh-serving", "name": "modelmesh-serving-triton"},
        "cleanup": ray | {"ray.io/node-type": "redis-cleanup"},
        "ray": ray | {"ray.io/node-type": "worker"},
        "kserve": {"serving.kserve.io/inferenceservice": "k", "component": "predictor"},
        "lws": {f"{lws}name": "l", f"{lws}group-index": "2", f"{lws}role": "leader"},
        "both": {"modelserving.volcano.sh/name": "m", f"{lws}name": "m"},
    }
    service, namespace = extractor("--workloads=all")
    pods = {name: bare_pod(plane.cluster, namespace, name, own) for name, own in labels.items()}
    for pod in pods.values():
        logs.put(pod, OOM_LOG)
        crash(plane.cluster, pod, OOM_LOG)
    for name in ("ray", "kserve", "lws", "both"):
        assert once_read(service, pods[name]).cause == "GpuOutOfMemory"
    assert {
        name: (f.workload_kind, f.workload, f.group, f.role)
        for name, f in asking.failures(service).items()
    } == {
        "ray": ("RayCluster", "r", "gpus", "worker"),
        "kserve": ("InferenceService", "k", "", "predictor"),
        "lws": ("LeaderWorkerSet", "l", "2", "leader"),
        "both": ("ModelServing", "m", "", ""),
    }

    by_default = ForkedService(
        "extractor", plane.kubeconfig, service.log.parent, [f"--namespace={namespace}"]
    )
    by_default.start()
    try:
        by_default.wait_ready()
        assert list(asking.failures(by_default)) == ["both"]
    finally:
        by_default.stop()
