"""Nothing healthy goes for pods that would be refused, and a tight quota goes to whole groups."""

from collections import Counter

import pytest

from plainserve.api import kinds
from plainserve_localcluster.processes import wait_until
from tests.support import released, webhook
from tests.support.manifests import booster, image, role, serving, with_cpu, worker
from tests.support.models import is_ready, uids
from tests.support.rollouts import versions
from tests.support.webhook import Webhook

IMAGE = "template/roles/0/entryTemplate/spec/containers/0/image"
REFUSED = {"spec": {"runtimeClassName": "absent"}}


def on_gpus(name, **spec):
    leader = role(workers=1)
    for template in (leader["entryTemplate"], leader["workerTemplate"]):
        template["spec"]["containers"][0]["resources"] = {"limits": {"nvidia.com/gpu": 1}}
    return serving(name, leader, **spec)


def wait_available(model, groups):
    model.wait(lambda obj: obj["status"].get("availableReplicas") == groups, f"{groups} groups")


def test_a_renamed_backend_keeps_its_pods_until_the_new_ones_can_be_created(stack, stored):
    (model,) = stored(booster("renamed", replicas=2))
    former = model.serving
    pods = uids(former.pods())
    refused = worker(podTemplate=REFUSED)
    for name in ("a", "c"):
        model.patch({"spec": {"backend": {"name": name, "workers": [refused]}}})
        model.wait_reason("PodCreationFailed", 'RuntimeClass "absent" not found')
    stack.restart(stack.services.booster)
    stack.settle()
    assert (uids(former.pods()), model.status["modelStatus"]["available"]) == (pods, True)

    model.set("backend/workers/0", worker())
    model.wait_ready()
    assert uids(former.wait_pods(2)).items().isdisjoint(pods.items())


@pytest.mark.parametrize("answer", [webhook.deny, webhook.deny_with_conflict, webhook.fail])
def test_an_update_stops_when_admission_turns_against_it(own_stack, answer):
    stack = own_stack
    (model,) = stack.create_ready(serving("halfway", replicas=3))
    old = model.wait_pod("2-leader-0-0")
    model.set(IMAGE, image("manual", version=2))
    new = model.wait_pod("2-leader-0-0", replacing=old)
    with Webhook(stack.plane, stack.namespace, answer):
        stack.play(new, "healthy")
        model.wait_reason("PodCreationFailed", "webhook")
        assert model.deleted_pods() == {"halfway-2-leader-0-0"}
    model.wait_pods(lambda pods: versions(pods).get("1-leader-0-0") == 2)


def test_an_update_waits_for_the_service_that_its_pods_need(own_stack):
    stack = own_stack
    (model,) = stack.create_ready(serving("widened"))
    with Webhook(stack.plane, stack.namespace, webhook.deny, kind=kinds.SERVICE):
        model.set("template/roles/0", role(workers=1))
        model.wait_reason("PodCreationFailed", "the Service cannot be created")
        assert not model.deleted_pods()
    model.wait_pods(2)
    model.wait_ready()


def test_healthy_peers_stay_while_their_replacements_would_be_refused(own_stack):
    stack = own_stack
    (model,) = stack.create_ready(serving("peers", role(workers=1)))
    before = model.pods()
    with Webhook(stack.plane, stack.namespace, webhook.deny):
        stack.delete_pod(before["0-leader-0-1"])
        model.wait_reason("PodCreationFailed", "the policy forbids it")
        assert model.deleted_pods() == {"peers-0-leader-0-1"}
    model.wait_pod(replacing=before["0-leader-0-0"])
    model.wait_ready()


@pytest.mark.parametrize(
    ("hard", "groups", "whole"), [({"pods": 3}, 3, 1), ({"requests.nvidia.com/gpu": 4}, 4, 2)]
)
def test_a_tight_quota_goes_to_whole_groups(own_stack, hard, groups, whole):
    with own_stack.quota(hard):
        model = own_stack.create(on_gpus("tight", replicas=groups))
        wait_available(model, whole)
        model.wait_reason("PodCreationFailed", "exceeded quota")
    wait_available(model, groups)


def test_partial_groups_that_8605d91_left_give_way(own_stack, checkout):
    stack = own_stack
    released.run_released(stack, checkout)
    with stack.quota({"pods": 4}):
        model = stack.create(on_gpus("partial", replicas=4))
        model.wait_reason("PodCreationFailed", "exceeded quota")
        assert set(Counter(slot[0] for slot in model.wait_pods(4)).values()) == {1}
        released.run_present(stack)
        wait_available(model, 2)


def test_without_a_quota_every_pod_is_created_for_the_cluster_autoscaler(stack):
    waiting = role(recording="insufficient-gpu", workers=1)
    model = stack.create(serving("unplaced", waiting, replicas=3))
    model.wait_reason("PodSchedulingFailed")
    assert not any(map(is_ready, model.wait_pods(6).values()))


def test_an_update_under_a_full_quota_goes_through(own_stack):
    (model,) = own_stack.create_ready(on_gpus("full", replicas=2))
    with own_stack.quota({"pods": 4}):
        model.set(IMAGE, image(version=2))
        model.wait_pods(lambda pods: Counter(versions(pods).values()) == {1: 2, 2: 2})
        model.wait_ready()


def test_nothing_goes_for_pods_that_are_larger_than_the_quota(own_stack):
    small, large = ({"resources": {"requests": {"cpu": n}}} for n in (1, 50))
    edited, grown, renamed = models = own_stack.create_ready(
        serving("edited", with_cpu(role(), 1)),
        serving("grown", with_cpu(role(), 1), with_cpu(role("large", replicas=0), 50), replicas=3),
        booster("renamed", worker(**small)),
    )
    running = [model.serving for model in models]

    def tries():
        return sum(verb == "try" for _, verb, _, _ in own_stack.writes())

    with own_stack.quota({"requests.cpu": 8}):
        edited.set("template/roles/0", with_cpu(role(), 50))
        grown.set("template/roles/1/replicas", 1)
        renamed.patch({"spec": {"backend": {"name": "c", "workers": [worker(**large)]}}})
        for model in models:
            model.wait_reason("PodCreationFailed", "exceeded quota")
        so_far = tries()
        wait_until(lambda: tries() >= so_far + 2 * len(models), "further tries")
        assert not any(model.deleted_pods() for model in running)


def test_a_small_pod_is_created_beside_large_ones_that_do_not_fit(own_stack):
    roles = with_cpu(role("big"), 1), with_cpu(role("router"), "100m")
    (model,) = own_stack.create_ready(serving("mixed", *roles, replicas=2))
    with own_stack.quota({"requests.cpu": "2500m"}):
        model.set("template/roles/0/replicas", 5)
        model.wait_reason("PodCreationFailed", "exceeded quota")
        lost = model.wait_pod("1-router-0-0")
        own_stack.delete_pod(lost)
        model.wait_pod("1-router-0-0", replacing=lost)
        model.set("template/roles/1/replicas", 2)
        model.wait_pods(6)
        assert model.deleted_pods() == {"mixed-1-router-0-0"}


def test_a_failure_shows_while_a_creation_of_the_same_model_hangs(own_stack):
    stack = own_stack
    (model,) = stack.create_ready(serving("hung"))
    with Webhook(stack.plane, stack.namespace) as hook:
        hook.answer = hook.hang
        model.set("replicas", 2)
        wait_until(lambda: hook.hanging, "the creation to hang")
        stack.play(model.wait_pod(), "image-not-found")
        model.wait_reason("ImagePullFailed", seconds=15)  # half of the webhook's timeout
        assert not model.status["modelStatus"]["available"]
    model.wait(lambda obj: obj["status"]["modelStatus"]["available"], "the second group")
