"""What a model's pods tell the cluster autoscaler about their local volumes."""

from plainserve.api import labels
from tests.support.manifests import booster
from tests.support.models import uid


def pins_its_node(pod):
    """The autoscaler's rule: a host path or an emptyDir on disk, which the pod does not list."""
    listed = pod["metadata"]["annotations"].get(labels.SAFE_TO_EVICT_VOLUMES, "").split(",")
    return any(
        volume["name"] not in listed and ("hostPath" in volume or volume.get("emptyDir") == {})
        for volume in pod["spec"]["volumes"]
    )


def test_a_pod_may_be_moved_only_while_a_budget_protects_its_model(stack):
    model = stack.create(booster("movable"))
    model.wait_ready()
    first = model.wait_pod()
    assert pins_its_node(first)

    def pinned(wanted):
        return lambda pods: list(map(pins_its_node, pods.values())) == wanted

    model.set("backend/replicas", 2)
    model.wait_pods(pinned([False, False]), "both pods to be movable")
    model.set("backend/replicas", 1)
    model.wait_pods(pinned([True]), "the only pod to keep its node")
    assert uid(model.wait_pod()) == uid(first)
