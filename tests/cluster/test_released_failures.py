"""Failures that the first release stored are taken over, also while its CRDs are installed."""

import pytest

from plainserve_localcluster.control_plane import ControlPlane
from tests.support import released
from tests.support.asking import plainserve
from tests.support.manifests import booster, worker
from tests.support.status_rules import words


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    return released.check_out(tmp_path_factory.mktemp("released"))


@pytest.fixture(scope="module")
def plane(programs, checkout, tmp_path_factory):
    """It has the first release's CRDs, which prune a failure's summary and evidence."""
    crds = released.crds(released.FIRST_RELEASE)
    with ControlPlane(programs, tmp_path_factory.mktemp("plane"), crds) as running:
        yield running


def test_an_upgrade_keeps_each_failure_and_starts_no_write_loop(stack, checkout):
    failing = {
        "ContainerCrashed": "crashes",
        "OOMKilled": "out-of-memory",
        "PodSchedulingFailed": "insufficient-gpu",
    }
    released.run_released(stack, checkout)
    models = {
        reason: stack.create(booster(recording, worker("manual"), replicas=1))
        for reason, recording in failing.items()
    }
    for reason, model in models.items():
        stack.play(model.wait_pod(), failing[reason])
    shown = {reason: words(model.wait_reason(reason)) for reason, model in models.items()}
    stack.settle()
    released.run_present(stack)
    stack.settle()

    assert {reason: words(model.wait_reason(reason)) for reason, model in models.items()} == shown
    assert [len(model.events("Warning")) for model in models.values()] == [1, 1, 1]
    with stack.no_writes():
        for service in stack.services.all.values():
            stack.restart(service)
            stack.settle()


def test_wait_works_and_restart_asks_for_the_new_crds(stack):
    stack.create(booster("plain", replicas=2))
    assert plainserve(stack, "wait", "plain").exit_code == 0
    result = plainserve(stack, "restart", "plain")
    assert (result.exit_code, "has no restartedAt" in result.stderr) == (1, True)
