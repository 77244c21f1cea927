"""Evicts pods as a drain does."""

from http import HTTPStatus

from plainserve.api import kinds
from plainserve.kube.errors import ApiError
from plainserve_localcluster.processes import wait_until


def evict(model, slot, *, dry_run=False):
    """False if a budget forbids it."""
    models, name = model.models, f"{model.serving.name}-{slot}"
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    path = kinds.POD.path(models.namespace, name, "eviction") + "?dryRun=All" * dry_run
    try:
        models.cluster.request("POST", path, eviction)
    except ApiError as error:
        if error.code != HTTPStatus.TOO_MANY_REQUESTS:
            raise
        return False
    return True


def budget_of(model):
    return model.models.get(kinds.DISRUPTION_BUDGET, f"{model.serving.name}-groups")


def wait_allowed(model, count):
    """Until Kubernetes has counted the present budget, and allows that many evictions."""

    def counted():
        budget = budget_of(model)
        status = budget and budget["status"]
        current = status and status.get("observedGeneration") == budget["metadata"]["generation"]
        return current and status["disruptionsAllowed"] == count and budget

    return wait_until(counted, f"a budget that allows {count}")


def started(stack, manifest, pods):
    model = stack.create(manifest)
    for pod in model.wait_pods(pods).values():
        stack.play(pod, "healthy")
    model.wait_ready()
    return model


def evictable(model, slots):
    return [slot for slot in slots if evict(model, slot, dry_run=True)]
