"""Which revision had served, by the status of a release that stored no records."""

import pytest

from plainserve.api.status import Component, ServingStatus
from plainserve_serving.updates.upgrade import last_good


def status(*, ready, updated, latest_ready, groups=3, pods_per_group=1):
    component = Component(groups, ready * pods_per_group, "new", latest_ready)
    return ServingStatus(
        components={"leader": component},
        replicas=groups,
        available_replicas=ready,
        updated_replicas=updated,
        current_revision="old",
        update_revision="new",
    )


@pytest.mark.parametrize(
    ("stored", "good"),
    [
        (status(ready=3, updated=3, latest_ready="new"), "new"),
        (status(ready=3, updated=1, latest_ready="new"), "old"),
        (status(ready=0, updated=1, latest_ready="old"), "old"),
        pytest.param(status(ready=1, updated=1, latest_ready="new"), "", id="only the fix serves"),
        pytest.param(
            status(ready=3, updated=3, latest_ready="", pods_per_group=0), "", id="no pod"
        ),
    ],
)
def test_the_last_good_revision(stored, good):
    assert last_good(stored) == good
