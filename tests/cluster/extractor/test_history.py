"""`recentFailures` keeps what has ended, through recovery, the pod's end and our restarts."""

from tests.support import asking
from tests.support.crashes import ago, stamp
from tests.support.evidence import OOM_LOG
from tests.support.manifests import booster, serving
from tests.support.stack import metric

HUNG = "hang-check: error: [EngineHung] the engine has not answered for 90 s"


def recent(obj):
    return [
        (e.get("cause") or e["reason"], e["count"]) for e in obj["status"].get("recentFailures", [])
    ]


def wait_recent(model, *expected):
    return model.wait(lambda obj: recent(obj) == list(expected), f"the history {expected}")[
        "status"
    ]


def heal_unseen(stack, pod, restarts, message="", code=1):
    """The pod is Ready before and after, with one more restart."""

    def restarted(status):
        ended = {
            "exitCode": code,
            "reason": "Error",
            "message": message,
            "finishedAt": stamp(ago(-restarts)),
        }
        status["containerStatuses"][0] |= {
            "restartCount": restarts,
            "lastState": {"terminated": ended},
        }

    stack.play_edited(pod, "healthy", restarted)


def fail_and_heal(stack, model, recording, reason):
    pod = model.wait_pod()
    stack.play(pod, recording)
    model.wait_reason(reason)
    stack.play(pod, "healthy")
    model.wait_ready()


def test_failures_are_counted_and_outlive_the_pod_and_the_services(stack):
    (model,) = stack.create_ready(booster("remembered"))
    for _ in range(2):
        fail_and_heal(stack, model, "image-not-found", "ImagePullFailed")
    fail_and_heal(stack, model, "missing-secret", "ContainerConfigInvalid")
    status = wait_recent(model, ("SecretMissing", 1), ("ImageNotFound", 2))
    assert "lastFailureInfo" not in status["modelStatus"]
    assert status["recentFailures"] == model.serving.status["recentFailures"]
    newest = status["recentFailures"][0]
    assert (newest["location"], newest["endedAt"] >= newest["time"]) == (
        "remembered-b-0-leader-0-0",
        True,
    )

    old = model.wait_pod()
    stack.delete_pod(old)
    model.wait_pod(replacing=old)
    model.wait_ready()
    with stack.no_writes():
        for service in stack.services.all.values():
            stack.restart(service)
    assert model.status["recentFailures"] == status["recentFailures"]
    told = asking.get_status(
        stack.services.serving, namespace=stack.namespace, name=model.serving.name
    )
    assert [(e.info.cause, e.count) for e in told.recent_failures] == recent(model.get())
    assert (
        metric(
            stack.services.serving, "plainserve_serving_recent_failures", name=model.serving.name
        )
        == 3
    )


def test_a_crash_between_two_looks_is_explained_and_counted_once(stack, logs):
    (model,) = stack.create_ready(booster("overnight"))
    pod = model.wait_pod()
    logs.put(pod, OOM_LOG, previous=True)
    heal_unseen(stack, pod, 1)
    wait_recent(model, ("GpuOutOfMemory", 1))
    with stack.without(stack.services.serving):
        heal_unseen(stack, pod, 2, HUNG, 137)
    wait_recent(model, ("EngineHung", 1), ("GpuOutOfMemory", 1))
    with stack.no_writes():
        for service in (stack.services.extractor, stack.services.serving):
            stack.restart(service)
            stack.settle()

    told = asking.why(stack.plane.kubeconfig, "overnight", "-n", stack.namespace, COLUMNS="400")
    assert told.exit_code == 0
    assert "Restarts  2 in its present pods" in told.stdout
    assert "ago: EngineHung. overnight-b-0-leader-0-0: " in told.stdout
    assert {reason for reason, _ in model.shown()} <= {"ModelProcessing", "ModelAvailable"}


def test_a_crash_that_was_shown_is_not_counted_again_when_its_pod_is_ready(stack):
    (model,) = stack.create_ready(booster("shown"))
    pod = model.wait_pod()
    *_, crashed, healed = stack.kubelet.states(pod, "crashes-once-then-ready")
    stack.kubelet.write(pod, crashed)
    model.wait_reason("ContainerCrashed")
    stack.kubelet.write(pod, healed)
    model.wait_ready()
    stack.settle()
    assert [count for _, count in recent(model.get())] == [1]


def test_only_the_last_five_are_kept(stack):
    (model,) = stack.create_ready(serving("five"))
    for code in range(1, 8):
        heal_unseen(stack, model.wait_pod(), code, code=code)
        model.wait(
            lambda obj, c=code: obj["status"].get("recentFailures", [{}])[0].get("exitCode") == c,
            "it",
        )
    assert [entry["exitCode"] for entry in model.status["recentFailures"]] == [7, 6, 5, 4, 3]


def test_failures_with_no_pod_behind_them_are_kept_too(stack):
    (model,) = stack.create_ready(booster("edited"))
    model.set("backend/workers/0/config", {"port": "none"})
    model.wait_reason("InvalidSpec")
    model.patch([{"op": "remove", "path": "/spec/backend/workers/0/config"}])
    wait_recent(model, ("InvalidSpec", 1))
    model.set("backend/runtimeClassName", "absent")
    model.wait_reason("PodCreationFailed")
    model.patch({"spec": {"backend": {"runtimeClassName": None}}})
    wait_recent(model, ("RuntimeClassMissing", 1), ("InvalidSpec", 1))
