"""No ModelBooster that the API server accepts holds up another namespace, or costs the Lease."""

import signal
import time

from plainserve import crds
from plainserve.api import kinds
from plainserve_localcluster.control_plane import ControlPlane
from plainserve_localcluster.processes import wait_until
from plainserve_localcluster.services import Services
from tests.support.manifests import booster, worker
from tests.support.models import new_namespace
from tests.support.stack import Kubelet, Stack, metric

# Each takes seconds to convert, so that together they take longer than the Lease lasts.
SLOWEST = worker(pods=2, config={"lora-modules": [1] * 450_000})


def test_a_dozen_giants_leave_the_others_their_turn(programs, tmp_path):
    # The services watch every namespace here, and the giants would slow a shared API server.
    with (
        ControlPlane(programs, tmp_path, crds.definitions()) as plane,
        Services(plane.kubeconfig, tmp_path) as services,
        Kubelet(plane.cluster, namespace := new_namespace(plane.cluster)) as kubelet,
    ):
        stack, service = Stack(plane, namespace, services, kubelet), services.booster
        (bystander,) = stack.create_ready(booster("bystander"))
        greedy = [new_namespace(plane.cluster) for _ in range(4)]
        for number in range(12):
            giant = booster(f"giant-{number}", SLOWEST)
            plane.cluster.create(kinds.MODEL_BOOSTER, greedy[number % 4], giant)

        def renewals():
            return metric(service, "plainserve_api_requests_total", resource="leases", method="PUT")

        first, waits = renewals(), []
        # The second is large enough to be converted in a thread too.
        for config in ({"seed": 1}, {"lora-modules": [1] * 2000}, {"seed": 2}):
            began = time.monotonic()
            bystander.set("backend/workers/0/config", config)
            bystander.wait(lambda _: True, "the edit to be seen", 20)
            waits.append(round(time.monotonic() - began, 2))
            bystander.wait_ready(20)
        print("seconds until the status followed an edit:", waits)
        wait_until(lambda: renewals() >= first + 6, "the Lease to be renewed", 30)
        assert service.stop(signal.SIGTERM) == 0
        stack.close()
    assert "lost the Lease" not in service.log.read_text()
    assert "Traceback" not in service.log.read_text()


def test_templates_that_no_api_server_can_store_are_refused(stack):
    env = [{"name": "BIG", "value": "x" * 1_000_000}]
    model = stack.create(booster("unstorable", worker(pods=2), env=env))
    model.wait_reason("InvalidSpec", "Kubernetes stores at most 2")
    assert model.serving.get() is None
