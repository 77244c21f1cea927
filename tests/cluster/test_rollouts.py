"""Rolling updates of groups and of roles."""

from plainserve.api import kinds, labels
from plainserve_localcluster.processes import wait_until
from tests.support.manifests import booster, image, role, rolling, serving, worker
from tests.support.models import is_ready, uid, uids
from tests.support.rollouts import by_group, label, ready_pods_over_time, set_cost, versions
from tests.support.status_rules import conditions, main_condition, words

BY_ROLE = {"type": "RoleRollingUpdate"}
IMAGE = "template/roles/0/entryTemplate/spec/containers/0/image"


def ready(stack, *arguments, **spec):
    model = stack.create(serving(*arguments, **spec))
    model.wait_ready()
    return model


def revisions(stack, model):
    return stack.list(kinds.CONTROLLER_REVISION, f"{labels.SERVING_NAME}={model.name}")


def test_groups_are_updated_one_at_a_time_from_the_highest(stack):
    model = ready(stack, "one", replicas=3)
    edit = model.set(IMAGE, image(version=2))
    status = model.wait_ready()["status"]
    assert versions(model.pods()) == by_group(2, 2, 2)
    assert status["currentRevision"] == status["updateRevision"] != edit["status"]["updateRevision"]
    assert (status["updatedReplicas"], status["currentReplicas"]) == (3, 3)
    assert min(count for count, _ in ready_pods_over_time(model, edit)) == 2
    deleted = [
        e["object"]["metadata"]["name"] for e in model.pod_events() if e["type"] == "DELETED"
    ]
    assert deleted == [f"one-{group}-leader-0-0" for group in (2, 1, 0)]
    assert "GroupsUpdating" in {reason for reason, _ in model.shown(edit)}
    both = {f"one-{each['updateRevision']}" for each in (edit["status"], status)}
    assert revisions(stack, model).keys() == both


def test_an_update_uses_its_whole_budget_and_no_more(stack):
    model = ready(stack, "two", replicas=4, rolloutStrategy=rolling(maxUnavailable="50%"))
    edit = model.set(IMAGE, image(version=2))
    model.wait_ready()
    assert min(count for count, _ in ready_pods_over_time(model, edit)) == 2


def test_a_bad_update_stalls_says_why_and_a_revert_restarts_no_healthy_pod(stack):
    model = ready(stack, "bad", replicas=6, rolloutStrategy=rolling(maxUnavailable=2))
    healthy = dict(list(uids(model.pods()).items())[:4])
    edit = model.set(IMAGE, image("image-not-found", 2))
    available = model.wait_reason("ImagePullFailed", "2 of 6 groups")
    with stack.no_writes():
        stack.restart(stack.services.serving)
    updating, status = conditions(model.get())["UpdateInProgress"], model.status["modelStatus"]
    assert (updating["status"], words(updating)) == ("True", words(available))
    assert status["states"] == {"activeModelState": "Loaded", "targetModelState": "FailedToLoad"}
    assert (status["available"], status["transitionStatus"]) == (True, "BlockedByFailedLoad")
    assert status["lastFailureInfo"]["modelRevisionName"] == model.status["updateRevision"]
    assert (
        model.status["components"]["leader"]["latestReadyRevision"]
        == model.status["currentRevision"]
    )

    model.set(IMAGE, image())
    assert model.wait_ready()["status"]["modelStatus"]["states"] == {"activeModelState": "Loaded"}
    assert healthy.items() <= uids(model.pods()).items()
    assert min(count for count, _ in ready_pods_over_time(model, edit)) == 4


def test_with_surge_one_group_serves_through_a_good_update_and_a_bad_one(stack):
    strategy = rolling(maxSurge=1, maxUnavailable=0) | {"autoRollback": False}
    model = stack.create(booster("surge", worker(), rolloutStrategy=strategy))
    model.wait_ready()
    edit = model.set("backend/workers/0/image", image(version=2))
    model.wait_ready()
    assert list(versions(good := model.pods()).values()) == [2]

    model.set("backend/workers/0/image", image("crashes", 3))
    model.wait_reason("ContainerCrashed")
    status = model.status["modelStatus"]
    assert (status["available"], status["states"]["targetModelState"]) == (True, "FailedToLoad")
    model.set("backend/workers/0/image", image(version=2))
    model.wait_ready()
    assert uids(model.pods()) == uids(good)
    counts = ready_pods_over_time(model, edit)
    assert (min(count for count, _ in counts), max(total for _, total in counts)) == (1, 2)


def partitioned(stack, name, *roles):
    model = ready(
        stack, name, *roles, replicas=5, rolloutStrategy=rolling(maxUnavailable=2, partition=3)
    )
    old = model.status["currentRevision"]
    model.set(IMAGE, image(version=2))
    model.wait_ready()
    return model, old


def test_a_partition_keeps_its_groups_on_the_old_revision(stack):
    model, old = partitioned(stack, "kept")
    assert (versions(model.pods()), model.status["currentRevision"]) == (
        by_group(1, 1, 1, 2, 2),
        old,
    )

    stack.restart(stack.services.serving)  # from here on, only the ControllerRevision has it
    stack.delete_pod(lost := model.pods()["1-leader-0-0"])
    assert label(model.wait_pod("1-leader-0-0", replacing=lost), labels.REVISION) == old
    model.set("replicas", 7)
    model.wait_ready()
    assert versions(model.pods()) == by_group(1, 1, 1, 2, 2, 2, 2)

    set_cost(model, {"5-leader-0-0": 100})
    model.set("replicas", 3)
    status = model.wait_scaled_down(3)["status"]
    assert versions(model.pods()) == by_group(1, 1, 1)
    assert (status["updatedReplicas"], status["currentReplicas"], status["availableReplicas"]) == (
        0,
        3,
        3,
    )

    model.set("rolloutStrategy/rollingUpdateConfiguration/partition", 0)
    model.wait_ready()
    assert versions(model.pods()) == by_group(2, 2, 2)


def test_protected_groups_follow_role_scaling_on_their_own_revision(stack):
    model, _ = partitioned(stack, "grown")
    stored = uids(revisions(stack, model))
    model.set("template/roles/0/replicas", 2)
    model.set("replicas", 6)
    model.wait_ready()
    assert versions(model.pods()) == {
        f"{g}-leader-{r}-0": 1 if g < 3 else 2 for g in range(6) for r in range(2)
    }
    assert uids(revisions(stack, model)) == stored
    assert all(
        "replicas" not in r["data"]["data"][0] and r["revision"] == 1
        for r in revisions(stack, model).values()
    )


def test_an_outdated_group_fills_a_missing_pod_from_its_own_revision(stack):
    model = ready(
        stack,
        "unmixed",
        role(workers=1),
        replicas=2,
        recoveryPolicy="None",
        rolloutStrategy=rolling(maxUnavailable=1),
    )
    model.set("template/roles/0", role(recording="image-not-found", version=2, workers=1))
    model.wait_reason("ImagePullFailed")
    stack.delete_pod(lost := model.pods()["0-leader-0-1"])
    model.wait_pod("0-leader-0-1", replacing=lost)
    assert versions(model.pods()) == {
        "0-leader-0-0": 1,
        "0-leader-0-1": 1,
        "1-leader-0-0": 2,
        "1-leader-0-1": 2,
    }


def test_an_unready_protected_group_uses_up_the_budget(stack):
    model = ready(stack, "budget", replicas=3, rolloutStrategy=rolling(partition=1))
    pods = model.pods()
    stack.play(pods["0-leader-0-0"], "loses-readiness", 60)
    model.wait_reason("EngineNotReady")
    model.set(IMAGE, image(version=2))
    model.wait_reason("EngineNotReady")
    stack.settle()
    assert uids(model.pods()) == uids(pods)
    stack.play(pods["0-leader-0-0"], "healthy")
    model.wait_ready()
    assert versions(model.pods()) == by_group(1, 2, 2)


def test_a_role_update_leaves_the_other_roles_alone(stack):
    model = ready(
        stack, "halves", role("prefill"), role("decode"), replicas=2, rolloutStrategy=BY_ROLE
    )
    before = uids(model.pods())
    model.set(IMAGE, image(version=2))
    status = model.wait_ready()["status"]
    assert {slot for slot, pod in model.pods().items() if uid(pod) != before[slot]} == {
        "0-prefill-0-0",
        "1-prefill-0-0",
    }
    assert (status["updatedReplicas"], status["currentRevision"]) == (2, status["updateRevision"])
    assert f"halves-{status['updateRevision']}" in revisions(stack, model)

    kept = uids(model.pods())
    model.set("rolloutStrategy", {"type": "ServingGroupRollingUpdate"})
    model.wait_ready()
    assert uids(model.pods()) == kept


def test_a_bad_role_update_holds_within_its_budget(stack):
    model = ready(
        stack,
        "held",
        role("prefill", replicas=4, maxUnavailable=2),
        role("decode"),
        rolloutStrategy=BY_ROLE,
    )
    decode = uid(model.pods()["0-decode-0-0"])
    model.set(IMAGE, image("image-not-found", 2))
    model.wait_reason("ImagePullFailed", "held-0-prefill-2-0")
    stack.settle()
    assert versions(model.pods()) == {"0-decode-0-0": 1} | {
        f"0-prefill-{n}-0": 1 if n < 2 else 2 for n in range(4)
    }
    assert uid(model.pods()["0-decode-0-0"]) == decode
    assert conditions(model.get())["UpdateInProgress"]["reason"] == "ImagePullFailed"
    assert model.status["modelStatus"]["states"] == {
        "activeModelState": "Loaded",
        "targetModelState": "FailedToLoad",
    }


def test_a_role_partition_keeps_its_replicas_on_the_old_revision(stack):
    model = ready(stack, "canary", role(replicas=5, partition=3), rolloutStrategy=BY_ROLE)
    old = model.status["currentRevision"]
    model.set(IMAGE, image(version=2))
    model.wait_ready()
    assert list(versions(model.pods()).values()) == [1, 1, 1, 2, 2]

    stack.delete_pod(lost := model.pods()["0-leader-0-0"])
    back = model.wait_pod(replacing=lost)
    assert (label(back, labels.REVISION), back["spec"]["containers"][0]["image"]) == (old, image())

    set_cost(model, {f"0-leader-{n}-0": n for n in range(5)})
    model.set("template/roles/0/replicas", 3)
    model.wait_scaled_down(3)
    assert versions(model.pods()) == {f"0-leader-{n}-0": 1 for n in range(3)}


def test_roles_come_go_and_scale_to_zero_under_a_role_update(stack):
    model = ready(stack, "cast", role("a"), role("b"), role("c"), rolloutStrategy=BY_ROLE)
    kept = uid(model.pods()["0-a-0-0"])
    for added in ([], [role("d")]):
        model.set("template/roles", [role("a"), role("c", replicas=0), *added])
        model.wait_ready()
    assert (list(model.pods()), uid(model.pods()["0-a-0-0"])) == (["0-a-0-0", "0-d-0-0"], kept)


def test_a_terminating_pod_is_not_available_and_uses_up_the_budget(stack):
    model = ready(stack, "slow", role(replicas=3), rolloutStrategy=BY_ROLE)
    stack.patch(
        kinds.POD,
        held := model.pods()["0-leader-2-0"],
        {"metadata": {"finalizers": ["example.com/hold"]}},
    )
    model.set(IMAGE, image(version=2))
    model.wait_pods(lambda pods: "deletionTimestamp" in pods["0-leader-2-0"]["metadata"])
    with stack.no_writes():
        stack.restart(stack.services.serving)
    assert [is_ready(pod) for pod in model.pods().values()] == [True, True, False]
    assert (
        model.status["availableReplicas"],
        model.status["components"]["leader"]["readyReplicas"],
    ) == (0, 2)
    assert main_condition(model.get())["reason"] == "GroupsUpdating"
    stack.patch(kinds.POD, held, {"metadata": {"finalizers": None}})
    model.wait_ready()
    assert set(versions(model.pods()).values()) == {2}


def test_a_deleted_controller_revision_returns(stack):
    model = ready(stack, "history")
    ((name, stored),) = revisions(stack, model).items()
    stack.delete(kinds.CONTROLLER_REVISION, name)
    back = wait_until(
        lambda: (r := revisions(stack, model).get(name)) and uid(r) != uid(stored) and r,
        "its return",
    )
    assert back["data"] == stored["data"]
