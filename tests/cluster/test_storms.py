"""Many pods change at once. What is merged or put off must still be right in the end."""

import pytest

from tests.support.crashes import crash
from tests.support.manifests import booster, worker

SHAPES = {"groups": (40, 1), "replicas": (1, 40)}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_counts_are_exact_after_a_storm_and_a_bystander_is_shown(stack, shape):
    groups, replicas = SHAPES[shape]
    model = stack.create(booster(shape, worker("manual", replicas=replicas), replicas=groups))
    bystander = stack.create(booster(f"beside-{shape}", worker("manual")))
    pods = list(model.wait_pods(40).values())
    for pod in pods:
        stack.play_all(pod, "healthy")
    model.wait_ready()

    for pod in pods[:30]:
        crash(stack.cluster, pod)
    crash(stack.cluster, bystander.wait_pod())
    bystander.wait_reason("ContainerCrashed")

    def counts(obj):
        status = obj["status"]
        copies, leaders = status["modelStatus"]["copies"], status["components"]["leader"]
        return copies["failedCopies"], leaders["readyReplicas"], status["modelStatus"]["available"]

    for kind in (model, model.serving):
        kind.wait(lambda obj: counts(obj) == (min(groups, 30), 10, True), "the counts")
    for pod in pods[:30]:
        stack.play_all(pod, "healthy")
    model.wait_ready()
    model.delete()
