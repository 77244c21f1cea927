"""How a pod's tries are counted, also while the extractor's view and our own differ."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from plainserve.api.names import Slot
from plainserve.api.updates import Outcome, UpdateRecord
from plainserve.failure import retries
from plainserve_serving.planner.context import PlanInput
from plainserve_serving.planner.layout import Layout
from plainserve_serving.public import read_spec
from plainserve_serving.updates.trigger import Attempt
from tests.support.failures import failure, state
from tests.support.manifests import role, serving
from tests.support.pods import T0, container, exited, running, stamp, waiting

BACKING_OFF = waiting("CrashLoopBackOff")
SLOT = Slot(0, "leader", 0, 0)
CRASH = failure("ContainerCrashed", 5, exit_code=1, restart_count=2)


def spec(version):
    return read_spec("m", serving("m", role(version=version))["spec"])


@pytest.mark.parametrize("outcome", [Outcome.ROLLING_OUT, Outcome.SERVED])
@pytest.mark.parametrize(
    ("pod", "is_due"),
    [
        (state(4, container(BACKING_OFF, exited(1), restarts=1)), False),
        (state(5, container(running(2), exited(1), restarts=2)), False),
        (state(5, container(BACKING_OFF, exited(3), restarts=2)), True),
    ],
    ids=["our watch is behind", "the last try runs", "the last try has ended"],
)
def test_the_last_try_is_judged_on_a_pod_as_new_as_the_report(pod, is_due, outcome):
    good, new = spec(1), spec(2)
    context = PlanInput(new, {}, "", {SLOT: replace(CRASH, revision=new.revision.name)}, T0)
    record, patience = UpdateRecord(outcome, T0), timedelta(minutes=10)
    attempt = Attempt(context, Layout(), record, good.revision, patience)
    assert (attempt.first_trigger({SLOT: pod}, None) is not None) is is_due


@pytest.mark.parametrize(
    ("seconds", "was_ready", "is_out"),
    [(45, True, True), (7 * 86400, True, False), (7200, False, True)],
    ids=["a short run", "a week of serving", "a long load"],
)
def test_a_long_run_starts_the_count_anew_though_serving_has_not_seen_it(
    seconds, was_ready, is_out
):
    run = exited(seconds)
    run["terminated"]["startedAt"] = stamp(0)
    pod = state(5, container(BACKING_OFF, run, restarts=2), since=seconds if was_ready else 0)
    assert retries.is_out_of_tries(CRASH, pod) is is_out
