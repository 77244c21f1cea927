"""`autoRollback` returns a failed update to the last good revision, and leaves the spec alone."""

import signal

import pytest
from aiohttp import web

from plainserve.api import kinds, labels
from plainserve_localcluster.processes import wait_until
from tests.support.asking import booster_statuses, plainserve
from tests.support.backups import objects_of, restore
from tests.support.bad_flag import BAD_FLAG, BadFlagKubelet
from tests.support.crashes import CUDA_OOM, crash
from tests.support.manifests import booster, image, role, rolling, serving, worker
from tests.support.models import is_ready, uid, uids
from tests.support.proxy import FaultyProxy, status
from tests.support.rollouts import label, ready_pods_over_time
from tests.support.stack import metric
from tests.support.status_rules import main_condition

AUTO = {"autoRollback": True}
IN_PLACE = rolling(maxUnavailable=1) | AUTO
IMAGE = "backend/workers/0/image"


@pytest.fixture(scope="module", autouse=True)
def bad_flags(stack):
    with BadFlagKubelet(stack.cluster, stack.namespace):
        yield


def rollback_of(obj):
    return obj["status"]["modelStatus"].get("rollback")


def is_restored(model, pods, good):
    obj = model.get()
    running = [(label(pod, labels.REVISION), is_ready(pod)) for pod in model.pods().values()]
    shown = obj["status"]["modelStatus"]
    return (
        running == [(good, True)] * pods
        and obj["status"]["observedGeneration"] == obj["metadata"]["generation"]
        and shown["available"]
        and shown.get("lastFailureInfo", {}).get("reason") == "RolledBack"
    )


def wait_restored(model, pods, good):
    model.wait(lambda _: is_restored(model, pods, good), "the old revision to serve")
    return rollback_of(model.get())


def ready(stack, manifest):
    (model,) = stack.create_ready(manifest)
    return model, model.serving.wait_ready()["status"]["updateRevision"]


def test_a_bad_flag_is_rolled_back_until_the_templates_change(stack):
    model, good = ready(stack, booster("flagged"))
    edited = model.set(IMAGE, image(BAD_FLAG))
    result = plainserve(stack, "wait", "flagged")
    assert result.exit_code == 1
    assert f"rolled back to revision {good} (UnknownFlag)" in result.stderr
    assert "--max-model-len" in result.stdout
    rollback = wait_restored(model, 1, good)

    child = model.serving.wait(rollback_of, "the rollback")["status"]
    assert (child["updateRevision"], child["currentRevision"], child["updatedReplicas"]) == (
        rollback["failedRevision"],
        rollback["restoredRevision"],
        0,
    )
    shown = model.status["modelStatus"]
    assert shown["states"] == {"activeModelState": "Loaded", "targetModelState": "FailedToLoad"}
    assert shown["lastFailureInfo"]["cause"] == rollback["failure"]["cause"] == "UnknownFlag"
    assert model.get()["spec"] == edited["spec"]
    (over_grpc,) = (s for s in booster_statuses(stack.services.booster) if s.name == "flagged")
    assert over_grpc.model_status.rollback.restored_revision == good
    gauge = "plainserve_serving_rolled_back"
    assert metric(stack.services.serving, gauge, name="flagged-b", cause="UnknownFlag") == 1
    why = plainserve(stack, "why", "flagged")
    assert (why.exit_code, "UpdateFailed" in why.stdout) == (1, True)
    with stack.no_writes():
        stack.restart(stack.services.serving)
        stack.restart(stack.services.booster)
    for each in (model, model.serving):
        assert [event["reason"] for event in each.events("Warning")].count("RolledBack") == 1

    # An autoscaler's edit is no reason to try again.
    model.set("backend/replicas", 2)
    assert wait_restored(model, 2, good) == rollback
    pods = uids(model.pods())
    model.set(IMAGE, image())
    assert rollback_of(model.wait_ready()) is None
    assert uids(model.pods()) == pods
    assert metric(stack.services.serving, gauge, name="flagged-b") is None


def test_it_may_be_switched_on_by_the_edit_that_fails_and_off_to_try_again(stack):
    model, good = ready(
        stack, serving("late", role(workers=1), rolloutStrategy=rolling(maxUnavailable=1))
    )
    bad = {"roles": [role("renamed", BAD_FLAG, workers=1)]}
    model.patch({"spec": {"rolloutStrategy": AUTO, "template": bad}})
    wait_restored(model, 2, good)
    model.set("rolloutStrategy/autoRollback", value=False)
    model.wait_reason("ContainerCrashed", "late-0-renamed-0")
    assert rollback_of(model.get()) is None
    model.delete()
    model.wait_pods(0)


@pytest.mark.parametrize("surge", [0, 1])
def test_the_groups_that_the_update_had_not_reached_keep_their_pods(stack, surge):
    strategy = rolling(maxSurge=surge, maxUnavailable=1 - surge) | AUTO
    model, good = ready(stack, serving(f"surge-{surge}", replicas=3, rolloutStrategy=strategy))
    before = uids(model.pods())
    edit = model.set("template/roles/0", role(recording="image-not-found"))
    assert wait_restored(model, 3, good)["failure"]["cause"] == "ImageNotFound"
    assert len(before.items() & uids(model.pods()).items()) == 2 + surge
    assert min(count for count, _ in ready_pods_over_time(model, edit)) == 2 + surge


def test_an_update_of_one_role_is_rolled_back(stack):
    strategy = {"type": "RoleRollingUpdate"} | AUTO
    model, good = ready(stack, serving("roles", role("a"), role("b"), rolloutStrategy=strategy))
    before = uids(model.pods())
    model.set("template/roles/1", role("b", BAD_FLAG))
    wait_restored(model, 2, good)
    assert uids(model.pods())["0-a-0-0"] == before["0-a-0-0"]


def test_another_crash_gets_three_tries_and_a_slow_load_all_the_time_it_needs(stack):
    strategy = IN_PLACE | {"rollbackAfterSeconds": 1}
    slow, _ = ready(stack, booster("slow", rolloutStrategy=strategy))
    model, good = ready(stack, booster("tried", rolloutStrategy=IN_PLACE))
    old = {each: each.wait_pod() for each in (slow, model)}
    for each in old:
        each.set(IMAGE, image("manual"))
    loading, pod = (each.wait_pod(replacing=pod) for each, pod in old.items())
    crash(stack.cluster, loading, CUDA_OOM, now="running", restarts=1)
    slow.wait_reason("ContainerCrashed")
    for restarts, now in ((0, "waiting"), (1, "waiting"), (2, "running")):
        crash(stack.cluster, pod, CUDA_OOM, now=now, restarts=restarts)
        stack.settle()
        assert rollback_of(model.get()) is None
    crash(stack.cluster, pod, CUDA_OOM, now="waiting", restarts=2)
    assert wait_restored(model, 1, good)["failure"]["cause"] == "GpuOutOfMemory"

    # This deadline is as long as the slow model's, and begins later.
    unplaced, good = ready(stack, booster("unplaced", rolloutStrategy=strategy))
    unplaced.set(IMAGE, image("insufficient-gpu"))
    assert wait_restored(unplaced, 1, good)["failure"]["cause"] == "InsufficientGpu"
    stack.play(loading, "healthy")
    slow.wait_ready()
    assert not any(rollback_of(version) for version in slow.versions() if "status" in version)


def test_a_failure_of_the_old_revision_or_of_the_first_triggers_nothing(stack):
    first = stack.create(booster("first", worker(BAD_FLAG), rolloutStrategy=AUTO))
    strategy = rolling(partition=1) | AUTO
    model, _ = ready(stack, booster("canary", replicas=2, rolloutStrategy=strategy))
    model.set(IMAGE, image(version=2))
    model.wait_ready()
    stack.play(model.wait_pod(), "image-not-found")
    model.wait_reason("ImagePullFailed")
    first.wait_reason("ContainerCrashed")
    first.set(IMAGE, image(BAD_FLAG, version=2))
    first.wait_pods(lambda pods: any("engine-2" in str(pod["spec"]) for pod in pods.values()))
    first.wait_reason("ContainerCrashed")
    stack.settle()
    assert [rollback_of(each.get()) for each in (first, model)] == [None, None]


def test_new_pods_that_a_quota_refuses_are_rolled_back(stack):
    strategy = rolling(maxSurge=1, maxUnavailable=0) | AUTO | {"rollbackAfterSeconds": 1}
    engine = worker(resources={"limits": {"nvidia.com/gpu": 1}})
    model, good = ready(stack, booster("greedy", engine, rolloutStrategy=strategy))
    with stack.quota({"requests.nvidia.com/gpu": 1}):
        model.set(IMAGE, image(version=2))
        assert wait_restored(model, 1, good)["failure"]["cause"] == "QuotaExceeded"


def test_a_crash_loop_of_a_revision_that_was_ready_is_rolled_back(stack):
    model, good = ready(stack, booster("flaky"))
    model.set(IMAGE, image(version=2))
    assert model.serving.wait(is_on_probation, "the update")["status"]["lastGoodRevision"] == good
    (pod,) = model.wait_pods(1).values()
    crash(stack.cluster, pod, CUDA_OOM, now="waiting", restarts=2)
    assert wait_restored(model, 1, good)["failure"]["cause"] == "GpuOutOfMemory"


def is_on_probation(obj):
    status = obj["status"]
    return (
        main_condition(obj)["status"] == "True"
        and status["updateRevision"] != status["lastGoodRevision"]
    )


def test_a_backup_without_status_keeps_the_pod_that_a_rollback_restored(stack):
    model, good = ready(stack, booster("saved", rolloutStrategy=IN_PLACE))
    model.set(IMAGE, image(BAD_FLAG))
    rollback = wait_restored(model, 1, good)
    order = kinds.CONTROLLER_REVISION, kinds.POD, kinds.MODEL_SERVING, kinds.MODEL_BOOSTER
    saved = objects_of(stack, "saved", order)
    model.delete()
    wait_until(lambda: not objects_of(stack, "saved", order), "the model to go")
    since = len(stack.history["Pod"].caught_up())
    with stack.without(stack.services.serving):
        for kind, obj in saved:
            restore(stack, kind, obj)
    assert wait_restored(model, 1, good) == rollback
    stack.settle()
    events = stack.history["Pod"].caught_up()[since:]
    pods = [e["object"] for e in events if e["object"]["metadata"]["name"].startswith("saved")]
    assert len(set(map(uid, pods))) == 1


def test_an_update_whose_record_cannot_be_stored_says_so(stack):
    model, _ = ready(stack, serving("crowded"))
    used = len(stack.list(kinds.CONTROLLER_REVISION))
    with stack.quota({"count/controllerrevisions.apps": used}):
        model.set("template/roles/0", role(version=2))
        model.wait_reason("PodCreationFailed", "the ControllerRevision cannot be created")
        assert model.status["modelStatus"]["available"]
    model.wait_ready()


class OneWriteProxy(FaultyProxy):
    """It lets one write to a model's objects through, and then none until it is reset."""

    def __init__(self, plane):
        super().__init__(plane)
        self.spent = self.answered = False

    async def _forward(self, request):
        aside = "dryRun" in request.query or "/leases" in request.path or "/events" in request.path
        if request.method == "GET" or aside:
            return await super()._forward(request)
        if self.spent:
            return web.json_response(status(409), status=409)
        self.spent = True
        try:
            return await super()._forward(request)
        finally:
            self.answered = True


def test_a_restart_writes_nothing_for_any_of_these(stack):
    with stack.no_writes():
        stack.restart(stack.services.serving)


def test_serving_may_be_killed_after_each_of_its_writes(stack, tmp_path):
    model, good = ready(stack, booster("killed", rolloutStrategy=IN_PLACE | {"trial": False}))
    service, kills = stack.services.serving, 0
    with OneWriteProxy(stack.plane) as proxy, stack.without(service):
        stack.plane.write_kubeconfig(tmp_path / "kubeconfig", url=proxy.url)
        service.env["KUBECONFIG"] = str(tmp_path / "kubeconfig")
        model.set(IMAGE, image(BAD_FLAG))
        while not is_restored(model, 1, good):
            proxy.spent = proxy.answered = False
            service.start()
            wait_until(lambda: proxy.answered or is_restored(model, 1, good), "the next write")
            service.stop(signal.SIGKILL)
            kills += 1
            assert kills < 30
        service.env["KUBECONFIG"] = str(stack.plane.kubeconfig)
    assert wait_restored(model, 1, good)["failure"]["cause"] == "UnknownFlag"
    assert sum(event["type"] == "ADDED" for event in model.pod_events()) == 3
    assert plainserve(stack, "wait", "killed").exit_code == 1


def test_a_model_that_is_scaled_during_a_failing_update_is_restored_whole(stack):
    model, good = ready(stack, serving("one-gpu", rolloutStrategy=IN_PLACE))
    first = model.wait_pod()
    model.set("template/roles/0", role(recording="manual"))
    failing = model.wait_pod(replacing=first)
    model.set("replicas", 2)
    model.wait_pods(2)
    stack.play(failing, "image-not-found")
    wait_restored(model, 2, good)
    model.set("replicas", 3)
    wait_restored(model, 3, good)

    # The counts of a rolled-back model are those of its last valid spec too.
    model.set("replicas", 100_000)
    model.wait_reason("InvalidSpec")
    pods = uids(model.pods())
    stack.restart(stack.services.serving)
    stack.settle()
    assert uids(model.pods()) == pods
