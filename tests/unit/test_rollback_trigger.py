"""When a failure justifies a rollback, while the extractor's view and our own differ."""

import pytest
from msgspec.structs import replace

from plainserve.api.names import Slot
from plainserve_serving.public import read_spec
from plainserve_serving.updates.trigger import first_trigger
from tests.support.failures import failure, state
from tests.support.manifests import role, serving
from tests.support.pods import container, exited, running, waiting

BACKING_OFF = waiting("CrashLoopBackOff")
SLOT = Slot(0, "leader", 0, 0)


def spec(version):
    manifest = serving("m", role(version=version), rolloutStrategy={"autoRollback": True})
    return read_spec("m", manifest["spec"])


@pytest.mark.parametrize(
    ("pod", "is_due"),
    [
        (state(4, container(BACKING_OFF, exited(1), restarts=1)), False),
        (state(5, container(running(2), exited(1), restarts=2)), False),
        (state(5, container(BACKING_OFF, exited(3), restarts=2)), True),
    ],
    ids=["our watch is behind", "the last try runs", "the last try has ended"],
)
def test_the_last_try_is_judged_on_a_pod_as_new_as_the_report(pod, is_due):
    good, new = spec(1), spec(2)
    crash = failure("ContainerCrashed", 5, exit_code=1, restart_count=2)
    failures = {SLOT: replace(crash, revision=new.revision.name)}
    trigger = first_trigger(new, good.revision, {SLOT: pod}, failures, {}, None)
    assert (trigger is not None) is is_due
