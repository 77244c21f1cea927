"""The services work on Kthena's own CRDs, which prune our status fields and check less."""

import pytest

from plainserve.api import kinds
from plainserve_localcluster.control_plane import ControlPlane
from tests.support.asking import plainserve
from tests.support.conversion import EXAMPLES, models_in
from tests.support.manifests import booster, disaggregated, role, serving, worker
from tests.support.status_rules import conditions
from tests.support.upstream import upstream, upstream_crds


@pytest.fixture(scope="module")
def plane(programs, tmp_path_factory):
    theirs = upstream_crds("workload", "networking", "scheduling")
    with ControlPlane(programs, tmp_path_factory.mktemp("plane"), theirs) as running:
        yield running


def test_a_failure_shows_in_the_conditions_and_clears(stack):
    model = stack.create(booster("healing", worker("image-not-found"), replicas=1))
    model.wait_reason("ImagePullFailed")
    assert set(model.status) == {"conditions", "observedGeneration"}
    assert plainserve(stack, "wait", "healing").exit_code == 1
    model.set("backend/workers/0", worker())
    assert plainserve(stack, "wait", "healing").exit_code == 0
    assert conditions(model.wait_ready())["Failed"]["status"] == "False"


def test_the_services_refuse_what_these_crds_let_through(stack):
    model = stack.create(booster("imageless", {}, cacheURI="pvc://foo/bar", replicas=1))
    message = model.wait_reason("InvalidSpec", "spec.backend.cacheURI: ")["message"]
    assert "spec.backend.workers[0].image: is required" in message
    assert stack.get(kinds.MODEL_SERVING, "imageless-b") is None
    negative = stack.create(serving("negative", role(workerReplicas=-1)))
    negative.wait_reason("InvalidSpec", "spec.template.roles[0].workerReplicas: must be 0 or more")


def test_nothing_is_written_in_a_steady_state_or_on_a_restart(stack):
    for manifest in (
        booster("well", worker(pods=2), replicas=2),
        disaggregated("pair", replicas=1),
    ):
        stack.create(manifest).wait_ready()
    failing = {
        "ContainerCrashed": booster("crashing", worker("crashes"), replicas=2),
        "DownloaderFailed": booster("gated", worker("init-fails"), replicas=1),
        "PodSchedulingFailed": serving("unplaced", role(recording="insufficient-gpu")),
    }
    for reason, manifest in failing.items():
        stack.create(manifest).wait_reason(reason)
    (gated,) = models_in(EXAMPLES / "gated-model.yaml")
    gated["spec"]["backend"] |= {"name": "b", "replicas": 1}
    for manifest in (gated, *models_in(upstream("examples/booster-nixl-pd-disaggregation.yaml"))):
        # Their pods are never scheduled, and would be reported for that after a while.
        manifest["spec"]["backend"]["replicas"] = 0
        stack.create(manifest).wait_ready()

    with stack.no_writes():
        for service in stack.services.all.values():
            stack.restart(service)
            stack.settle()
