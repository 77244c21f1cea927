import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

pytest.register_assert_rewrite("tests.support")


def pytest_collection_modifyitems(items):
    """The slow files go first, so that the workers end together on the quick ones."""
    items.sort(key=lambda item: _is_quick(item.nodeid.partition("::")[0]))


def _is_quick(file):
    return file.startswith("tests/unit/") and "properties" not in file
