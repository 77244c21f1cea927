import pytest

from tests.support import released
from tests.support.stack import running_stack


@pytest.fixture(scope="session")
def checkout(tmp_path_factory):
    return released.check_out(tmp_path_factory.mktemp("released"))


@pytest.fixture
def own_stack(plane, tmp_path):
    """For a test that changes its whole namespace."""
    with running_stack(plane, tmp_path) as running:
        yield running


@pytest.fixture(params=["present", "8605d91"])
def stored(request, stack, checkout):
    """Makes models ready: once with the present code, and once with 8605d91 and an upgrade."""

    def create_ready(*manifests):
        for manifest in manifests:
            manifest["metadata"]["name"] += f"-{request.param}"
        if request.param == "present":
            return stack.create_ready(*manifests)
        released.run_released(stack, checkout)
        models = stack.create_ready(*manifests)
        released.run_present(stack)
        # An edit that comes before the booster has adopted a model counts as made before that.
        stack.settle()
        return models

    return create_ready
