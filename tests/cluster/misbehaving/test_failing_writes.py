"""Status follows the pods whatever write fails or is undone, and each loop backs off."""

import pytest

from plainserve.api import kinds, labels
from plainserve_localcluster.processes import wait_until
from tests.support import webhook
from tests.support.manifests import booster, role, serving, worker
from tests.support.models import uids
from tests.support.status_rules import conditions
from tests.support.webhook import Webhook


def with_env(kilobytes):
    return [{"name": "BIG", "value": "x" * kilobytes * 1000}]


def wait_failed(model):
    failed = model.wait(lambda obj: conditions(obj)["Failed"]["status"] == "True", "Failed")
    return conditions(failed)["Failed"]["message"]


def wait_down(model):
    """The extractor's report may reach serving a moment before the pod's own event."""
    model.wait(lambda obj: not obj["status"]["modelStatus"]["available"], "the model to be down")


def test_a_child_that_is_too_large_hides_no_crash(stack, stored):
    (model,) = stored(booster("large", worker(pods=2)))
    pods = model.pods()
    model.set("backend/env", with_env(290))
    assert "cannot be written" in wait_failed(model)

    stack.play(pods["0-leader-0-0"], "image-not-found")
    model.wait_reason("ImagePullFailed")
    assert "cannot be written" in wait_failed(model)
    wait_down(model)

    stack.play(pods["0-leader-0-0"], "healthy")
    model.patch({"spec": {"backend": {"env": None}}})
    model.wait_ready()
    assert uids(model.pods()) == uids(pods)


def test_a_new_model_whose_child_is_too_large_says_so(stack):
    model = stack.create(booster("born-large", worker(pods=2), env=with_env(290)))
    model.wait_reason("ModelAbnormal", "cannot be written")
    model.delete()


def test_a_lasting_error_of_the_server_is_named_beside_a_pods_failure(own_stack):
    stack = own_stack
    (model,) = stack.create_ready(serving("grown"))
    with Webhook(stack.plane, stack.namespace, webhook.fail) as hook:
        model.set("replicas", 2)
        model.wait_reason("PodCreationFailed", "failed calling webhook")
        assert model.status["modelStatus"]["available"]
        stack.play(model.wait_pod(), "image-not-found")
        model.wait_reason("ImagePullFailed", "Also PodCreationFailed")
        wait_down(model)
        assert len(hook.calls) < 20
    stack.play(model.wait_pod(), "healthy")
    model.wait_ready()


def test_an_invalid_spec_hides_no_failure_of_a_booster(stack):
    (model,) = stack.create_ready(booster("mistyped"))
    model.set("backend/workers/0/config", {"port": "none"})
    model.wait_reason("InvalidSpec")
    assert model.status["modelStatus"]["available"]
    stack.play(model.wait_pod(), "image-not-found")
    model.wait_reason("InvalidSpec", "Also ImagePullFailed")
    wait_down(model)


@pytest.mark.parametrize(
    "key", [labels.SERVING_NAME, labels.ROLE_TEMPLATE_HASH, labels.SCALE_TARGET]
)
def test_a_label_that_a_webhook_drops_is_named_and_costs_few_writes(own_stack, key):
    stack, both = own_stack, ["CREATE", "UPDATE"]
    with Webhook(
        stack.plane, stack.namespace, webhook.drop("labels", key), operations=both
    ) as hook:
        model = stack.create(serving("dropped", role()))
        model.wait(lambda obj: key in conditions(obj)["Available"]["message"], "the label's name")
        assert len(hook.calls) < 10
    model.wait_reason("AllGroupsReady")
    wait_until(lambda: key in model.wait_pod()["metadata"]["labels"], "the repair")
    model.wait(lambda obj: key not in conditions(obj)["Available"]["message"], "the all-clear")
    assert model.deleted_pods() == set()


def test_an_annotation_that_a_webhook_drops_causes_no_loop(own_stack):
    stack, both = own_stack, ["CREATE", "UPDATE"]
    answer = webhook.drop("annotations", labels.INHERITED_FAILURE)
    with Webhook(stack.plane, stack.namespace, answer, operations=both) as hook:
        model = stack.create(serving("forgetful", role(recording="manual")))
        failed = model.wait_pod()
        stack.play(failed, "image-not-found")
        model.wait_reason("ImagePullFailed")
        stack.delete_pod(failed)
        model.wait_reason(
            "ImagePullFailed", f"keeps losing its annotation {labels.INHERITED_FAILURE}"
        )
        assert len(hook.calls) < 10


def test_a_service_that_keeps_being_deleted_is_named(stack):
    (model,) = stack.create_ready(booster("fought-over"))

    def named():
        stack.delete(kinds.SERVICE, model.name)
        return (
            "Service keeps being changed or deleted" in conditions(model.get())["Failed"]["message"]
        )

    wait_until(named, "the status to name the loop")
    created = [w for w in stack.writes() if w[1:] == ("create", "services", model.name)]
    assert len(created) < 10
    model.wait_ready()
