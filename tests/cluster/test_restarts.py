"""Any service, or the API server, can go away and come back."""

import itertools
import signal

import pytest

from plainserve import crds
from plainserve.api import kinds
from plainserve_localcluster.control_plane import ControlPlane
from plainserve_localcluster.services import NAMES
from tests.support.manifests import booster, role, serving, worker
from tests.support.models import uids
from tests.support.stack import TO_THE_END, running_stack
from tests.support.status_rules import conditions, words


def with_output(text):
    def edit(status):
        status["containerStatuses"][0]["lastState"]["terminated"]["message"] = text

    return edit


@pytest.fixture(scope="module")
def fleet(stack):
    """Models in each kind of steady state, some of which a fresh extractor would word otherwise."""
    reasons = {
        "healthy": "ModelAvailable",
        "image-not-found": "ImagePullFailed",
        "insufficient-gpu": "PodSchedulingFailed",
        "init-fails": "DownloaderFailed",
    }
    models = {
        stack.create(booster(name, worker(name), replicas=3)): reason
        for name, reason in reasons.items()
    }

    varying = stack.create(booster("varying", worker("manual")))
    for text in ("ValueError: first words", "ValueError: other words"):
        stack.play_edited(varying.wait_pod(), "crashes", with_output(text), TO_THE_END)
        varying.wait_reason("ContainerCrashed", "first words")
    hook = stack.create(booster("hook", worker("manual")))
    stack.play_all(hook.wait_pod(), "post-start-hook-fails", 20)
    roles = role("a", "crashes", workers=1), role("b", "missing-secret")
    models |= {
        varying: "ContainerCrashed",
        hook: "ContainerStartFailed",
        stack.create(
            serving("roles", *roles, replicas=2, recoveryPolicy="None")
        ): "ContainerCrashed",
        stack.create(booster("invalid", worker(config={"port": 0}))): "InvalidSpec",
    }
    for model, reason in models.items():
        model.wait_reason(reason)
    stack.settle()
    return list(models)


@pytest.mark.parametrize("name", [*NAMES, "serving"])
def test_a_kill_changes_no_condition_and_causes_no_write(stack, fleet, name):
    with stack.no_writes():
        before = [model.get() for model in fleet]
        stack.restart(stack.services.all[name])
    assert [model.get() for model in fleet] == before


@pytest.mark.parametrize("order", list(itertools.permutations(NAMES)), ids="-".join)
def test_the_services_start_in_any_order_without_a_write(stack, fleet, order):
    with stack.no_writes():
        for service in stack.services.all.values():
            assert service.stop(signal.SIGTERM) == 0
        for name in order:
            stack.services.all[name].start()
            stack.services.all[name].wait_ready()


def test_without_the_extractor_serving_still_runs_pods_and_clears_on_ready(stack):
    model = stack.create(booster("blind", worker("image-not-found")))
    model.wait_reason("ImagePullFailed")
    stack.services.extractor.stop(signal.SIGKILL)
    stack.restart(stack.services.serving)
    stack.play(pod := model.wait_pod(), "healthy")
    model.wait_ready()
    stack.play(pod, "fails-without-restart")
    model.wait_pod(replacing=pod)
    stack.restart(stack.services.extractor)
    model.wait_reason("ImagePullFailed")


def test_what_happens_while_a_service_is_down_shows_when_it_is_back(stack):
    for name, service in stack.services.all.items():
        healed, broken = (
            stack.create(booster(f"{name}-{n}", worker(r)))
            for n, r in enumerate(("image-not-found", "healthy"))
        )
        healed.wait_reason("ImagePullFailed")
        broken.wait_ready()
        service.stop(signal.SIGKILL)
        stack.play(healed.wait_pod(), "still-loading")
        stack.play(broken.wait_pod(), "out-of-memory")
        if name == "booster":
            broken.serving.wait_reason("OOMKilled")
        stack.restart(service)
        healed.wait_reason("ModelProcessing")
        assert words(broken.wait_reason("OOMKilled")) == words(
            broken.serving.wait_reason("OOMKilled")
        )


def test_without_a_stream_the_booster_reads_the_stored_status(stack):
    serving_service = stack.services.serving
    serving_service.command.append(f"--booster-address={stack.services.extractor.metrics_address}")
    try:
        stack.restart(serving_service)
        model = stack.create(booster("unpushed", worker("crashes")))
        assert words(model.wait_reason("ContainerCrashed")) == words(
            conditions(model.serving.get())["Available"]
        )
    finally:
        serving_service.command.pop()
        stack.restart(serving_service)


def test_a_restart_in_the_middle_of_creating_makes_exactly_the_remaining_pods(stack):
    model = stack.create(
        serving("halfway", role("a", workers=2), role("b", workers=1), replicas=40)
    )
    model.wait_pods(lambda pods: len(pods) > 0)
    stack.services.serving.stop(signal.SIGKILL)
    early = uids(model.pods())
    assert len(early) < 200
    stack.restart(stack.services.serving)
    model.wait_ready(120)
    assert early.items() <= uids(model.pods()).items()
    assert sum(event["type"] == "ADDED" for event in model.pod_events()) == len(model.pods()) == 200
    assert len(stack.list(kinds.SERVICE, "modelserving.volcano.sh/name=halfway")) == 80
    model.set("replicas", 0)
    model.wait_pods(0, seconds=120)
    model.wait_ready()


def test_the_services_outlive_a_restart_of_the_api_server(programs, tmp_path):
    with (
        ControlPlane(programs, tmp_path, crds.definitions()) as plane,
        running_stack(plane, tmp_path) as stack,
    ):
        model = stack.create(booster("steady", worker("crashes")))
        model.wait_reason("ContainerCrashed")
        with stack.no_writes():
            plane.api_server.stop(signal.SIGKILL)
            assert all(service.http("/healthz") for service in stack.services.all.values())
            plane.start_api_server()
        stack.play(model.wait_pod(), "healthy")
        model.wait_ready()
