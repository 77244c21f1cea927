"""The status does not wait for the workload, and no pod is deleted ahead of the status."""

import dataclasses

import pytest

from plainserve.api import kinds
from plainserve_localcluster.processes import wait_until
from tests.support import webhook
from tests.support.manifests import image, role, serving
from tests.support.stack import TO_THE_END
from tests.support.webhook import Webhook

IMAGE = "template/roles/0/entryTemplate/spec/containers/0/image"
STATUS = dataclasses.replace(kinds.MODEL_SERVING, plural="modelservings/status")
# Half of the webhook's timeout, so that no call has been given up on by then.
PATIENCE = 15


@pytest.mark.parametrize(
    ("name", "operation", "field", "value", "generation"),
    [
        ("dry-run", "CREATE", IMAGE, image(version=2), 1),
        ("creation", "CREATE", "replicas", 3, 2),
        ("deletion", "DELETE", "replicas", 1, 2),
    ],
)
def test_a_failure_comes_and_goes_while_a_request_hangs(
    stack, name, operation, field, value, generation
):
    """A generation is shown only once its templates have passed their dry run."""
    (model,) = stack.create_ready(serving(name, replicas=2))
    pod = model.wait_pod()
    with Webhook(stack.plane, stack.namespace, operations=[operation]) as hook:
        hook.answer = hook.hang
        model.set(field, value)
        wait_until(lambda: hook.hanging, "the request to hang")
        stack.play(pod, "image-not-found")
        wait_until(
            lambda: "lastFailureInfo" in model.status["modelStatus"], "the failure", PATIENCE
        )
        assert model.status["observedGeneration"] == generation
        stack.play(pod, "healthy")
        ended = wait_until(lambda: model.status.get("recentFailures"), "its end", PATIENCE)
        assert [entry["reason"] for entry in ended] == ["ImagePullFailed"]
        assert len(hook.hanging) == 1
    model.wait_ready()


def test_a_refusal_stays_in_the_status_while_an_edits_creation_hangs(stack):
    (model,) = stack.create_ready(serving("refused"))
    with Webhook(stack.plane, stack.namespace, webhook.deny) as hook:
        model.set("replicas", 2)
        model.wait_reason("PodCreationFailed")
        since = model.status["modelStatus"]["lastFailureInfo"]["time"]
        with hook.refusing_late():
            model.set("replicas", 3)
            wait_until(lambda: model.status["observedGeneration"] == 3, "the edit's status")
            shown = model.status["modelStatus"]["lastFailureInfo"]
            assert (shown["reason"], shown["time"]) == ("PodCreationFailed", since)
            assert "recentFailures" not in model.status
    model.delete()


def test_a_pod_that_was_lost_during_a_restart_is_not_forgotten_with_a_void_plan(stack):
    manifest = serving("lost", role(replicas=2), replicas=2, recoveryPolicy="ServingGroupRecreate")
    (model,) = stack.create_ready(manifest)
    *_, peer, lost = (pod for _, pod in sorted(model.wait_pods(4).items()))
    with Webhook(stack.plane, stack.namespace) as hook, hook.refusing_late():
        with stack.without(stack.services.serving):
            stack.delete_pod(lost)
            model.wait_pods(3)
        wait_until(lambda: model.status["availableReplicas"] == 1, "the loss to show", PATIENCE)
    wait_until(lambda: peer["metadata"]["name"] in model.deleted_pods(), "the group's rebuild")
    model.delete()


def test_a_failed_pod_stays_until_its_failure_can_be_stored(stack):
    model = stack.create(serving("unwritable", role(recording="manual")))
    pod = model.wait_pod()
    model.wait_reason("GroupProgressing")
    with Webhook(stack.plane, stack.namespace, webhook.deny, STATUS, ["UPDATE"]) as hook:
        stack.play(pod, "evicted-for-disk", TO_THE_END)
        wait_until(lambda: len(hook.calls) >= 6, "several tries")
        assert model.deleted_pods() == set()
    model.wait_pod(replacing=pod)
    model.wait_reason("PodEvicted")
    model.delete()
