"""Which of several failures is shown."""

import itertools

import pytest

from plainserve.api.names import Slot
from plainserve.failure.ranking import rank
from tests.support.failures import failure, state
from tests.support.pods import at


def slot(group=0, role="prefill", replica=0, position=0):
    return Slot(group, role, replica, position)


CRASH, WAIT = failure("ContainerCrashed", first_seen_time=at(10)), failure("PodStartupStalled")


@pytest.mark.parametrize(
    "failures",
    [
        {slot(2): CRASH, slot(10): CRASH},
        {slot(role="prefill", replica=5): CRASH, slot(role="decode"): CRASH},
        {slot(replica=2): CRASH, slot(replica=10): CRASH},
        {
            slot(position=2): failure("ImagePullFailed"),
            slot(): CRASH,
            slot(position=1): failure("EngineNotReady"),
        },
        {slot(position=1): failure("NodeLost", first_seen_time=at(50)), slot(): CRASH},
        {slot(position=1): WAIT, slot(): CRASH},
        {slot(position=2): failure("OOMKilled", first_seen_time=at(9)), slot(): CRASH},
        {slot(): CRASH, slot(position=1): CRASH},
        {slot(3): CRASH, slot(0): WAIT, slot(1): failure("EngineNotReady")},
        {
            slot(role="decode"): failure("PodSchedulingFailed"),
            slot(): failure("PodSchedulingFailed", raw_reason="Schedulable"),
        },
        {
            slot(position=1): failure("PodSchedulingFailed"),
            slot(): failure("PodSchedulingFailed", raw_reason="Schedulable"),
        },
    ],
)
def test_the_first_of_each_case_is_shown_in_any_order(failures):
    for order in itertools.permutations(failures.items()):
        assert rank(dict(order), {}, ["prefill", "decode"])[0][0] == next(iter(failures))


def test_a_live_failure_beats_an_inherited_one():
    failures = {slot(): failure("PodEvicted"), slot(position=1): CRASH}
    assert rank(failures, {slot(): state(9, uid="heir"), slot(position=1): state(9)}, [])[0][
        0
    ] == slot(position=1)
