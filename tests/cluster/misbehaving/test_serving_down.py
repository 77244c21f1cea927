"""What serving must know survives its restart."""

from plainserve.api import kinds, labels
from plainserve_localcluster.processes import wait_until
from tests.support import released
from tests.support.manifests import image, role, rolling, serving
from tests.support.models import is_ready, uid, uids
from tests.support.rollouts import by_group, versions

IMAGE = "template/roles/0/entryTemplate/spec/containers/0/image"


def wait_replaced(model, before, slots):
    """Waits until the pods in these slots are new and Ready, and checks that no other is."""

    def replaced(pods):
        return all(
            s in pods and is_ready(pods[s]) and uid(pods[s]) != uid(before[s]) for s in slots
        )

    model.wait_pods(replaced, f"new pods in {slots}")
    model.models.settle()
    assert {slot for slot, now in uids(model.pods()).items() if now != uid(before[slot])} == slots


def test_a_good_group_returns_on_the_last_good_revision(stack, stored):
    (model,) = stored(serving("stalled", replicas=3, rolloutStrategy=rolling(maxUnavailable=1)))
    model.set(IMAGE, image("image-not-found", version=2))
    model.wait_reason("ImagePullFailed")
    before = model.pods()
    with stack.without(stack.services.serving):
        stack.delete_pod(before["0-leader-0-0"])
        model.wait_pods(2)
    wait_replaced(model, before, {"0-leader-0-0"})
    assert versions(model.pods()) == by_group(1, 1, 2)
    assert model.status["availableReplicas"] == 2


def test_a_pod_lost_meanwhile_takes_with_it_what_the_policy_says(stack, stored):
    roles = role(workers=1), role("other")
    policies = {
        "RoleRecreate": {"0-leader-0-0", "0-leader-0-1"},
        "ServingGroupRecreate": {"0-leader-0-0", "0-leader-0-1", "0-other-0-0"},
        "None": {"0-leader-0-1"},
    }
    models = stored(*(serving(p.lower(), *roles, replicas=2, recoveryPolicy=p) for p in policies))
    before = [model.pods() for model in models]
    with stack.without(stack.services.serving):
        for model, pods in zip(models, before, strict=True):
            stack.delete_pod(pods["0-leader-0-1"])
            model.wait_pods(5)
    for model, pods, slots in zip(models, before, policies.values(), strict=True):
        wait_replaced(model, pods, slots)


def test_an_invalid_spec_hides_no_failure_and_stops_no_recovery(stack, stored):
    (model,) = stored(serving("huge", role(workers=1)))
    before = model.pods()

    def wait_shown(text, available):
        def is_true(obj):
            status = obj["status"]["modelStatus"]
            message = status["lastFailureInfo"]["message"]
            return status["available"] == available and message.partition(" Also ")[2].startswith(
                text
            )

        model.wait_reason("InvalidSpec")
        model.wait(is_true, f"available={available} {text}")

    model.set("replicas", 100_000)
    wait_shown("", available=True)
    stack.play(before["0-leader-0-1"], "image-not-found")
    wait_shown("ImagePullFailed", available=False)
    stack.play(before["0-leader-0-1"], "healthy")
    wait_shown("", available=True)

    stack.restart(stack.services.serving)
    stack.settle()
    assert model.status["modelStatus"]["available"]
    stack.delete_pod(before["0-leader-0-1"])
    wait_replaced(model, before, set(before))
    wait_shown("", available=True)


def test_a_spec_that_was_invalid_before_the_upgrade_stops_no_recovery(stack, checkout):
    released.run_released(stack, checkout)
    (model,) = stack.create_ready(serving("inherited", role(workers=1), replicas=2))
    before = model.pods()
    model.set("replicas", 100_000)
    model.wait_reason("InvalidSpec")
    released.run_present(stack)
    stack.settle()
    stack.delete_pod(before["1-leader-0-1"])
    wait_replaced(model, before, {"1-leader-0-0", "1-leader-0-1"})


def test_a_loss_is_seen_although_another_group_had_failed(stack):
    roles = role(), role("other")
    manifest = serving("uneven", *roles, replicas=2, recoveryPolicy="ServingGroupRecreate")
    (model,) = stack.create_ready(manifest)
    before = model.pods()
    stack.play(before["1-leader-0-0"], "image-not-found")
    model.wait_reason("ImagePullFailed")
    with stack.without(stack.services.serving):
        stack.delete_pod(before["0-other-0-0"])
        model.wait_pods(3)
    wait_replaced(model, before, {"0-leader-0-0", "0-other-0-0"})


def test_a_lost_peer_is_seen_although_a_quota_refused_other_pods(own_stack):
    stack = own_stack
    with stack.quota({"pods": 2}):
        model = stack.create(serving("short", role(workers=1), replicas=2))
        model.wait(lambda obj: obj["status"].get("availableReplicas") == 1, "one group")
        model.wait_reason("PodCreationFailed")
        before = model.pods()
        with stack.without(stack.services.serving):
            stack.delete_pod(before["0-leader-0-1"])
            model.wait_pods(1)
        wait_until(lambda: "short-0-leader-0-0" in model.deleted_pods(), "the peer to be replaced")

        def is_whole_and_new(pods):
            groups = [slot[0] for slot, pod in pods.items() if is_ready(pod)]
            is_new = uid(before["0-leader-0-0"]) not in uids(pods).values()
            return is_new and groups in (["0", "0"], ["1", "1"])

        model.wait_pods(is_whole_and_new, "a whole group of new pods")


def test_a_pod_that_lost_the_models_label_is_found_under_any_ordinal(stack):
    surge = rolling(maxSurge=1, maxUnavailable=0)
    (model,) = stack.create_ready(serving("shifted", rolloutStrategy=surge))
    model.set(IMAGE, image(version=2))
    before = model.wait_pods(lambda pods: set(pods) == {"1-leader-0-0"})
    model.wait_ready()
    with stack.without(stack.services.serving):
        unlabelled = {"metadata": {"labels": {labels.SERVING_NAME: None}}}
        stack.patch(kinds.POD, before["1-leader-0-0"], unlabelled)
    model.wait_pod("1-leader-0-0")
    wait_replaced(model, before, set())
