"""An update with no limits of its own keeps the last group that serves, where there is room."""

from plainserve.api import kinds
from tests.support.crashes import ago, play, stamp, warn
from tests.support.manifests import booster, image, serving
from tests.support.models import uid
from tests.support.rollouts import ready_pods_over_time, versions
from tests.support.status_rules import main_condition

IMAGE = "template/roles/0/entryTemplate/spec/containers/0/image"
NEW = "1-leader-0-0"


def update_of(obj):
    return obj.get("status", {}).get("modelStatus", {}).get("update", {})


def wait_step(model, step, words=""):
    def shown(obj):
        return update_of(obj).get("step") == step and words in update_of(obj).get("detail", "")

    return model.wait(shown, f"the step {step}")


def version(obj):
    return int(obj["metadata"]["resourceVersion"])


def find_no_node(stack, pod):
    """So long ago that an autoscaler has had its time."""

    def edit(status):
        refusal = {"message": "0/1 nodes are available: 1 Too many pods."}
        status["conditions"][0] |= refusal | {"lastTransitionTime": stamp(ago(60))}

    play(stack.cluster, pod, "insufficient-gpu", edit)


def assert_told_first_and_never_failed(model):
    pods = [event["object"] for event in model.pod_events()]
    stopped = next(pod for pod in pods if "deletionTimestamp" in pod["metadata"])
    told = next(obj for obj in model.versions() if update_of(obj).get("step") == "InPlace")
    assert version(told) < version(stopped)
    assert "the model will be down" in update_of(told)["detail"]
    statuses = [obj.get("status", {}) for obj in model.versions()]
    assert not any(s.get("modelStatus", {}).get("lastFailureInfo") for s in statuses)
    assert not any(status.get("recentFailures") for status in statuses)


def test_the_old_group_serves_until_the_new_one_does_also_while_its_node_is_coming(stack):
    (model,) = stack.create_ready(booster("roomy"))
    edit = model.set("backend/workers/0/image", image("manual"))
    new = model.wait_pod(NEW)
    wait_step(model, "Surge", "keeps serving")
    warn(stack.cluster, new, "pod triggered scale-up", reason="TriggeredScaleUp", kind="Normal")
    find_no_node(stack, new)
    wait_step(model, "Surge", "on its way")
    stack.play(new, "healthy")
    model.wait_ready()
    assert uid(model.only_pod()) == uid(new)
    assert min(count for count, _ in ready_pods_over_time(model, edit)) == 1


def test_without_room_the_status_says_so_before_the_old_group_stops(stack):
    (model,) = stack.create_ready(booster("cramped"))
    model.set("backend/workers/0/image", image("manual"))
    new = model.wait_pod(NEW)
    find_no_node(stack, new)
    assert uid(model.only_pod()) == uid(new)
    wait_step(model, "InPlace", "is down")
    stack.restart(stack.services.serving)
    stack.settle()
    assert update_of(model.get())["step"] == "InPlace"
    assert main_condition(model.get())["reason"] == "ModelProcessing"
    stack.play(new, "healthy")
    model.wait_ready()
    assert_told_first_and_never_failed(model)


def test_a_full_quota_is_no_room_either(stack):
    (model,) = stack.create_ready(serving("rationed", rolloutStrategy={"trial": False}))
    with stack.quota({"pods": len(stack.list(kinds.POD))}):
        model.set(IMAGE, image(version=2))
        model.wait_ready()
    assert versions(model.pods()) == {NEW: 2}
    assert_told_first_and_never_failed(model)


def test_groups_take_turns_in_an_update_of_roles(stack):
    by_role = {"type": "RoleRollingUpdate"}
    (model,) = stack.create_ready(serving("turns", replicas=3, rolloutStrategy=by_role))
    edit = model.set("restartedAt", "2030-01-01T00:00:00Z")
    model.wait_ready()
    assert len(model.deleted_pods()) == 3
    assert min(count for count, _ in ready_pods_over_time(model, edit)) == 2
