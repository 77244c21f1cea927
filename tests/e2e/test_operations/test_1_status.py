"""A real failure reaches the status, grpcurl, Argo CD and Flux."""

from plainserve_localcluster.processes import wait_until
from tests.e2e import gitops
from tests.e2e.installation import LISTS, PATIENCE, SERVICES, grpcurl
from tests.e2e.prometheus import wait_settled
from tests.e2e.test_operations.fleet import CAUSE


def test_a_real_failure_reaches_active_with_its_logged_cause(fleet, prometheus):
    fleet.failing.wait_reason("ContainerCrashed", CAUSE, PATIENCE)
    assert fleet.failing.status["modelStatus"]["lastFailureInfo"]["cause"] == "GpuOutOfMemory"
    assert "CUDA" not in str(fleet.failing.wait_pod()["status"]), "only the log may have the cause"
    wait_until(lambda: fleet.failing.events("Warning"), "a Warning")
    fleet.healthy.wait_ready(PATIENCE)
    fleet.gated.wait_reason("SchedulingGated")
    wait_settled(prometheus)


def test_grpcurl_works_through_a_port_forward(fleet):
    request = {"namespace": fleet.namespace}
    answers = {service: grpcurl(service, method, request) for service, method in LISTS.items()}
    assert {service: CAUSE in str(answer) for service, answer in answers.items()} == dict.fromkeys(
        SERVICES, True
    ), answers


def test_argo_cd_and_flux_judge_real_statuses(fleet):
    gitops.install_flux_checks()
    assert [
        (gitops.argo_health(model.get())[0], gitops.flux_health(model))
        for model in (fleet.healthy, fleet.loading, fleet.failing)
    ] == [("Healthy", "Current"), ("Progressing", "InProgress"), ("Degraded", "Failed")]
