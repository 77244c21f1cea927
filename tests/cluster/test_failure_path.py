"""A pod's failure goes through three processes to the resource that the user wrote."""

import itertools

import pytest

from plainserve_localcluster.processes import wait_until
from tests.support.manifests import booster, image, role, serving, worker
from tests.support.models import uid
from tests.support.stack import TO_THE_END, metric
from tests.support.status_rules import conditions, main_condition, words

FOUR_FAILURES = [
    ("insufficient-gpu", "PodSchedulingFailed", "Insufficient nvidia.com/gpu"),
    ("image-not-found", "ImagePullFailed", "not found"),
    ("init-fails", "DownloaderFailed", "exited with code 1: GatedRepoError"),
    (
        "crashes",
        "ContainerCrashed",
        'container "engine" exited with code 1: torch.OutOfMemoryError',
    ),
]


@pytest.mark.parametrize(("recording", "reason", "evidence"), FOUR_FAILURES)
def test_a_failure_reaches_both_kinds_and_clears_on_recovery(stack, recording, reason, evidence):
    model = stack.create(booster(recording, worker("manual")))
    pod = model.wait_pod()
    stack.play_all(pod, recording)

    active = model.wait_reason(reason, evidence)
    child = conditions(
        model.serving.wait(lambda obj: main_condition(obj)["reason"] == reason, reason)
    )
    assert active["status"] == "False"
    assert active["message"].startswith(f"{recording}-b-0-leader-0-0: ")
    assert (child["Available"]["status"], child["Progressing"]["status"]) == ("False", "True")
    assert words(child["Available"]) == words(child["Progressing"]) == words(active)
    assert conditions(model.get())["Failed"]["status"] == "False"
    status = model.status["modelStatus"]
    assert status == model.serving.status["modelStatus"]
    assert status["lastFailureInfo"]["location"] == pod["metadata"]["name"]
    assert status["states"] == {"activeModelState": "FailedToLoad"}
    info = status["lastFailureInfo"]
    assert active["message"].startswith(
        f"{info['location']}: {info['summary']}: {info['evidence']}"
    )
    assert status["copies"] == {"totalCopies": 1, "failedCopies": 1}
    assert model.status["components"]["leader"]["reason"] == reason

    stack.play(pod, "healthy")
    assert "lastFailureInfo" not in model.wait_ready()["status"]["modelStatus"]
    model.serving.wait_reason("AllGroupsReady")
    # Its whole retry cycle was one reason with one message, and one Warning on each kind.
    assert [shown for shown in model.shown() if shown[0] == reason] == [words(active)]
    for subject in (model, model.serving):
        warnings = wait_until(lambda subject=subject: subject.events("Warning"), "a Warning")
        assert [words(event) for event in warnings] == [words(active)]
    assert uid(model.wait_pod()) == uid(pod)


def test_a_new_reason_shows_while_the_status_stays_false(stack):
    model = stack.create(booster("one-after-another", worker("manual")))
    pod = model.wait_pod()
    stack.play(pod, "insufficient-gpu")
    first = model.wait_reason("PodSchedulingFailed")
    stack.play(pod, "image-not-found")
    model.wait_reason("ImagePullFailed")
    since = model.get()
    stack.play(pod, "init-fails")
    model.wait_reason("DownloaderFailed")
    stack.play(pod, "crashes")
    last = model.wait_reason("ContainerCrashed")

    assert last["lastTransitionTime"] == first["lastTransitionTime"]
    assert [reason for reason, _ in model.shown(since)] == [
        "ImagePullFailed",
        "DownloaderFailed",
        "ContainerCrashed",
    ]


def test_a_failure_clears_as_soon_as_its_step_has_succeeded(stack):
    model = stack.create(booster("pulled", worker("image-not-found")))
    model.wait_reason("ImagePullFailed")
    stack.play(model.wait_pod(), "still-loading")
    model.wait_reason("ModelProcessing")
    assert model.status["modelStatus"]["states"] == {"activeModelState": "Loading"}


@pytest.mark.parametrize("recording", ["still-downloading", "still-loading"])
def test_downloading_and_loading_are_no_failure(stack, recording):
    model = stack.create(booster(recording, worker(recording)))
    model.wait(
        lambda obj: obj["status"]["modelStatus"]["states"]["activeModelState"] == "Loading",
        "Loading",
    )
    stack.settle()
    assert {reason for reason, _ in model.shown()} == {"ModelProcessing"}
    assert model.events("Warning") == model.serving.events("Warning") == []


def test_a_wait_is_shown_but_is_not_a_failed_load(stack):
    gate = {"spec": {"schedulingGates": [{"name": "example.com/quota"}]}}
    model = stack.create(booster("gated", worker("manual", podTemplate=gate)))
    model.wait_reason("SchedulingGated", "example.com/quota")
    stack.settle()
    status = model.status["modelStatus"]
    assert (status["transitionStatus"], status["states"]) == (
        "InProgress",
        {"activeModelState": "Pending"},
    )
    assert model.events("Warning") == model.serving.events("Warning") == []


def test_several_failures_show_the_same_one_in_any_order(stack):
    failures = {
        "2-leader-0-0": "image-not-found",
        "10-leader-0-0": "insufficient-gpu",
        "3-leader-0-0": "crashes",
    }
    messages = set()
    for number, order in enumerate(itertools.permutations(failures)):
        model = stack.create(booster(f"order{number}", worker("manual"), replicas=11))
        pods = model.wait_pods(11)
        for count, slot in enumerate(order, 1):
            stack.play(pods[slot], failures[slot])
            model.wait(
                lambda obj, n=count: f"{n} of 11 groups" in main_condition(obj)["message"],
                "the extent",
            )
        messages.add(model.wait_reason("ImagePullFailed")["message"].removeprefix(model.name))
        model.delete()
    (message,) = messages
    assert message.startswith("-b-2-leader-0-0: ")
    assert message.endswith(" 3 of 11 groups affected.")


def test_a_ready_sibling_clears_nothing(stack):
    model = stack.create(booster("siblings", worker("manual", replicas=2)))
    pods = model.wait_pods(2)
    stack.play(pods["0-leader-1-0"], "crashes")
    model.wait_reason("ContainerCrashed")
    stack.play(pods["0-leader-0-0"], "healthy")
    degraded = model.wait(
        lambda obj: obj["status"]["modelStatus"]["available"], "one replica to serve"
    )
    assert main_condition(degraded)["reason"] == "ContainerCrashed"


def test_fixing_the_spec_fixes_the_model(stack):
    model = stack.create(booster("fixed", worker("image-not-found"), replicas=3))
    model.wait_reason("ImagePullFailed", "3 of 3 groups")
    model.set("backend/workers/0/image", image("healthy"))
    model.wait_ready()
    assert {pod["spec"]["containers"][0]["image"] for pod in model.pods().values()} == {
        image("healthy")
    }


def test_a_failure_goes_when_its_replica_is_scaled_away(stack):
    model = stack.create(
        serving("scaled-away", role(recording="manual"), replicas=2, recoveryPolicy="None")
    )
    pods = model.wait_pods(2)
    stack.play(pods["1-leader-0-0"], "healthy")
    stack.play(pods["0-leader-0-0"], "out-of-memory")
    model.wait_reason("OOMKilled", "exited with code 137")
    model.set("replicas", 1)
    model.wait_scaled_down(1)
    assert list(model.pods()) == ["1-leader-0-0"]


def test_a_failure_never_reaches_a_newer_model_of_the_same_name(stack):
    model = stack.create(booster("reborn", worker("crashes")))
    model.wait_reason("ContainerCrashed")
    model.delete()
    model = stack.create(booster("reborn"))
    ready = model.wait_ready()
    reasons = {
        main_condition(v)["reason"]
        for v in model.versions()
        if uid(v) == uid(ready) and "status" in v
    }
    assert reasons <= {"ModelProcessing", "ModelAvailable"}


def test_the_metrics_follow_the_failure(stack):
    extractor, serving_service, booster_service = stack.services.all.values()
    before = metric(extractor, "plainserve_pod_failures_total", reason="OOMKilled") or 0
    model = stack.create(booster("measured", worker("manual")))
    pod = model.wait_pod()
    stack.play_all(pod, "out-of-memory", TO_THE_END)
    model.wait_reason("OOMKilled")
    stack.settle()

    child = {"namespace": stack.namespace, "name": "measured-b"}
    standing = {"workload": "measured-b", "role": "leader", "reason": "OOMKilled"}
    assert metric(extractor, "plainserve_pod_failures", **standing) == 1
    assert (
        metric(
            extractor, "plainserve_pod_failures_total", reason="OOMKilled", cause="HostOutOfMemory"
        )
        == before + 1
    )
    assert metric(serving_service, "plainserve_serving_blocked", **child, reason="OOMKilled") == 1
    assert metric(serving_service, "plainserve_serving_groups", **child, state="desired") == 1
    assert metric(serving_service, "plainserve_serving_groups", **child, state="ready") == 0
    assert (
        metric(booster_service, "plainserve_booster_active", name="measured", reason="OOMKilled")
        == 0
    )
    assert all(
        pod["metadata"]["name"] not in s.http("/metrics") for s in stack.services.all.values()
    )

    stack.play(pod, "healthy")
    model.wait_ready()
    stack.settle()
    assert metric(extractor, "plainserve_pod_failures", workload="measured-b") is None
    assert metric(serving_service, "plainserve_serving_blocked", **child) is None
    assert metric(booster_service, "plainserve_booster_active", name="measured") == 1
