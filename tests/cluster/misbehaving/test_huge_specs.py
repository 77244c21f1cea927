"""No spec that the API server accepts holds up another namespace, or costs serving its Lease."""

import pytest

from plainserve import crds
from plainserve_localcluster.control_plane import ControlPlane
from plainserve_localcluster.services import Services
from tests.support.manifests import role, serving
from tests.support.models import Models, new_namespace
from tests.support.stack import ForkedService, Kubelet, Stack


def with_variables(count):
    leader = role()
    variables = [{"name": f"V{n}", "value": "v"} for n in range(count)]
    leader["entryTemplate"]["spec"]["containers"][0]["env"] = variables
    return leader


HUGE = {
    "groups": lambda name: serving(name, replicas=20_000),
    "replicas": lambda name: serving(name, role(replicas=20_000)),
    "workers": lambda name: serving(name, role(workers=19_999)),
    "text": lambda name: serving(name, with_variables(10_000), replicas=20_000),
}


@pytest.fixture(scope="module")
def plane(programs, tmp_path_factory):
    """Of its own, since its services watch every namespace."""
    directory = tmp_path_factory.mktemp("huge")
    with (
        ControlPlane(programs, directory, crds.definitions()) as running,
        Services(running.kubeconfig, directory, service_class=ForkedService) as running.services,
    ):
        yield running


def test_a_dozen_refused_giants_leave_the_others_their_turn(plane):
    namespace, greedy = (new_namespace(plane.cluster) for _ in range(2))
    greedy = Models(plane.cluster, greedy)
    with Kubelet(plane.cluster, namespace) as kubelet, greedy.quota({"pods": "0"}):
        stack = Stack(plane, namespace, None, kubelet)
        (bystander,) = stack.create_ready(serving("bystander"))
        giants = [
            greedy.create(build(f"{name}-{n}")) for name, build in HUGE.items() for n in range(3)
        ]
        for count in (2, 3, 4):
            bystander.set("replicas", count)
            bystander.wait_ready()
        for giant in giants:
            giant.wait_reason("PodCreationFailed", "exceeded quota", 120)
        # What a refused model costs does not grow with what it asks for.
        for giant in giants:
            assert giant.status["components"]["leader"]["replicas"] <= 256
            giant.delete()
    stack.close()
    greedy.close()
    log = plane.services.serving.log.read_text()
    assert "lost the Lease" not in log
    assert "Traceback" not in log
