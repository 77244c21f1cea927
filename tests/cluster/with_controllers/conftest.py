import pytest

from plainserve import crds
from plainserve_localcluster.control_plane import ControlPlane


@pytest.fixture(scope="module")
def plane(programs, tmp_path_factory):
    """It also runs Kubernetes' own controllers for disruption budgets and for HPAs."""
    flags = [
        "--controllers=disruption,horizontalpodautoscaling",
        "--horizontal-pod-autoscaler-sync-period=1s",
    ]
    directory = tmp_path_factory.mktemp("plane")
    with ControlPlane(programs, directory, crds.definitions(), controller_flags=flags) as running:
        yield running
