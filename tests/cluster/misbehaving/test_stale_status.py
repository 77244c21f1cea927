"""A ModelBooster's status says when serving is down, and only then."""

import signal

import pytest

from plainserve_localcluster.processes import wait_until
from tests.support.manifests import booster, worker
from tests.support.stack import metric, running_stack
from tests.support.status_rules import main_condition, words

PATIENCE = 15


@pytest.fixture
def stack(plane, tmp_path):
    with running_stack(plane, tmp_path, booster=[f"--stale-seconds={PATIENCE}"]) as running:
        yield running


def reasons_since(model, since):
    return [reason for reason, _ in model.shown(since)]


def wait_looks_at_the_lease(stack, count):
    """Without a stream, the booster looks once a second. It reads its own before each renewal."""

    def looks():
        gets, puts = (
            metric(
                stack.services.booster, "plainserve_api_requests_total", resource="leases", method=m
            )
            or 0
            for m in ("GET", "PUT")
        )
        return gets - puts

    first = looks()
    wait_until(lambda: looks() - first >= count, "the looks", 120)


def test_the_mark_comes_once_outlives_the_booster_and_gives_way_to_the_truth(stack):
    healthy, broken = stack.create_ready(booster("healthy"), booster("broken"))
    failing = stack.create(booster("failing", worker("image-not-found")))
    invalid = stack.create(booster("invalid", worker(config={"port": 0})))
    failure = words(failing.wait_reason("ImagePullFailed"))
    invalid.wait_reason("InvalidSpec")
    stack.settle()
    models, before = (healthy, broken, failing, invalid), len(stack.writes())

    stack.services.serving.stop(signal.SIGKILL)
    stack.play(broken.wait_pod(), "image-not-found")
    for model in (healthy, broken):
        assert model.wait_reason("StatusStale", "AllGroupsReady")["status"] == "Unknown"
    failing.wait_reason("StatusStale", "Its last report: ImagePullFailed: failing-b-0")
    marked = [model.get() for model in models]
    assert main_condition(marked[-1])["reason"] == "InvalidSpec"

    stack.restart(stack.services.booster)
    wait_looks_at_the_lease(stack, PATIENCE + 3)
    assert [model.get() for model in models] == marked
    assert [write[2] for write in stack.writes()[before:]] == ["modelboosters/status"] * 3

    new = stack.create(booster("new"))
    new.wait_reason("StatusStale")
    stack.restart(stack.services.serving)
    for model in (healthy, new):
        model.wait_ready()
    broken.wait_reason("ImagePullFailed")
    assert words(failing.wait_reason("ImagePullFailed")) == failure
    assert "ModelAvailable" not in reasons_since(broken, marked[1])


def test_a_serving_that_runs_without_a_stream_is_not_down_until_it_freezes(stack):
    (model,) = stack.create_ready(booster("unpushed"))
    since, service = model.get(), stack.services.serving
    service.command.append(f"--booster-address={stack.services.extractor.metrics_address}")
    stack.restart(service, signal.SIGTERM)
    wait_looks_at_the_lease(stack, PATIENCE + 5)
    assert model.get() == since

    service.send_signal(signal.SIGSTOP)
    try:
        model.wait_reason("StatusStale")
    finally:
        service.send_signal(signal.SIGCONT)
    model.wait_ready()
    assert reasons_since(model, since) == ["ModelAvailable", "StatusStale", "ModelAvailable"]
