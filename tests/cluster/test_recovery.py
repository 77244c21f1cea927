"""Recovery replaces what failed, and the reason outlives the pod."""

import json
from datetime import datetime

import pytest

from plainserve.api import kinds, labels
from plainserve_localcluster.processes import wait_until
from tests.support.manifests import booster, role, serving, template, worker
from tests.support.models import QUOTA, SERVICE_ACCOUNT, is_ready, uid, uids
from tests.support.rollouts import label
from tests.support.stack import TO_THE_END, metric
from tests.support.status_rules import main_condition, words


def created(pod):
    return datetime.fromisoformat(pod["metadata"]["creationTimestamp"])


def play_until_replaced(stack, model, pod, recording):
    """Writes the recording's last state in one step, as the pod is deleted for it."""
    stack.play(pod, recording, TO_THE_END)
    return model.wait_pod(
        pod["metadata"]["name"].removeprefix(f"{model.serving.name}-"), replacing=pod
    )


@pytest.mark.parametrize(
    ("policy", "rebuilt"),
    [
        ("None", {"0-a-0-1"}),
        ("RoleRecreate", {"0-a-0-0", "0-a-0-1"}),
        ("ServingGroupRecreate", {"0-a-0-0", "0-a-0-1", "0-a-1-0", "0-a-1-1", "0-b-0-0"}),
    ],
)
def test_each_policy_rebuilds_its_share_after_a_deletion(stack, policy, rebuilt):
    model = stack.create(
        serving(
            policy.lower(),
            role("a", workers=1, replicas=2),
            role("b"),
            replicas=2,
            recoveryPolicy=policy,
        )
    )
    model.wait_ready()
    before, count = (
        model.pods(),
        metric(stack.services.serving, "plainserve_serving_recreations_total"),
    )
    stack.delete_pod(before["0-a-0-1"])
    model.wait_pod("0-a-0-1", replacing=before["0-a-0-1"])
    model.wait_ready()
    after = model.wait_pods(10)
    assert {slot for slot in before if uid(before[slot]) != uid(after[slot])} == rebuilt
    assert all(
        before[slot]["metadata"]["labels"] == after[slot]["metadata"]["labels"] for slot in before
    )
    assert metric(stack.services.serving, "plainserve_serving_recreations_total") == count + 1
    assert model.events("Warning") == []


def test_scaling_a_role_down_does_not_recreate_its_group(stack):
    model = stack.create(serving("shrunk", role(replicas=2), recoveryPolicy="ServingGroupRecreate"))
    model.wait_ready()
    kept = uid(model.wait_pod())
    model.set("template/roles/0/replicas", 1)
    model.wait_scaled_down(1)
    assert uids(model.pods()) == {"0-leader-0-0": kept}


def test_an_ended_pod_is_replaced_and_its_failure_inherited_until_ready(stack):
    model = stack.create(booster("heir", worker("manual")))
    heir = play_until_replaced(stack, model, first := model.wait_pod(), "fails-without-restart")
    active = model.wait_reason("ContainerCrashed", "exited with code 1: fatal")
    annotations = heir["metadata"]["annotations"]
    assert annotations[labels.ATTEMPTS] == "1"
    assert json.loads(annotations[labels.INHERITED_FAILURE])["podUid"] == uid(first)

    stack.play(heir, "still-loading")
    for service in stack.services.all.values():
        with stack.no_writes():
            stack.restart(service)
    assert main_condition(model.get()) == active
    assert model.status["modelStatus"]["lastFailureInfo"]["attempts"] == 1

    stack.play(heir, "healthy")
    model.wait_ready()
    model.wait_pods(
        lambda pods: labels.INHERITED_FAILURE not in pods["0-leader-0-0"]["metadata"]["annotations"]
    )


def test_the_failure_is_stored_before_its_pod_is_deleted(stack):
    model = stack.create(serving("evidence", role(recording="manual")))
    play_until_replaced(stack, model, pod := model.wait_pod(), "out-of-memory")
    stored = next(
        v for v in model.versions() if "status" in v and main_condition(v)["reason"] == "OOMKilled"
    )
    deleted = next(
        e["object"] for e in model.pod_events() if "deletionTimestamp" in e["object"]["metadata"]
    )
    assert uid(deleted) == uid(pod)
    assert int(stored["metadata"]["resourceVersion"]) < int(deleted["metadata"]["resourceVersion"])
    model.delete()  # its new pod would be called unscheduled in the middle of a later test


@pytest.mark.parametrize(
    ("recording", "reason"), [("drained", "PodEvicted"), ("preempted", "PodPreempted")]
)
def test_a_disruption_ends_when_the_replacement_is_scheduled(stack, recording, reason):
    model = stack.create(booster(recording, worker("manual")))
    stack.play(pod := model.wait_pod(), recording, TO_THE_END)
    stack.delete_pod(pod)
    heir = model.wait_pod(replacing=pod)
    model.wait_reason(reason)
    stack.play(heir, "still-loading")
    assert model.wait_reason("ModelProcessing")


def test_a_real_eviction_is_reported_though_the_pod_is_gone_at_once(stack):
    model = stack.create(booster("evicted", worker("manual")))
    stack.play(pod := model.wait_pod(), "healthy")
    model.wait_ready()
    name = pod["metadata"]["name"]
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name},
        "deleteOptions": {"gracePeriodSeconds": 0},
    }
    stack.cluster.request("POST", kinds.POD.path(stack.namespace, name, "eviction"), eviction)
    model.wait_pod(replacing=pod)
    model.wait_reason("PodEvicted")
    assert model.wait_pods(
        lambda pods: labels.INHERITED_FAILURE in pods["0-leader-0-0"]["metadata"]["annotations"]
    )
    model.delete()  # its new pod would be called unscheduled in the middle of a later test


def test_readiness_is_never_latched(stack):
    model = stack.create(booster("latched", worker("manual")))
    stack.play(pod := model.wait_pod(), "healthy")
    model.wait_ready()
    stack.delete_pod(pod)
    stack.play(model.wait_pod(replacing=pod), "init-fails", TO_THE_END)
    model.wait_reason("DownloaderFailed")
    assert (
        model.status["modelStatus"]["available"],
        model.serving.status["availableReplicas"],
    ) == (False, 0)


def test_the_worker_that_cannot_start_is_blamed_and_not_its_entry(stack):
    model = stack.create(
        serving("blame", role(recording="manual", workers=2), recoveryPolicy="None")
    )
    pods = model.wait_pods(3)
    stack.play(pods["0-leader-0-0"], "crashes")
    stack.play(pods["0-leader-0-1"], "loses-readiness", 60)
    stack.play(pods["0-leader-0-2"], "missing-secret")
    assert model.wait_reason("ContainerConfigInvalid")["message"].startswith("blame-0-leader-0-2: ")


def test_a_crash_loop_is_written_once(stack):
    model = stack.create(booster("looping", worker("manual")))
    pod = model.wait_pod()
    states = stack.kubelet.states(pod, "crashes", TO_THE_END)
    stack.kubelet.write(pod, states[4])
    model.wait_reason("ContainerCrashed")
    with stack.no_writes():
        for state in states[5:]:
            stack.kubelet.write(pod, state)


def test_every_crash_recreates_the_group_with_growing_delays_and_one_reason(stack):
    crashing = role(recording="still-loading", workers=1, worker_recording="crashes")
    model = stack.create(
        serving("again", crashing, role("other"), recoveryPolicy="ServingGroupRecreate")
    )
    shown = model.wait_reason("ContainerCrashed", "again-0-leader-0-1")
    since = model.get()

    def generations():
        added = [e["object"] for e in model.pod_events() if e["type"] == "ADDED"]
        return [pod for pod in added if label(pod, labels.ROLE) == "other"]

    wait_until(lambda: len(generations()) == 3, "the second recreation")
    stack.restart(stack.services.serving)
    pods = wait_until(lambda: len(found := generations()) == 4 and found, "the third recreation")
    assert (created(pods[2]) - created(pods[1])).total_seconds() >= 10
    assert (created(pods[3]) - created(pods[2])).total_seconds() >= 20
    assert model.shown(since) == [words(shown)]
    assert model.status["modelStatus"]["lastFailureInfo"]["attempts"] == 3
    assert len(model.events("Warning")) == 1
    model.delete()


def test_pods_that_a_node_rejects_do_not_pile_up(stack):
    def rejected(status):
        status.update(
            reason="UnexpectedAdmissionError",
            message="Pod was rejected: Allocate failed due to no healthy devices present",
        )

    model = stack.create(booster("rejected", worker("manual")))
    stack.play_edited(pod := model.wait_pod(), "kubelet-rejects-cpu", rejected)
    stack.play_edited(heir := model.wait_pod(replacing=pod), "kubelet-rejects-cpu", rejected)
    model.wait_reason("NodeRejectedPod", "node simulated-node: Allocate failed")
    assert list(model.pods()) == ["0-leader-0-0"]
    assert (created(model.wait_pod(replacing=heir)) - created(heir)).total_seconds() >= 10
    model.delete()


def test_a_quota_refuses_a_pod_until_it_is_raised(stack):
    # Only pods with a deadline count, which leaves the other tests' pods alone.
    quota = {
        "metadata": {"name": "gpus"},
        "spec": {"hard": {"pods": "1"}, "scopes": ["Terminating"]},
    }
    stack.cluster.create(QUOTA, stack.namespace, quota)
    wait_until(lambda: stack.get(QUOTA, "gpus")["status"].get("used"), "the quota's status")
    model = stack.create(
        booster("quota", worker(podTemplate={"spec": {"activeDeadlineSeconds": 9999}}), replicas=3)
    )
    active = model.wait_reason("PodCreationFailed", "2 of 3 groups")
    assert active["message"].startswith("quota-b-1-leader-0-0: ")
    assert "requested: pods=1, used: pods=1, limited: pods=1" in active["message"]
    model.wait(lambda obj: obj["status"]["modelStatus"]["available"], "the first group")
    stack.settle()
    before = model.get(), model.serving.get()
    stack.restart(stack.services.serving)
    stack.settle()
    assert (model.get(), model.serving.get()) == before

    stack.patch(QUOTA, quota, {"spec": {"hard": {"pods": "3"}}})
    model.wait_ready()
    # The quota is full again, which must not stop an update that frees it first.
    model.set("backend/workers/0/config", {"seed": 1})
    model.wait_ready()
    assert all("--seed" in pod["spec"]["containers"][0]["args"] for pod in model.pods().values())


def test_an_update_whose_pods_would_be_refused_deletes_nothing(stack):
    model = stack.create(serving("account"))
    model.wait_ready()
    running = uids(model.pods())
    model.set("template/roles/0/entryTemplate", template(serviceAccountName="late"))
    model.wait_reason("PodCreationFailed", 'serviceaccount "late" not found')
    assert uids(model.pods()) == running
    assert model.status["modelStatus"]["states"] == {
        "activeModelState": "Loaded",
        "targetModelState": "FailedToLoad",
    }
    stack.cluster.create(SERVICE_ACCOUNT, stack.namespace, {"metadata": {"name": "late"}})
    model.wait_ready()
    assert model.only_pod()["spec"]["serviceAccountName"] == "late"


def test_another_pod_of_the_same_name_is_reported_and_never_touched(stack):
    theirs = stack.cluster.create(
        kinds.POD,
        stack.namespace,
        {"metadata": {"name": "taken-0-leader-0-0"}} | template("manual"),
    )
    model = stack.create(serving("taken", replicas=2))
    model.wait_reason("PodCreationFailed", "belongs to something else")
    model.wait_pod("1-leader-0-0")
    assert stack.get(kinds.POD, "taken-0-leader-0-0") == theirs
    stack.delete_pod(theirs)
    model.wait_ready()


def test_recovery_goes_on_while_the_spec_is_invalid(stack):
    model = stack.create(serving("mistyped", replicas=2))
    model.wait_ready()
    pods = model.pods()
    model.set("template/roles/0/entryTemplate/spec/containers/0/env", [{"value": "no name"}])
    model.wait_reason("InvalidSpec", "env[0].name: is required")
    stack.delete_pod(pods["0-leader-0-0"])
    heir = model.wait_pod(replacing=pods["0-leader-0-0"])
    assert label(heir, labels.REVISION) == label(pods["0-leader-0-0"], labels.REVISION)
    model.wait_pods(lambda found: all(map(is_ready, found.values())))
    with stack.no_writes():
        stack.restart(stack.services.serving)
    assert model.status["components"]["leader"]["readyReplicas"] == 2


def test_a_replacement_that_fails_in_its_own_way_has_no_heritage_to_bring_back(stack):
    model = stack.create(booster("own-way", worker("manual"), replicas=2))
    pods = model.wait_pods(2)
    stack.play(pods["1-leader-0-0"], "image-not-found")
    heir = play_until_replaced(stack, model, pods["0-leader-0-0"], "fails-without-restart")
    model.wait_reason("ContainerCrashed")
    stack.play(heir, "scheduling-gate")
    model.wait_reason("ImagePullFailed")
    with stack.no_writes():
        stack.restart(stack.services.serving)
