import pytest

from plainserve import crds
from plainserve_localcluster import binaries
from plainserve_localcluster.control_plane import ControlPlane
from tests.support.stack import running_stack


@pytest.fixture(scope="session")
def programs():
    return binaries.install()


@pytest.fixture(scope="session")
def plane(programs, tmp_path_factory):
    """A control plane with our CRDs. Tests that add CRDs or restart it start one of their own."""
    with ControlPlane(programs, tmp_path_factory.mktemp("plane"), crds.definitions()) as running:
        yield running


@pytest.fixture(scope="module")
def stack(plane, tmp_path_factory):
    with running_stack(plane, tmp_path_factory.mktemp("services")) as running:
        yield running
